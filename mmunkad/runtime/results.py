"""The detections of one photo or frame, as the entries of `detections.json` and the rows of `detections.csv`."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from mmunkad.structures.detections import ImageDetections

COLUMNS = ("file_name", "frame", "time", "track_id", "class", "unknown", "score", "x1", "y1", "x2", "y2", "kept")


class Result(NamedTuple):
    """Of a photo, or of one frame of a video."""

    name: str
    path: Path
    image_id: int
    found: ImageDetections
    frame: int | None = None
    time: float | None = None
    track_ids: np.ndarray | None = None

    def entries(self, known: Sequence[str]) -> Iterator[dict[str, Any]]:
        rows = zip(*(column.tolist() for column in self.found), strict=True)
        for row, ((x1, y1, x2, y2), score, label, kept) in enumerate(rows):
            entry = {
                "image_id": self.image_id,
                "file_name": self.name,
                "category_id": label + 1,
                "category_name": known[label] if label < len(known) else "unknown",
                "unknown": label == len(known),
                "bbox": [round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)],
                "score": score,
                "kept": kept,
            }
            if self.track_ids is not None:
                entry |= {"frame": self.frame, "time": self.time, "track_id": int(self.track_ids[row])}
            yield entry


def image_ids(names: Sequence[str]) -> list[int]:
    """The number that each file is named for, as in COCO and VOC, if all have their own; else a count from 1."""
    stems = [PurePosixPath(name).stem for name in names]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def as_text(name: str) -> str:
    """A spreadsheet would run a cell such as `=A1`, and make a number or a date of `007` or `MAR1`. An apostrophe in
    front keeps it text.
    """
    stem, _, suffix = name.rpartition(".")
    is_file = stem[:1].isalnum() and suffix[:1].isalpha() and len(suffix) > 2
    is_word = name[:1].isalpha() and not any(map(str.isdigit, name)) and name.lower() not in ("true", "false")
    return name if is_file or is_word else f"'{name}"


def write_csv(results: Iterable[Result], known: Sequence[str], path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:  # Excel needs the mark
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerow(COLUMNS)
        for entry in (entry for result in results for entry in result.entries(known)):
            x, y, width, height = entry["bbox"]
            place = [as_text(entry["file_name"]), *map(entry.get, ("frame", "time", "track_id"))]
            what = [as_text(entry["category_name"]), int(entry["unknown"]), round(entry["score"], 4)]
            corners = [round(side, 2) for side in (x, y, x + width, y + height)]
            writer.writerow([*place, *what, *corners, int(entry["kept"])])
