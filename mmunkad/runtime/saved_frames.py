"""What `detect` has found in the frames of one video, saved after every frame."""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmunkad.structures.detections import ImageDetections

PAGE = 500  # frames that are in memory at a time


class TrackedFrame(NamedTuple):
    number: int
    time: float
    found: ImageDetections
    ids: np.ndarray  # of each detection's track


class SavedFrames:
    """`version` changes with the file and with the settings. The frames of any other version are forgotten."""

    def __init__(self, database: sqlite3.Connection, video: Path, version: str) -> None:
        self._run, self._video, self._version = database.execute, os.fsencode(video), version
        columns = "path BLOB, number INTEGER, version, time, detected, tracked, ids, PRIMARY KEY (path, number)"
        self._run(f"CREATE TABLE IF NOT EXISTS frames ({columns})")
        self._run("DELETE FROM frames WHERE path = ? AND version != ?", [self._video, version])

    def __len__(self) -> int:
        return self._run("SELECT COUNT(*) FROM frames WHERE path = ?", [self._video]).fetchone()[0]

    def add(self, number: int, time: float, found: ImageDetections) -> None:
        values = self._video, number, self._version, time, found.as_bytes()
        self._run("INSERT OR REPLACE INTO frames VALUES (?, ?, ?, ?, ?, NULL, NULL)", values)

    def set_tracks(self, number: int, found: ImageDetections, ids: np.ndarray) -> None:
        values = found.as_bytes(), ids.astype("<i8").tobytes(), self._video, number
        self._run("UPDATE frames SET tracked = ?, ids = ? WHERE path = ? AND number = ?", values)

    def detected(self) -> Iterator[tuple[int, ImageDetections]]:
        return ((number, ImageDetections.from_bytes(rows)) for number, rows in self._rows("detected"))

    def tracked(self) -> Iterator[TrackedFrame]:
        for number, time, rows, ids in self._rows("time, tracked, ids"):
            yield TrackedFrame(number, time, ImageDetections.from_bytes(rows), np.frombuffer(ids, "<i8"))

    def _rows(self, columns: str) -> Iterator[Any]:
        query, last = f"SELECT number, {columns} FROM frames WHERE path = ? AND number > ? ORDER BY number LIMIT ?", -1
        while page := self._run(query, [self._video, last, PAGE]).fetchall():
            yield from page
            last = page[-1][0]
