"""Running a detector over photos and videos, into a folder of pictures and one COCO results file.

The work survives any stop.
"""

import itertools
import json
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm import tqdm

from mmunkad.cache.digests import digest
from mmunkad.errors import UserError
from mmunkad.runtime.drawing import draw_detections, save_picture
from mmunkad.runtime.files import atomic_path, remove_unfinished, set_aside
from mmunkad.runtime.images import read_image, unused_pages
from mmunkad.runtime.manifest import Manifest
from mmunkad.runtime.photos import is_video
from mmunkad.runtime.results import Result, image_ids
from mmunkad.runtime.saved_detections import SavedDetections, stamp
from mmunkad.runtime.threads import in_order
from mmunkad.structures.detections import ImageDetections

RESULTS = "detections.json"
WRITING_SHARE = 0.02  # the results file is written again as often as this share of the time allows

logger = logging.getLogger(__name__)


def picture_name(name: str) -> str:
    """`a.jpg` gives `a.boxes.jpg`, and `a.png` gives `a.png.boxes.jpg`, so that no two photos share a picture. The same
    holds for videos, with `.mp4`.
    """
    suffix = ".mp4" if is_video(Path(name)) else ".jpg"
    return (name.removesuffix(suffix) if PurePosixPath(name).suffixes == [suffix] else name) + f".boxes{suffix}"


@dataclass
class Summary:
    images: int = 0  # photos and frames in the results file
    known: int = 0  # kept detections
    unknown: int = 0
    done_before: int = 0  # files
    unknown_tracks: int | None = None  # None if there is no video
    failed: list[Path] = field(default_factory=list)


class _Task(NamedTuple):
    name: str
    path: Path
    found: ImageDetections | None  # if it has been saved already


class _Outcome(NamedTuple):
    stamp: str
    found: ImageDetections
    picture: Image.Image | Exception | None


