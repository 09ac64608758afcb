"""Turning what a reader found into records. Whatever is repaired or refused on the way is noted on the source."""

import os
import unicodedata
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from mmunkad.datasets.formats.source import UNLISTED, Box, Entry, Source
from mmunkad.errors import UserError, only_answer
from mmunkad.runtime.images import inspect_image, unused_pages
from mmunkad.structures.records import ImageRecord, ImageSet

Splits = dict[str, set[str]]  # a split's name -> the names of its images
Opening = Literal["required", "optional", "unopened"]

_SLACK = 1.01  # pixels; tools round, and count from 0 or from 1, so this far outside the image is no mistake


def check_all(source: Source) -> tuple[ImageSet, Splits]:
    """The whole check, as `mmunkad check` and training run it."""
    for entry in source.entries:
        if UNLISTED in entry.splits:
            source.warn("images in none of the split lists were left out", str(entry.path))
    source.entries = [entry for entry in source.entries if UNLISTED not in entry.splits]
    image_set, splits = check(source, images="required")
    _check_classes(source, image_set)
    boxes = np.concatenate([np.empty((0, 4)), *(image.boxes for image in image_set.images)])
    if len(boxes) and boxes.max() <= 1 and (boxes % 1).any():
        source.error(f"{source.path}: every box lies in its image's first pixel; write pixels, not fractions")
    if len(boxes) and all(image.crowd.all() for image in image_set.images):
        source.error(f'{source.path}: every box is marked as a crowd, so none can be learnt; set "iscrowd" to 0')
    return image_set, splits


def check(source: Source, images: Opening) -> tuple[ImageSet, Splits]:
    """Return the usable images, sorted by name, with every class known.

    Image files are `required`, `optional` (checked if they are there) or `unopened`; but an image whose annotations
    give no size is always required.
    """
    labels = {name: label for label, name in enumerate(source.classes)}
    records = []
    splits: Splits = {}
    for entry in _distinct(source):
        try:
            records.append(_record(source, entry, labels, images))
        except UserError as error:
            source.error(str(error))
            continue
        for split in entry.splits:
            splits.setdefault(split, set()).add(entry.name)
    if not source.entries:
        source.error(f"{source.path}: holds no annotated images in {source.format} form")
    ids = {key: labels[name] for key, name in source.category_ids.items()}
    return ImageSet(source.path.name, tuple(labels), len(labels), tuple(records), ids), splits


def _check_classes(source: Source, image_set: ImageSet) -> None:
    """Note the classes that look like slips."""
    spellings: dict[str, str] = {}
    for name, boxes in zip(image_set.classes, class_counts(image_set)[1], strict=True):
        if not boxes:
            source.warn("classes with no box were kept", f'{source.path}: "{name}"')
        letters = "".join(filter(str.isalnum, unicodedata.normalize("NFKC", name).casefold()))
        if (other := spellings.setdefault(letters or name, name)) != name:
            source.warn("classes spelt almost alike were kept apart", f'{source.path}: "{other}" and "{name}"')


def class_counts(image_set: ImageSet) -> tuple[list[int], list[int]]:
    """The number of images, and of boxes, of each class."""
    images: Counter[int] = Counter()
    boxes: Counter[int] = Counter()
    for image in image_set.images:
        labels = image.labels.tolist()
        images.update(set(labels))
        boxes.update(labels)
    classes = range(len(image_set.classes))
    return [images[label] for label in classes], [boxes[label] for label in classes]


def _distinct(source: Source) -> list[Entry]:
    """One entry for each image file, each with a name of its own."""
    by_path: dict[str, Entry] = {}
    for entry in source.entries:
        first = by_path.setdefault(str(entry.path), entry)
        if first is not entry:
            with source.noting_errors():
                _refuse_two_answers(first, entry)
                source.warn("images listed twice were kept once, with all their boxes", f"{entry.file}: {entry.name}")
            seen = {(box.name, box.corners) for box in first.boxes}
            boxes = first.boxes + [box for box in entry.boxes if (box.name, box.corners) not in seen]
            by_path[str(entry.path)] = replace(first, boxes=boxes, splits=first.splits + entry.splits)
    entries = list(by_path.values())
    uses = Counter(entry.name for entry in entries)
    if clashing := [entry for entry in entries if uses[entry.name] > 1]:  # train/1.jpg and val/1.jpg
        root = os.path.commonpath([entry.path for entry in entries])
        for entry in clashing:
            entry.name = Path(os.path.relpath(entry.path, root)).as_posix()
    return sorted(entries, key=lambda entry: entry.name)


