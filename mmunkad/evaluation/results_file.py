"""Reading a COCO results list from any detector."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmunkad.errors import UserError, counted, only_answer, suggestion
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.entries import Keys, read_entries
from mmunkad.evaluation.image_index import LEFT_OUT, ImageResolver
from mmunkad.structures.names import plain_name
from mmunkad.structures.records import ImageRecord, ImageSet
from mmunkad.structures.voc_classes import VOC_SPELLING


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
    entries = read_entries(path, -math.inf if options.score_thr is None else options.score_thr)

    def resolved(keys: Keys, resolve: Callable[[Any], int]) -> np.ndarray:
        """Each entry's answer, where each distinct key is resolved once."""
        answers = np.zeros(len(keys.rows), np.int64)
        for key, row in keys.first_rows.items():
            try:
                answers[row] = resolve(key)
            except UserError as error:
                raise UserError(f"{path}: entry {row}: {error}") from None
        return answers[keys.rows]

    resolver = ImageResolver(image_set, all_images, entries.images.first_rows, options.set_is_stated)
    images = resolved(entries.images, resolver.place)
    if len(images) and (images == LEFT_OUT).all():
        raise UserError(f"{path}: no detection is on an image of {image_set.name}; choose the set that it was made on")
    classes = {ClassKey(*key): row for key, row in entries.classes.first_rows.items()}
    ids, notes = _numbering(path, image_set, {key.category_id for key in classes if not key.unknown}, options)
    labels = resolved(entries.classes, lambda key: _label(ClassKey(*key), image_set, ids, options))

    if left_out := int((images == LEFT_OUT).sum()):
        notes.append(f"{counted(left_out, 'detection')} on other images of the data left out")
    if dropped := int((labels == LEFT_OUT).sum()):
        names = ", ".join(str(key.name or key.category_id) for key, row in classes.items() if labels[row] == LEFT_OUT)
        notes.append(f"{counted(dropped, 'detection')} of other classes dropped: {names}")
    detections = Detections(images, entries.boxes, entries.scores, labels, entries.kept)
    return detections[(images != LEFT_OUT) & (labels != LEFT_OUT)], notes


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
