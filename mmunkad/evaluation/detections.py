"""A detector's output on an image set."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mmunkad.errors import UserError
from mmunkad.structures.records import ImageSet


@dataclass(frozen=True, eq=False)
class Detections:
    """n detections. Labels `0..K-1` are the image set's known classes, and `K` is unknown."""

    images: np.ndarray  # (n,) int64, into `ImageSet.images`
    boxes: np.ndarray  # (n, 4) x1, y1, x2, y2
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,) int64
    kept: np.ndarray  # (n,) bool: passes the operating point

    @classmethod
    def from_images(cls, per_image: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]) -> "Detections":
        """Join one `(boxes, scores, labels, kept)` for each image, in the order of `ImageSet.images`."""
        nothing = (np.empty((0, 4), np.float32), np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, bool))
        boxes, scores, labels, kept = zip(nothing, *per_image, strict=True)
        return cls(
            images=np.repeat(np.arange(len(per_image)), [len(part) for part in scores[1:]]),
            boxes=np.concatenate([np.reshape(part, (-1, 4)) for part in boxes]),
            scores=np.concatenate(scores),
            labels=np.concatenate(labels).astype(np.int64),
            kept=np.concatenate(kept).astype(bool),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Detections":
        return Detections(self.images[rows], self.boxes[rows], self.scores[rows], self.labels[rows], self.kept[rows])

    def on_images(self, images: np.ndarray) -> "Detections":
        """The detections on `images` (rising indices), numbered for an image set that holds just those."""
        chosen = self[np.isin(self.images, images)]
        return replace(chosen, images=np.searchsorted(images, chosen.images))

    def check(self, image_set: ImageSet) -> None:
        """Raise a `UserError` that names the first detection that cannot be scored on `image_set`."""
        for row in np.flatnonzero((self.images < 0) | (self.images >= len(image_set.images)))[:1]:
            raise UserError(
                f"{image_set.name}: detection {row} is on image number {self.images[row]}, but the set has "
                f"{len(image_set.images)} images; score the detections on the images that they were made on"
            )
        problems = {
            f"has a label outside 0 to {image_set.num_known} (unknown); use the classes that the model was "
            "trained on": (self.labels < 0) | (self.labels > image_set.num_known),
            "has a NaN or infinite score; check the detector": ~np.isfinite(self.scores),
            "has a NaN or infinite box; check the detector": ~np.isfinite(self.boxes).all(axis=1),
        }
        for problem, rows in problems.items():
            for row in np.flatnonzero(rows)[:1]:
                name = image_set.images[self.images[row]].name
                raise UserError(f"{image_set.name}: detection {row} (label {self.labels[row]}) on {name} {problem}")
