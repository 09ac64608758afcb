"""YOLO's label files: which one belongs to an image, and what its rows mean."""

import os
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.image_finder import folded, only_file
from mmunkad.datasets.formats.parsing import MAX_LABEL_BYTES, read_lines, to_number
from mmunkad.datasets.formats.shapes import OUTLINES, Corners, around_points
from mmunkad.datasets.formats.source import Box, Entry, Source
from mmunkad.errors import UserError, only_answer

BOXES, POLYGONS = "boxes", "polygons"  # what a row of more than six values holds; a box may have anything after it

_EXTRAS = "scores, track ids and keypoints after a box were not read"
_LARGEST_FRACTION = 2  # boxes may reach outside their image, but not so far
_USUAL_SHARE = 0.9  # of the rows


class _LongRow(NamedTuple):
    """A row of more than six values, read in both ways."""

    entry: Entry
    place: int  # among the entry's boxes
    length: int
    as_box: Corners
    as_polygon: Corners | None  # None if it cannot be one
    suits_box: bool  # the values after the first four look like a score and a track id, or like keypoints


def read_labels(
    source: Source, export: Export, also_in: Sequence[Path], not_labels: Collection[Path], long_rows: str | None
) -> None:
    """Fill each entry from its label file: in one of its `label_folders`, or of `also_in`.

    `long_rows` is `BOXES` or `POLYGONS` if the data set says which it holds.
    """
    labels_in: dict[Path, dict[str, list[Path]]] = {}  # by folder and by folded stem

    @cache
    def places(folder: Path) -> list[dict[str, list[Path]]]:
        folders = dict.fromkeys([*label_folders(folder), *also_in])
        for place in folders.keys() - labels_in.keys():
            labels_in[place] = {}
            for file in export.files_in(place):
                if file.suffix.lower() == ".txt" and file not in not_labels:
                    labels_in[place].setdefault(folded(file.stem), []).append(file)
        return [labels_in[place] for place in folders]

    images, pending = dict[Path, Path](), list[_LongRow]()
    for entry in source.entries:
        entry.image_id, entry.fractions = (stem := entry.path.stem), True
        keys = folded(stem), folded(entry.path.name)  # a.txt, or a.jpg.txt
        files = [file for place in places(entry.path.parent) for key in keys for file in place.get(key, ())]
        if len(files) > 1:
            files = [file for file in files if file.stem in (stem, entry.path.name)] or files
        source.files.update(files)
        with source.noting_errors():
            if not (file := only_file(files, f"{entry.path}: its labels", "move one of them away")):
                source.warn("images with no label file were kept, with no boxes", str(entry.path))
                continue
            only_answer(
                [images.setdefault(file, entry.path), entry.path], f"{file}: its image", "move one of them away"
            )
            entry.file = file
            pending += _read_rows(source, entry)
    with source.noting_errors():
        _settle(source, pending, long_rows or _meaning(pending))
    for file in sorted({f for place in labels_in.values() for files in place.values() for f in files} - source.files):
        if not file.name.lower().startswith(("readme", "license")):
            source.warn("label files with no image were left out", str(file))
            source.files.add(file)


def label_folders(image_folder: Path) -> list[Path]:
    """The folder with `labels` in place of its last `images`, as Ultralytics has it; and then the folder itself."""
    parts = image_folder.parts
    for index in reversed(range(len(parts))):
        if parts[index].lower() in ("images", "jpegimages"):
            names = sorted(name for name in os.listdir(Path(*parts[:index])) if name.lower() == "labels")
            return [*(Path(*parts[:index], name, *parts[index + 1 :]) for name in names), image_folder]
    return [image_folder]


def _read_rows(source: Source, entry: Entry) -> list[_LongRow]:
    pending = []
    for number, line in read_lines(entry.file, MAX_LABEL_BYTES):
        try:
            if len(words := line.split()) < 5:
                form = '"class x_centre y_centre width height", with spaces between'
                raise UserError(f"has {len(words)} value(s); write {form}")
            key, *values = [to_number(word, "a value") for word in words]
            if key not in source.category_ids:
                count = len(source.category_ids)
                raise UserError(f"class {words[0]} is not among the {count} names, which count from 0")
            if (largest := max(values[:4])) > _LARGEST_FRACTION:
                raise UserError(f"{largest:g} is not a fraction; divide pixels by the image's width and height")
        except UserError as error:
            source.error(f"{entry.file}: line {number}: {error}")
            continue
        x, y, width, height = values[:4]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        if len(values) == 5:
            source.warn(_EXTRAS, f"{entry.file}: line {number}")
        elif len(values) > 5:
            fractions = min(values) > 1 - _LARGEST_FRACTION and max(values) < _LARGEST_FRACTION
            polygon = around_points(values) if len(values) % 2 == 0 and fractions else None
            pending.append(_LongRow(entry, len(entry.boxes), len(values), box, polygon, _suits_box(values, box)))
        entry.boxes.append(Box(f"line {number}", source.category_ids[int(key)], box))
    return pending


def _suits_box(values: list[float], box: Corners) -> bool:
    x1, y1, x2, y2 = box
    if min(x1, y1) < -0.02 or max(x2, y2) > 1.02:
        return False
    if len(values) == 8 and all(abs(values[i] + values[i + 4] - values[i + 2] - values[i + 6]) < 1e-3 for i in (0, 1)):
        return False  # the corners of a rotated box
    rest, margin = values[4:], max(x2 - x1, y2 - y1) / 4

    def are_keypoints(step: int) -> bool:
        points = zip(rest[::step], rest[1::step], strict=False)
        near = (max(x, y) <= 0 or max(x1 - x, x - x2, y1 - y, y - y2) <= margin for x, y in points)
        return len(rest) % step == 0 and all(near)

    return (len(rest) == 2 and any(value.is_integer() for value in rest)) or are_keypoints(2) or are_keypoints(3)


def _meaning(rows: list[_LongRow]) -> str:
    """What the long rows of a whole data set are. Keypoints and ids come in one length, and polygons need not."""
    one_length = len({row.length for row in rows}) == 1
    if not one_length or sum(row.suits_box for row in rows) < _USUAL_SHARE * len(rows):
        return POLYGONS
    if all(row.as_polygon for row in rows):
        row, extras = rows[0], rows[0].length - 4
        only_answer(
            ["a polygon", "a box followed by keypoints" + (", or by a score and a track id" if extras == 2 else "")],
            f"{row.entry.file}: {row.entry.boxes[row.place].item}: a row of {row.length + 1} values",
            'say which in data.yaml, with "task: segment" or "task: detect"',
        )
    return BOXES


def _settle(source: Source, rows: list[_LongRow], meaning: str) -> None:
    for entry, place, length, as_box, as_polygon, _ in rows:
        box = entry.boxes[place]
        if corners := as_box if meaning == BOXES else as_polygon:
            source.warn(_EXTRAS if meaning == BOXES else OUTLINES, f"{entry.file}: {box.item}")
            entry.boxes[place] = box._replace(corners=corners)
        else:
            source.error(
                f"{entry.file}: {box.item}: has {length + 1} values, which are not a class and a polygon in fractions; "
                'if they start with a box, add "task: detect" to data.yaml'
            )
