"""What `detect` has found so far, saved after every photo, so that a stopped run can carry on."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mmunkad.errors import UserError
from mmunkad.runtime.saved_frames import SavedFrames
from mmunkad.structures.detections import ImageDetections

FORMAT = 1
NAME = ".mmunkad-detections.sqlite"


def stamp(photo: Path) -> str:
    """Changes when the photo is replaced or edited."""
    if not os.path.exists(photo):
        return "missing"
    stat = photo.stat()
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class SavedDetections:
    """Detections by the photo's path. `settings` is a digest of all else that decides them."""

    def __init__(self, database: sqlite3.Connection, settings: str) -> None:
        self._database, self._settings = database, f"{FORMAT} {settings}"
        database.execute("CREATE TABLE IF NOT EXISTS photos (path BLOB PRIMARY KEY, stamp, settings, rows, picture)")

    @classmethod
    @contextmanager
    def opened(cls, folder: Path, settings: str) -> Iterator["SavedDetections"]:
        """No second process can open the same folder's meanwhile."""
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with closing(sqlite3.connect(folder / NAME, timeout=0, isolation_level=None)) as database:
                database.executescript("PRAGMA locking_mode=EXCLUSIVE; PRAGMA synchronous=OFF; BEGIN EXCLUSIVE; COMMIT")
                yield cls(database, settings)
        except sqlite3.Error as error:
            if "locked" in str(error):
                raise UserError(f"{folder}: another detect is writing here; wait, or give another --out") from None
            raise UserError(f"{folder / NAME}: {error}; free some disk space, or delete this file") from error

    def compare(self, photos: set[Path]) -> tuple[set[Path], list[Path]]:
        """The `photos` that are done, as they are now and with these settings; and all other saved photos."""
        done, stale = set(), []
        for key, stamped, settings in self._database.execute("SELECT path, stamp, settings FROM photos"):
            path = Path(os.fsdecode(key))
            if settings == self._settings and path in photos and stamp(path) == stamped:
                done.add(path)
            else:
                stale.append(path)
        return done, stale

    def forget(self, photos: list[Path]) -> None:
        self._database.execute("BEGIN")
        self._database.executemany("DELETE FROM photos WHERE path = ?", ([os.fsencode(photo)] for photo in photos))
        self._database.execute("COMMIT")

    def add(self, photo: Path, stamped: str, found: ImageDetections) -> None:
        values = os.fsencode(photo), stamped, self._settings, found.as_bytes()
        self._database.execute("INSERT OR REPLACE INTO photos VALUES (?, ?, ?, ?, NULL)", values)

    def mark_drawn(self, photo: Path, picture: str) -> None:
        self._database.execute("UPDATE photos SET picture = ? WHERE path = ?", [ascii(picture), os.fsencode(photo)])

    def is_drawn(self, photo: Path, picture: str) -> bool:
        """Whether the photo's saved detections have been drawn as the picture of that name."""
        query = "SELECT 1 FROM photos WHERE picture = ? AND path = ?"
        return self._database.execute(query, [ascii(picture), os.fsencode(photo)]).fetchone() is not None

    def get(self, photo: Path) -> ImageDetections | None:
        saved = self._database.execute("SELECT rows FROM photos WHERE path = ?", [os.fsencode(photo)]).fetchone()
        return saved and ImageDetections.from_bytes(saved[0])

    def frames(self, video: Path) -> SavedFrames:
        return SavedFrames(self._database, video, f"{self._settings} {stamp(video)}")
