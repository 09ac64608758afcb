"""Reading a COCO results list from any detector."""

import json
import math
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.datasets.classes import VOC_SPELLING
from mmunkad.datasets.formats.source import suggestion
from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.image_index import ImageIndex, path_parts
from mmunkad.structures.records import ImageRecord, ImageSet

LEFT_OUT = -1
LARGEST_COORDINATE = 1e9  # far outside any image, and small enough for an area in float32


def read_results(
    path: Path,
    image_set: ImageSet,
    score_thr: float | None = None,
    unknown_id: int | None = None,
    all_images: Callable[[], Iterable[ImageRecord]] = tuple,
) -> tuple[Detections, int]:
    """Return the detections on `image_set`, and how many entries were left out.

    An entry is left out if its image is not in the set but is among `all_images()`, the data that the set was cut
    from; that is called only when needed. An entry without `kept` is kept unless it is below `score_thr`.
    """
    try:
        entries = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path}: is not valid JSON ({error}); give a COCO results file") from error
    if not isinstance(entries, list):
        raise UserError(f"{path}: is not a list of detections; give a COCO results file, not an annotation file")
    reader, rows = _EntryReader(image_set, score_thr, unknown_id, all_images), []
    for number, entry in enumerate(entries):
        try:
            rows.append(reader.read(entry))
        except UserError as error:
            raise UserError(f"{path}: entry {number}: {error}") from None
    table = np.array(rows, np.float64).reshape(-1, 8)
    images, labels, kept = table[:, 5:].T.astype(np.int64)
    if entries and (images == LEFT_OUT).all():
        raise UserError(f"{path}: no detection is on an image of {image_set.name}; choose the set that it was made on")
    detections = Detections(images, table[:, :4], table[:, 4], labels, kept.astype(bool))[images != LEFT_OUT]
    return detections, len(entries) - len(detections)


def _optional(entry: dict[str, Any], key: str, kinds: tuple[type, ...], wanted: str) -> Any:
    value = entry.get(key)
    if value is not None and type(value) not in kinds:
        raise UserError(f'"{key}" is {json.dumps(value):.60}; write {wanted}')
    return value


class _EntryReader:
    def __init__(
        self,
        image_set: ImageSet,
        score_thr: float | None,
        unknown_id: int | None,
        all_images: Callable[[], Iterable[ImageRecord]],
    ):
        self.image_set, self.unknown_id, self.all_images = image_set, unknown_id, all_images
        self.score_thr = -math.inf if score_thr is None else score_thr
        self.inside = ImageIndex(image_set.images)
        self.places = {record.name: place for place, record in enumerate(image_set.images)}
        self.joined = len({type(record.image_id) for record in image_set.images}) > 1
        self.spellings: dict[str, tuple[str, bool]] = {}  # image name -> a file_name tied to it, and whether as a copy
        self.image, self.label = cache(self._image), cache(self._label)

    @cached_property
    def outside(self) -> ImageIndex:
        return ImageIndex({r.name: r for r in self.all_images() if r.name not in self.places}.values())

    def read(self, entry: Any) -> tuple[float, ...]:
        """x1, y1, x2, y2, score, image, label, kept."""
        if not isinstance(entry, dict):
            raise UserError(f'is {json.dumps(entry):.60}; write an object with "bbox", "score", an image and a class')
        file_name = _optional(entry, "file_name", (str,), "a file name")
        image_id = None if file_name else _optional(entry, "image_id", (int, str), "a whole number or a name")
        image = self.image(file_name, image_id)
        name = _optional(entry, "category_name", (str,), "a class name")
        category_id = None if name else _optional(entry, "category_id", (int,), "a whole number")
        label = self.label(_optional(entry, "unknown", (bool,), "true or false"), name, category_id)
        box, score = entry.get("bbox", []), entry.get("score", "missing")
        if type(score) not in (int, float) or not abs(score) < 1e308:
            raise UserError(f'"score" on image {file_name or image_id} is {json.dumps(score):.60}; write a number')
        numbers = type(box) is list and all(type(n) in (int, float) and abs(n) < LARGEST_COORDINATE for n in box)
        if not (numbers and len(box) == 4 and min(box[2:]) >= 0):
            raise UserError(
                f'"bbox" on image {file_name or image_id} is {json.dumps(box):.80}; '
                "write [x, y, width, height] in pixels, with no NaN and no negative size"
            )
        x, y, width, height = box
        kept = _optional(entry, "kept", (bool,), "true or false")
        return x, y, x + width, y + height, score, image, label, score >= self.score_thr if kept is None else kept

    def _image(self, file_name: str | None, image_id: int | str | None) -> int:
        if file_name:
            found, what, fix = self._named(file_name), f'image "{file_name}"', "put its folder in file_name"
        elif image_id is not None:
            found, what, fix = self.inside.with_id(image_id), f"image_id {json.dumps(image_id)}", "add file_name"
            if not found or (self.joined and isinstance(image_id, int)):  # VOC's and COCO's ids collide
                found = found + self.outside.with_id(image_id)
        else:
            raise UserError('names no image; add "file_name" or "image_id"')
        if not found:
            raise UserError(f"{what} is not in {self.image_set.name}; give the data that the detections were made on")
        if len(found) > 1 and any(record.name in self.places for record in found):
            raise UserError(f"{what} may be {found[0].name} or {found[1].name}; {fix}")
        return self.places.get(found[0].name, LEFT_OUT)

    def _named(self, file_name: str) -> list[ImageRecord]:
        exact = self.inside.named(file_name) or self.outside.named(file_name)
        found = exact or self.inside.copied_to(file_name) or self.outside.copied_to(file_name)
        if len(found) == 1:
            other, copied = self.spellings.setdefault(found[0].name, (file_name, not exact))
            if (copied or not exact) and path_parts(other) != path_parts(file_name):
                raise UserError(
                    f'"{other}" and "{file_name}" both fit image {found[0].name}; remove the detections of the one '
                    "that is not in the data"
                )
        return found

    def _label(self, unknown: bool | None, name: str | None, category_id: int | None) -> int:
        classes, num_known = self.image_set.classes, self.image_set.num_known
        if unknown:
            return num_known
        if name:
            what, name = f'class "{name}"', name if name in classes else VOC_SPELLING.get(name, name)
            if name not in (*classes, "unknown"):
                raise UserError(f"{what} is not in this data; {suggestion(name, [*classes, 'unknown'])}")
            label = classes.index(name) if name in classes else num_known
        elif category_id is not None:
            what = f"category_id {category_id}"
            if category_id != self.unknown_id and category_id not in self.image_set.category_ids:
                raise UserError(f"{what} is not in this data; add category_name, or --unknown-id if it means unknown")
            label = num_known if category_id == self.unknown_id else self.image_set.category_ids[category_id]
        else:
            raise UserError('names no class; add "category_name" or "category_id"')
        if label >= num_known and unknown is False:
            raise UserError(f'{what} is marked "unknown": false but is not a known class; add it to --known')
        return min(label, num_known)
