"""What the page's two buttons start: teaching, and writing the data set. One runs at a time, beside the server."""

import itertools
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.errors import UserError, counted
from mmunkad.review.session import Review
from mmunkad.runtime.drawing import draw_detections
from mmunkad.runtime.images import read_image
from mmunkad.runtime.pages import data_uri
from mmunkad.structures.detections import ImageDetections

SHOWN, SIDE = 4, 640  # photos before and after, and their longest side

logger = logging.getLogger(__name__)


def free_path(folder: Path, name: str) -> Path:
    """`name`, or else `name-2` and so on, so that no earlier result is replaced."""
    paths = itertools.chain([folder / name], (folder / f"{name}-{number}" for number in itertools.count(2)))
    return next(path for path in paths if not os.path.lexists(path))


class Jobs:
    """`state` is what the page shows of the latest job. `options` are `OpenSetDetector`'s."""

    def __init__(self, review: Review, **options: Any) -> None:
        self.review, self.options, self.state = review, options, dict[str, Any]()
        self._busy = threading.Lock()

    def teach(self) -> None:
        self._start("teach", "Loading the model", self._teach)

    def write(self, format: str | None) -> None:
        self._start("write", "Writing the data set", lambda: self._write(format))

    def _start(self, kind: str, doing: str, work: Callable[[], dict[str, Any]]) -> None:
        def run() -> None:
            try:
                self.state = {"kind": kind, **work()}
            except Exception as error:  # the page must hear of any failure
                self.state = {"kind": kind, "error": str(error) or type(error).__name__}
                if not isinstance(error, UserError | OSError):
                    logger.exception("error: %s", error)
            finally:
                self._busy.release()

        if not self._busy.acquire(blocking=False):
            raise UserError("Wait until the running job has ended.")
        self.state = {"kind": kind, "doing": doing}
        threading.Thread(target=run, daemon=True).start()

    def _write(self, format: str | None) -> dict[str, Any]:
        written = self.review.write(out := free_path(self.review.folder.absolute(), "dataset"), format)
        summary = f"{counted(written.added, 'box')} added, as {written.format}."
        return {"path": str(out), "summary": summary, "notes": written.notes}

    def _teach(self) -> dict[str, Any]:
        def progress(done: int, total: int) -> None:
            self.state = {"kind": "teach", "doing": "Learning", "done": done, "total": total}

        lesson = self.review.teach(out := free_path(self.review.folder.absolute(), "model"), progress, **self.options)
        self.state = {"kind": "teach", "doing": "Trying the new model"}
        return {
            "path": str(out),
            "table": lesson.rows(),
            "notes": lesson.advice(),
            "photos": self._before_and_after(out),
        }

    def _before_and_after(self, taught: Path) -> list[list[str]]:
        from mmunkad.apis.detector import OpenSetDetector

        found, named = self.review.found, self.review.board().named_rows().values()
        by_turns = itertools.chain.from_iterable(itertools.zip_longest(*(own[: 4 * SHOWN] for own in named)))
        images = list(dict.fromkeys(int(found.boxes.images[row]) for row in by_turns if row is not None))[:SHOWN]
        detectors = [OpenSetDetector(model, engine="torch", **self.options) for model in (self.review.model, taught)]

        def picture(detector: OpenSetDetector, image: np.ndarray) -> str:
            boxes, scores, labels, _ = ImageDetections.of(detector(image)[0].pred_instances)
            return data_uri(draw_detections(image, boxes, scores, labels, detector.known), SIDE)

        photos = (read_image(found.images.images[image].path) for image in images)
        return [[picture(detector, photo) for detector in detectors] for photo in photos]