def _refuse_two_answers(first: Entry, second: Entry) -> None:
    """Two entries of one image must not be two versions of its labels, or two images of which one is missing."""
    if {(box.name, box.corners) for box in first.boxes} != {(box.name, box.corners) for box in second.boxes}:
        fix = "they differ, so move one away, or give the path of the one that you mean"
        only_answer([first.file, second.file], f"{first.path}: its labels", fix)
        names = (f'"{os.path.normpath(entry.name)}"' for entry in (first, second))
        only_answer(names, f"{first.file}: {first.path}", "add the image that is missing, in its own folder")


def _record(source: Source, entry: Entry, labels: dict[str, int], images: Opening) -> ImageRecord:
    boxes = entry.boxes
    if entry.size and (images == "unopened" or (images == "optional" and not os.path.isfile(entry.path))):
        width, height = entry.size
    else:
        if not os.path.isfile(entry.path):
            raise UserError(f'{entry.file}: image "{entry.name}" is not on disk; add it or remove its entry')
        width, height, orientation = inspect_image(entry.path)
        if pages := unused_pages(entry.path):
            source.warn("of an image with several pages or frames, one was read", pages)
        if entry.size and entry.size != (width, height):
            sizes = f'{entry.file}: "{entry.name}" is annotated as {entry.size[0]}×{entry.size[1]}, '
            sizes += f"but is {width}×{height}"
            if orientation < 5 or entry.size != (height, width):
                raise UserError(f"{sizes}; use the image that was labelled, or correct the size and the boxes")
            if not entry.upright:
                if not _fit(boxes, height, width) and _fit(boxes, width, height):
                    raise UserError(f"{sizes} after EXIF rotation, which alone fits its boxes; correct the size")
                source.warn("boxes drawn before EXIF rotation were turned with their image", sizes)
                boxes = [_turned(box, orientation, width, height) for box in boxes]
    boxes = _repaired(source, entry, boxes, width, height)
    return ImageRecord(
        entry.name,
        entry.path,
        width,
        height,
        np.array([box.corners for box in boxes], np.float32).reshape(-1, 4),
        np.array([labels[box.name] for box in boxes], np.int64),
        np.array([box.difficult for box in boxes], bool),
        np.array([box.crowd for box in boxes], bool),
        entry.image_id,
    )


def _fit(boxes: list[Box], width: int, height: int) -> bool:
    return all(box.corners[2] <= width + _SLACK and box.corners[3] <= height + _SLACK for box in boxes)


def _turned(box: Box, orientation: int, width: int, height: int) -> Box:
    """Move a box from the stored pixels to the upright image of `width` by `height`, for orientations 5 to 8."""
    y1, x1, y2, x2 = box.corners
    if orientation in (6, 7):
        x1, x2 = width - x2, width - x1
    if orientation in (7, 8):
        y1, y2 = height - y2, height - y1
    return box._replace(corners=(x1, y1, x2, y2))


def as_annotated(boxes: list[Box], entry: Entry, record: ImageRecord) -> list[Box]:
    """Boxes on the upright image, in the pixels that `entry` counts in. It undoes `_turned`."""
    if entry.upright or entry.size in (None, (record.width, record.height)):
        return boxes
    back = {6: 8, 8: 6}.get(orientation := inspect_image(entry.path)[2], orientation)
    return [_turned(box, back, record.height, record.width) for box in boxes]


def _repaired(source: Source, entry: Entry, boxes: list[Box], width: int, height: int) -> list[Box]:
    def warn(kind: str, box: Box) -> None:
        corners = ", ".join(f"{value:g}" for value in box.corners)
        source.warn(kind, f'{entry.file}: {box.item}: "{box.name}" at ({corners}) in {entry.name}, {width}×{height}')

    kept, seen = [], set()
    for box in boxes:
        x1, y1, x2, y2 = box.corners
        if entry.fractions:
            # Rounding undoes the noise of six decimals, so that an export in pixels trains to the very same model.
            x1, y1, x2, y2 = (round(value, 2) for value in (x1 * width, y1 * height, x2 * width, y2 * height))
            box = Box(box.item, box.name, (x1, y1, x2, y2))
        if x2 < x1 or y2 < y1:
            warn("inverted boxes were skipped", box)
            continue
        inside = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        if inside[2] - inside[0] < 0.01 or inside[3] - inside[1] < 0.01:
            warn("boxes with no area inside their image were skipped", box)
            continue
        if inside != box.corners:
            if max(-x1, -y1, x2 - width, y2 - height) > _SLACK:
                warn("boxes that reach outside their image were clipped", box)
            box = box._replace(corners=inside)
        if (box.name, inside) in seen:
            warn("repeated boxes were kept", box)
        seen.add((box.name, inside))
        kept.append(box)
    return kept