@dataclass
class DetectJob:
    """`detect` maps an RGB image to its detections, and `settings` is a digest of all that decides them."""

    files: Mapping[str, Path]
    out: Path
    detect: Callable[[np.ndarray], ImageDetections]
    known: Sequence[str]
    settings: str
    pictures: bool = True
    keep_all: bool = True
    stride: int = 1
    threads: int = 1

    def __post_init__(self) -> None:
        self.ids = dict(zip(self.files, image_ids(list(self.files)), strict=True))
        self.summary, self._manifest = Summary(), lru_cache(256)(Manifest)

    def run(self, finish: Callable[[], None] | None = None) -> Summary:
        """`finish` is called at the end, while `results` can still be read."""
        with SavedDetections.opened(self.out, self.settings) as self._saved:
            remove_unfinished(self.out)
            self._done, stale = self._saved.compare(set(self.files.values()))
            self.summary.done_before = len(self._done)
            if (self.out / RESULTS).is_file() and (stale or not self._done) and self._holds_results():
                set_aside(self.out / RESULTS, "is for other photos or settings")
            self._saved.forget(stale)
            self._due = self._write_results()
            try:
                self._run_photos({name: path for name, path in self.files.items() if not is_video(path)})
                for task in self._tasks({name: path for name, path in self.files.items() if is_video(path)}):
                    with self._failing_alone(task.path):
                        self._run_video(task)
            finally:
                self._write_results()
            if finish:
                finish()
        return self.summary

    def done(self) -> dict[str, Path]:
        return {name: path for name, path in self.files.items() if path in self._done}

    def version(self) -> str:
        """Changes with all that the results depend on."""
        return digest(self.settings, [(name, stamp(path)) for name, path in self.done().items()])

    def results(self, names: Iterable[str]) -> Iterator[Result]:
        """Of files that are done, one photo or frame in memory at a time."""
        for name in names:
            about = name, (path := self.files[name]), self.ids[name]
            if is_video(path):
                for number, seconds, found, ids in self._saved.frames(path).tracked():
                    yield Result(*about, found, number, seconds, ids)
            elif saved := self._saved.get(path):
                yield Result(*about, saved)

    def _holds_results(self) -> bool:
        return (self.out / RESULTS).stat().st_size > len("[\r\n]\r\n")

    def _tasks(self, files: Mapping[str, Path]) -> Iterator[_Task]:
        """The files that still need their detections, or their picture."""
        for name, path in files.items():
            found, picture = self._saved.get(path), picture_name(name)
            is_drawn = found and os.path.exists(self.out / picture) and self._saved.is_drawn(path, picture)
            if not (is_drawn or (found and not self.pictures)):
                yield _Task(name, path, found)

    @contextmanager
    def _failing_alone(self, path: Path) -> Iterator[None]:
        """Whatever goes wrong with one file costs only that file."""
        try:
            yield
        except sqlite3.Error:
            raise
        except Exception as error:
            logger.error("error: %s", error if isinstance(error, UserError) else f"{path}: {error!r}")
            self.summary.failed.append(path)

    def _run_photos(self, photos: Mapping[str, Path]) -> None:
        tasks, same_tasks = itertools.tee(self._tasks(photos))
        done = sum(path in self._done for path in photos.values())
        with tqdm(total=len(photos), initial=done, unit="image", disable=not photos) as progress:
            for task, outcome in zip(tasks, in_order(self._look_at, same_tasks, self.threads), strict=True):
                with self._failing_alone(task.path):
                    self._save(task, outcome())
                if not task.found:
                    progress.update()
                    self._due = self._write_results() if time.monotonic() > self._due else self._due

    def _look_at(self, task: _Task) -> _Outcome:
        """This runs in any thread, so it saves nothing."""
        stamped, image = stamp(task.path), read_image(task.path)
        if pages := unused_pages(task.path):
            logger.warning("warning: %s", pages)
        found = task.found or self.detect(image)
        kept = found.where(found.kept)
        picture: Image.Image | Exception | None
        try:
            picture = draw_detections(image, *kept[:3], self.known) if self.pictures else None
        except Exception as error:  # the detections are still saved
            picture = error
        return _Outcome(stamped, found if self.keep_all else kept, picture)

    def _save(self, task: _Task, outcome: _Outcome) -> None:
        self._saved.add(task.path, outcome.stamp, outcome.found)
        self._done.add(task.path)
        if isinstance(outcome.picture, Exception):
            raise outcome.picture
        if outcome.picture:
            path = self.out / picture_name(task.name)
            save_picture(outcome.picture, path, self._manifest(path.parent))
            self._saved.mark_drawn(task.path, picture_name(task.name))

    def _run_video(self, task: _Task) -> None:
        from mmunkad.video.frames import VideoFile
        from mmunkad.video.video_job import detect_frames, draw_frames, track_frames

        stamped, video, frames = stamp(task.path), VideoFile(task.path, self.stride), self._saved.frames(task.path)
        if not task.found:
            detect_frames(video, frames, self.detect, self.threads)
            if video.damage:
                logger.warning("warning: %s", video.damage)
            track_frames(video, frames)
            self._saved.add(task.path, stamped, ImageDetections.from_bytes(b""))  # its frames hold the detections
            self._done.add(task.path)
        if self.pictures:
            draw_frames(video, frames, self.known, self.out / picture_name(task.name))
            self._saved.mark_drawn(task.path, picture_name(task.name))

    def _write_results(self) -> float:
        """Write the whole file anew. Returns when to do so next."""
        started, summary, separator = time.monotonic(), self.summary, "\n"
        summary.images = summary.known = summary.unknown = 0
        with atomic_path(self.out / RESULTS, self._manifest(self.out)) as partial, partial.open("w") as file:
            file.write("[")
            for result in self.results(self.done()):
                for entry in result.entries(self.known):
                    file.write(separator + json.dumps(entry))
                    separator = ",\n"
                    summary.unknown += entry["kept"] and entry["unknown"]
                    summary.known += entry["kept"] and not entry["unknown"]
                summary.images += 1
            file.write("\n]\n")
        now = time.monotonic()
        return now + (now - started) / WRITING_SHARE
