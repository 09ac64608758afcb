"""Running a detector over photos, into a folder of pictures and one COCO results file. The work survives any stop."""

import json
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from tqdm import tqdm

from mmunkad.errors import UserError
from mmunkad.runtime.drawing import draw_detections, save_picture
from mmunkad.runtime.files import atomic_path, remove_unfinished, set_aside
from mmunkad.runtime.images import read_image, unused_pages
from mmunkad.runtime.manifest import Manifest
from mmunkad.runtime.saved_detections import SavedDetections, stamp
from mmunkad.structures.detections import ImageDetections

RESULTS = "detections.json"
PICTURE = ".boxes.jpg"
WRITING_SHARE = 0.02  # the results file is written again as often as this share of the time allows

logger = logging.getLogger(__name__)


def picture_name(name: str) -> str:
    """`a.jpg` gives `a.boxes.jpg`, and `a.png` gives `a.png.boxes.jpg`, so that no two photos share a picture."""
    return (name.removesuffix(".jpg") if PurePosixPath(name).suffixes == [".jpg"] else name) + PICTURE


def image_ids(names: Sequence[str]) -> list[int]:
    """The number that each file is named for, as in COCO and VOC, if all have their own; else a count from 1."""
    stems = [PurePosixPath(name).stem for name in names]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    return numbers if len(set(numbers)) == len(names) else list(range(1, len(names) + 1))


def entries(name: str, image_id: int, found: ImageDetections, known: Sequence[str]) -> Iterator[dict[str, Any]]:
    for (x1, y1, x2, y2), score, label, kept in zip(*(column.tolist() for column in found), strict=True):
        yield {
            "image_id": image_id,
            "file_name": name,
            "category_id": label + 1,
            "category_name": known[label] if label < len(known) else "unknown",
            "unknown": label == len(known),
            "bbox": [round(side, 3) for side in (x1, y1, x2 - x1, y2 - y1)],
            "score": score,
            "kept": kept,
        }


@dataclass
class Summary:
    images: int = 0  # in the results file
    known: int = 0  # kept detections
    unknown: int = 0
    done_before: int = 0
    failed: list[Path] = field(default_factory=list)


class DetectJob:
    """`detect` maps an RGB image to its detections, and `settings` is a digest of all that decides them."""

    def __init__(
        self,
        photos: Mapping[str, Path],
        out: Path,
        detect: Callable[[np.ndarray], ImageDetections],
        known: Sequence[str],
        settings: str,
        pictures: bool = True,
    ) -> None:
        self.photos, self.out, self.detect, self.known = photos, out, detect, known
        self.settings, self.pictures = settings, pictures
        self.ids = dict(zip(photos, image_ids(list(photos)), strict=True))
        self.summary = Summary()
        self._manifest = lru_cache(256)(Manifest)

    def run(self) -> Summary:
        with SavedDetections.opened(self.out, self.settings) as self._saved:
            remove_unfinished(self.out)
            self._done, stale = self._saved.compare(set(self.photos.values()))
            self.summary.done_before = len(self._done)
            if (self.out / RESULTS).is_file() and (stale or not self._done) and self._holds_results():
                set_aside(self.out / RESULTS, "is for other photos or settings")
            self._saved.forget(stale)
            due = self._write_results()
            try:
                for name, photo in tqdm(self.photos.items(), unit="image"):
                    is_new = photo not in self._done
                    self._process(name, photo)
                    if is_new and time.monotonic() > due:
                        due = self._write_results()
            finally:
                self._write_results()
        return self.summary

    def _holds_results(self) -> bool:
        return (self.out / RESULTS).stat().st_size > len("[\r\n]\r\n")

    def _process(self, name: str, photo: Path) -> None:
        """Whatever goes wrong with one photo costs only that photo."""
        picture, found = self.out / picture_name(name), self._saved.get(photo)
        is_drawn = found and os.path.exists(picture) and self._saved.is_drawn(photo, picture_name(name))
        if is_drawn or (found and not self.pictures):
            return
        try:
            stamped, image = stamp(photo), read_image(photo)
            if pages := unused_pages(photo):
                logger.warning("warning: %s", pages)
            found = found or self.detect(image)
        except Exception as error:
            return self._fail(photo, error)
        self._saved.add(photo, stamped, found)
        self._done.add(photo)
        if self.pictures:
            try:
                drawn = draw_detections(image, *found.where(found.kept)[:3], self.known)
                save_picture(drawn, picture, self._manifest(picture.parent))
            except Exception as error:
                return self._fail(photo, error)
            self._saved.mark_drawn(photo, picture_name(name))

    def _fail(self, photo: Path, error: Exception) -> None:
        logger.error("error: %s", error if isinstance(error, UserError) else f"{photo}: {error!r}")
        self.summary.failed.append(photo)

    def _write_results(self) -> float:
        """Write the whole file anew, one photo in memory at a time. Returns when to do so next."""
        started, summary, separator = time.monotonic(), self.summary, "\n"
        summary.images = summary.known = summary.unknown = 0
        with atomic_path(self.out / RESULTS, self._manifest(self.out)) as partial, partial.open("w") as file:
            file.write("[")
            for name, photo in self.photos.items():
                if photo in self._done and (found := self._saved.get(photo)):
                    for entry in entries(name, self.ids[name], found, self.known):
                        file.write(separator + json.dumps(entry))
                        separator = ",\n"
                        summary.unknown += entry["kept"] and entry["unknown"]
                        summary.known += entry["kept"] and not entry["unknown"]
                    summary.images += 1
            file.write("\n]\n")
        now = time.monotonic()
        return now + (now - started) / WRITING_SHARE
