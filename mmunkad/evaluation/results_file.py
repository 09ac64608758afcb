"""Reading a COCO results list from any detector."""

import json
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmunkad.errors import UserError, counted, only_answer, suggestion
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.image_index import LEFT_OUT, ImageKey, ImageResolver
from mmunkad.structures.names import plain_name
from mmunkad.structures.records import ImageRecord, ImageSet
from mmunkad.structures.voc_classes import VOC_SPELLING

LARGEST_COORDINATE = 1e9  # far outside any image, and small enough for an area in float32


@dataclass(frozen=True)
class ReadingOptions:
    """What the user can say about a results file."""

    score_thr: float | None = None  # an entry without `kept` is kept unless it is below this
    unknown_id: int | None = None
    first_id: int | None = None  # the `category_id` of the data's first class
    drop_other_classes: bool = False
    set_is_stated: bool = False  # the user has named the images that the detections were made on


class ClassKey(NamedTuple):
    unknown: bool | None
    name: str | None
    category_id: int | None


def read_results(
    path: Path,
    image_set: ImageSet,
    options: ReadingOptions | None = None,
    all_images: Callable[[], Iterable[ImageRecord]] = tuple,
) -> tuple[Detections, list[str]]:
    """Return the detections on `image_set`, and notes on how the file was read.

    An entry is left out if its image is not in the set but is among `all_images()`, the data that the set was cut
    from; that is called only when needed.
    """
    options = options or ReadingOptions()
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: is not valid JSON ({error}); give a COCO results file") from error
    if not isinstance(entries, list):
        raise UserError(f"{path}: is not a list of detections; give a COCO results file, not an annotation file")
    parser = _EntryParser(-math.inf if options.score_thr is None else options.score_thr)
    table = np.array(_for_each(path, enumerate(entries), parser.parse), np.float64).reshape(-1, 8)
    image_rows, class_rows = table[:, 6:].T.astype(np.int64)

    def resolved(keys: dict[Any, int], resolve: Callable[[Any], int], first_rows: np.ndarray) -> np.ndarray:
        """Each entry's answer, where each distinct key is resolved once."""
        answers = np.zeros(len(entries), np.int64)
        answers[list(keys.values())] = _for_each(
            path, ((row, key) for key, row in keys.items()), lambda _, k: resolve(k)
        )
        return answers[first_rows]

    resolver = ImageResolver(image_set, all_images, parser.images, options.set_is_stated)
    images = resolved(parser.images, resolver.place, image_rows)
    if entries and (images == LEFT_OUT).all():
        raise UserError(f"{path}: no detection is on an image of {image_set.name}; choose the set that it was made on")
    classes = {ClassKey(*key): row for key, row in parser.classes.items()}
    ids, notes = _numbering(path, image_set, {key.category_id for key in classes if not key.unknown}, options)
    labels = resolved(classes, lambda key: _label(key, image_set, ids, options), class_rows)

    if left_out := int((images == LEFT_OUT).sum()):
        notes.append(f"{counted(left_out, 'detection')} on other images of the data left out")
    if dropped := int((labels == LEFT_OUT).sum()):
        names = ", ".join(str(key.name or key.category_id) for key, row in classes.items() if labels[row] == LEFT_OUT)
        notes.append(f"{counted(dropped, 'detection')} of other classes dropped: {names}")
    detections = Detections(images, table[:, :4], table[:, 4], labels, table[:, 5] > 0)
    return detections[(images != LEFT_OUT) & (labels != LEFT_OUT)], notes


def _for_each(path: Path, numbered: Iterable[tuple[int, Any]], read: Callable[[int, Any], Any]) -> list[Any]:
    results = []
    for number, item in numbered:
        try:
            results.append(read(number, item))
        except UserError as error:
            raise UserError(f"{path}: entry {number}: {error}") from None
    return results


def _optional(entry: dict[str, Any], key: str, kinds: tuple[type, ...], wanted: str) -> Any:
    value = entry.get(key)
    if value is not None and type(value) not in kinds:
        raise UserError(f'"{key}" is {json.dumps(value):.60}; write {wanted}')
    return value


