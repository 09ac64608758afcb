"""The entries of a COCO results list, checked and as columns."""

import json
import re
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from mmunkad.errors import UserError

LARGEST_COORDINATE = 1e9  # far outside any image, and small enough for an area in float32
WANTED = {
    "bbox": "[x, y, width, height] in pixels, with no NaN and no negative size",
    "score": "a number",
    "file_name": "a file name",
    "image_id": "a whole number or a name",
    "category_name": "a class name",
    "category_id": "a whole number",
    "unknown": "true or false",
    "kept": "true or false",
}


class _Entry(msgspec.Struct, gc=False):
    bbox: tuple[float, float, float, float]
    score: float
    file_name: str | None = None
    image_id: int | str | float | None = None  # an id counts only where there is no name, and is checked there
    category_name: str | None = None
    category_id: int | str | float | None = None
    unknown: bool | None = None
    kept: bool | None = None


class Keys(NamedTuple):
    """The distinct ways in which the entries name an image, or a class."""

    first_rows: dict[Any, int]  # each way, with the first entry that uses it
    rows: np.ndarray  # for each entry, that first one

    @classmethod
    def of(cls, keys: Any) -> "Keys":
        first_rows: dict[Any, int] = {}
        rows = np.array([first_rows.setdefault(key, row) for row, key in enumerate(keys)], np.int64)
        return cls(first_rows, rows)


class Entries(NamedTuple):
    boxes: np.ndarray  # (n, 4) x1, y1, x2, y2
    scores: np.ndarray
    kept: np.ndarray
    images: Keys  # a file name, or else an id
    classes: Keys  # `unknown`; and a name, or else an id


def read_entries(path: Path, score_thr: float) -> Entries:
    """An entry without `kept` is kept from `score_thr`."""
    entries = _decoded(path)
    sides = (side for entry in entries for side in entry.bbox)
    boxes = np.fromiter(sides, np.float64, 4 * len(entries)).reshape(-1, 4)
    scores = np.fromiter(map(attrgetter("score"), entries), np.float64, len(entries))
    sound_boxes = (abs(boxes) < LARGEST_COORDINATE).all(1) & (boxes[:, 2:] >= 0).all(1)
    for field, sound in (("score", np.isfinite(scores)), ("bbox", sound_boxes)):
        if not sound.all():
            raise _complaint(path, int(sound.argmin()), field)
    images = Keys.of((own.file_name, None if own.file_name else own.image_id) for own in entries)
    classes = Keys.of(
        (own.unknown, own.category_name, None if own.category_name else own.category_id) for own in entries
    )
    for field, keys, refused in (("image_id", images, (float,)), ("category_id", classes, (float, str))):
        for key, row in keys.first_rows.items():
            if isinstance(key[-1], refused):
                raise _complaint(path, row, field)
    kept = np.array([own.score >= score_thr if own.kept is None else own.kept for own in entries], bool)
    return Entries(np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]]), scores, kept, images, classes)


def _decoded(path: Path) -> list[_Entry]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=list[_Entry])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):  # Python's reader also takes NaN, and UTF-16
        plain = _plain(path)
    try:
        return msgspec.convert(plain, list[_Entry])
    except msgspec.ValidationError as error:
        if not (place := re.search(r"(?:field `(\w+)` - )?at `\$\[(\d+)\](?:\.(\w+))?", str(error))):
            raise UserError(
                f"{path}: is not a list of detections; give a COCO results file, not an annotation file"
            ) from None
        raise _complaint(path, int(place[2]), place[1] or place[3]) from None


def _plain(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: is not valid JSON ({error}); give a COCO results file") from error


def _complaint(path: Path, row: int, field: str | None) -> UserError:
    entry, place = _plain(path)[row], f"{path}: entry {row}"
    if field is None:
        return UserError(
            f'{place}: is {json.dumps(entry):.60}; write an object with "bbox", "score", an image and a class'
        )
    image = f" on image {entry.get('file_name') or entry.get('image_id')}" * (field in ("bbox", "score"))
    return UserError(
        f'{place}: "{field}"{image} is {json.dumps(entry.get(field, "missing")):.80}; write {WANTED[field]}'
    )
