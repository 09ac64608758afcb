"""A detector's output on an image set."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    """n detections. Labels `0..K-1` are the image set's known classes, and `K` is unknown."""

    images: np.ndarray  # (n,) int64, into `ImageSet.images`
    boxes: np.ndarray  # (n, 4) x1, y1, x2, y2
    scores: np.ndarray  # (n,)
    labels: np.ndarray  # (n,) int64
    kept: np.ndarray  # (n,) bool: passes the operating point
