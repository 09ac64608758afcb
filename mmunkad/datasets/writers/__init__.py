"""Writing a data set into a new folder, with boxes added.

In its own format, the export is copied and the boxes are added to the copy's files, so all else in them stays. In
another format, the images are laid out with empty annotation files, and all boxes are added in the same way. Each
format is one module, with `image_folder`, `start` and `add`.
"""

import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmunkad.datasets import formats
from mmunkad.datasets.check import as_annotated, check
from mmunkad.datasets.formats.source import UNLISTED, Box, Source
from mmunkad.datasets.writers import coco, cvat, labelme, voc, yolo
from mmunkad.datasets.writers.additions import Additions
from mmunkad.datasets.writers.layout import copy_export, lay_out
from mmunkad.errors import UserError, counted
from mmunkad.evaluation.matching import paired_iou
from mmunkad.runtime.files import unfinished_path
from mmunkad.structures.records import ImageRecord, ImageSet

WRITERS: dict[str, Any] = {"coco": coco, "voc": voc, "yolo": yolo, "cvat": cvat, "labelme": labelme}
SAME_OBJECT = 0.7  # the IoU from which an added box repeats another of its class

Boxes = dict[str, list[Box]]  # by the name of their image


class Written(NamedTuple):
    format: str  # in words
    added: int
    notes: list[str]


def write_data_set(path: Path, added: Mapping[str, Sequence[Box]], out: Path, format: str | None = None) -> Written:
    """Write the data set at `path` into `out`, with the boxes `added` to the images that they name.

    `format` is one of `WRITERS`; by default the data set's own. `out` appears only once it has been read back whole.
    """
    path, out = Path(os.path.abspath(path)), Path(os.path.abspath(out))
    if os.path.lexists(out) and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out}: is there already; name a new folder for the data set")
    if out.resolve().is_relative_to(path.resolve()):
        raise UserError(f"{out}: would become part of {path}; name a folder outside it")
    source = formats.read_source(path)
    own_format = next(key for key in WRITERS if source.format == getattr(formats, key).FORMAT)
    images, splits = check(source, images="required")
    source.raise_errors()
    new = _without_repeats(images, added, path)
    count, writer, notes = sum(map(len, new.values())), WRITERS[format or own_format], []
    folder = unfinished_path(out.resolve())
    try:
        wanted, copy = {record.name: [*boxes_of(record, images), *new[record.name]] for record in images.images}, None
        if writer is WRITERS[own_format]:
            notes = [
                f"{file} is no part of the data set, and was not copied" for file in copy_export(source, path, folder)
            ]
            copy = _read_if_self_contained(folder)
        if copy is None:
            shutil.rmtree(folder, ignore_errors=True)
            listed = tuple(record for record in images.images if record.name not in splits.get(UNLISTED, ()))
            placed = lay_out(ImageSet(images.name, images.classes, images.num_known, listed), splits, writer, folder)
            everything = {image.name: wanted[name] for name, image in placed.items()}
            new = {name: [box for box in own if writer is coco or not box.crowd] for name, own in everything.items()}
            notes = _losses(sum(map(len, wanted.values())) - sum(map(len, new.values())))
            wanted, copy = new, formats.read_source(folder)
        _add(copy, writer, new, images.classes)
        _verify(folder, wanted, path)
        folder.replace(out.resolve())
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    return Written(copy.format, count, notes)


def boxes_of(record: ImageRecord, images: ImageSet) -> list[Box]:
    columns = (column.tolist() for column in (record.labels, record.boxes, record.difficult, record.crowd))
    return [Box("", images.classes[label], tuple(box), *flags) for label, box, *flags in zip(*columns, strict=True)]


def _without_repeats(images: ImageSet, added: Mapping[str, Sequence[Box]], path: Path) -> Boxes:
    new: Boxes = {record.name: [] for record in images.images}
    if missing := sorted(added.keys() - new.keys()):
        raise UserError(f'{path}: no longer has the image "{missing[0]}"; put it back')
    for record in images.images:
        there = boxes_of(record, images) if record.name in added else []
        for box in added.get(record.name, ()):
            same = np.array([other.corners for other in there if other.name == box.name]).reshape(-1, 4)
            if (paired_iou(np.array([box.corners]), same) < SAME_OBJECT).all():
                there.append(box)
                new[record.name].append(box)
    return new


def _read_if_self_contained(folder: Path) -> Source | None:
    """A copy may still lead to the original's files, which must never be written to."""
    try:
        copy = formats.read_source(folder)
        copy.raise_errors()
    except UserError:
        return None
    images = [] if copy.format == formats.labelme.FORMAT else [entry.path for entry in copy.entries]  # may be embedded
    files = [*copy.files, *(entry.file for entry in copy.entries), *images]
    return copy if all(file.is_relative_to(folder) for file in files) else None


def _losses(boxes: int) -> list[str]:
    notes = [
        "the files were written afresh, with boxes, classes and splits; masks and attributes were not carried over"
    ]
    return notes + [f"left out {counted(boxes, 'box')} of crowds, or of images in no split list"] * bool(boxes)


def _add(copy: Source, writer: Any, new: Boxes, classes: Sequence[str]) -> None:
    records = {record.path: record for record in check(copy, images="required")[0].images}
    boxes = {
        entry.path: as_annotated(new[record.name], entry, record)
        for entry in copy.entries
        if (record := records.get(entry.path)) and new.get(record.name)
    }
    names = [*copy.classes, *classes, *(box.name for own in boxes.values() for box in own)]
    sizes = {entry.path: entry.size or _size(records[entry.path]) for entry in copy.entries if entry.path in boxes}
    writer.add(Additions(copy, list(dict.fromkeys(names)), boxes, sizes))


def _size(record: ImageRecord) -> tuple[int, int]:
    return record.width, record.height


def _verify(folder: Path, wanted: Boxes, path: Path) -> None:
    """Read the new data set as training would, and compare each box. VOC's are rounded to whole pixels."""
    images = check(formats.read_source(folder), images="required")[0]
    found = {record.name: boxes_of(record, images) for record in images.images}
    for name, boxes in wanted.items():
        written = found.get(name, [])
        same = name in found and [box.name for box in written] == [box.name for box in boxes]
        if not (same and np.allclose([box.corners for box in written], [box.corners for box in boxes], 0, 2)):
            raise UserError(f'{path}: the boxes of "{name}" cannot be written in this format; choose another')