class _EntryParser:
    """Notes each distinct way in which the entries name an image or a class, with the first entry that uses it."""

    def __init__(self, score_thr: float) -> None:
        self.score_thr = score_thr
        self.images: dict[ImageKey, int] = {}
        self.classes: dict[tuple, int] = {}  # by the fields of a `ClassKey`

    def parse(self, number: int, entry: Any) -> tuple[float, ...]:
        """x1, y1, x2, y2, score, kept, and the first entries with the same image and the same class."""
        if not isinstance(entry, dict):
            raise UserError(f'is {json.dumps(entry):.60}; write an object with "bbox", "score", an image and a class')
        file_name = _optional(entry, "file_name", (str,), "a file name")
        image_id = None if file_name else _optional(entry, "image_id", (int, str), "a whole number or a name")
        name = _optional(entry, "category_name", (str,), "a class name")
        category_id = None if name else _optional(entry, "category_id", (int,), "a whole number")
        unknown = _optional(entry, "unknown", (bool,), "true or false")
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
        kept = score >= self.score_thr if kept is None else kept
        image = self.images.setdefault((file_name, image_id), number)
        return (
            x,
            y,
            x + width,
            y + height,
            score,
            kept,
            image,
            self.classes.setdefault((unknown, name, category_id), number),
        )


def _numbering(
    path: Path, image_set: ImageSet, used: set[int | None], options: ReadingOptions
) -> tuple[dict[int, int], list[str]]:
    """The label that each `category_id` stands for, and a note if that is not the data's own numbering.

    YOLO's labels count classes from 0, and Ultralytics' `predictions.json` counts the same classes from 1.
    """
    own, ids = image_set.category_ids, {key for key in used if key is not None and key != options.unknown_id}

    def counting_from(first: int) -> dict[int, int]:
        return {first + place: own[key] for place, key in enumerate(sorted(own))}

    if options.first_id is not None:
        if not (own and ids):
            raise UserError("--first-id has no effect, since the data or the detections have no class numbers")
        return counting_from(options.first_id), []
    if not ids or set(own) != set(range(len(own))) or not own:
        return own, []
    shown = min(ids)
    readings = {
        f'"{image_set.classes[numbering[shown]]}" (counting from {first})': numbering
        for first in (0, 1)
        if shown in (numbering := counting_from(first)) and (options.drop_other_classes or ids <= numbering.keys())
    }
    fix = "add --first-id 0 if classes are numbered as in the labels, or --first-id 1 for Ultralytics' predictions.json"
    numbering = readings.get(only_answer(readings, f"{path}: category_id {shown}", fix) or "", own)
    return numbering, ["category_id counts from 1, as in Ultralytics' predictions.json"] * (numbering != own)


def _label(key: ClassKey, image_set: ImageSet, ids: dict[int, int], options: ReadingOptions) -> int:
    classes, num_known = image_set.classes, image_set.num_known
    if key.unknown or (key.category_id is not None and key.category_id == options.unknown_id):
        return num_known
    if key.name:
        what, name = f'class "{key.name}"', plain_name(key.name)
        name = name if name in classes else VOC_SPELLING.get(name, name)
        label = classes.index(name) if name in classes else num_known if name == "unknown" else None
        problem = f"is not in this data; {suggestion(name, [*classes, 'unknown'])}"
    elif key.category_id is not None:
        what, label = f"category_id {key.category_id}", ids.get(key.category_id)
        problem = "is not in this data; add category_name, or --unknown-id if it means unknown"
    else:
        raise UserError('names no class; add "category_name" or "category_id"')
    if label is not None and label >= num_known and key.unknown is False:
        label, problem = None, 'is marked "unknown": false but is not a known class; add it to --known'
    if label is None and not options.drop_other_classes:
        raise UserError(f"{what} {problem}\n--drop-other-classes leaves such detections out")
    return LEFT_OUT if label is None else min(label, num_known)
