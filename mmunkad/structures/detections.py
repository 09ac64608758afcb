"""One image's detections, as NumPy arrays."""

from typing import Any, NamedTuple

import numpy as np


class ImageDetections(NamedTuple):
    """n detections. Labels `0..K-1` are the known classes, and `K` is unknown."""

    boxes: np.ndarray  # (n, 4) x1, y1, x2, y2, in the image's own pixels
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,) int64
    kept: np.ndarray  # (n,) bool: passes the operating point

    @classmethod
    def of(cls, instances: Any) -> "ImageDetections":
        """From MMDetection's `pred_instances`. Without a `kept` field, all are kept."""
        boxes, scores, labels = (instances.get(key).cpu().numpy() for key in ("bboxes", "scores", "labels"))
        kept = instances.get("kept").cpu().numpy() if "kept" in instances else np.ones(len(scores), bool)
        return cls(boxes, scores, labels, kept)

    def where(self, chosen: np.ndarray) -> "ImageDetections":
        return ImageDetections(*(column[chosen] for column in self))

    def as_bytes(self) -> bytes:
        return np.column_stack(self).astype("<f4").tobytes()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "ImageDetections":
        rows = np.frombuffer(stored, "<f4").reshape(-1, 7)
        return cls(rows[:, :4], rows[:, 4], rows[:, 5].astype(np.int64), rows[:, 6] > 0)
