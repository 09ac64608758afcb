"""Whether a large photo needs a closer look than the model's usual one, and how much closer.

A size is the square root of a box's area over that of its image. A zoom is by side: 2 means four times the patches.
"""

import math
from dataclasses import dataclass

import numpy as np

from mmunkad.structures.detections import ImageDetections

LEAST_ZOOM, CLEAR_ZOOM = 1.5, 2.5
CROWD = 6  # objects
PANORAMA, USUAL_SHAPE = 2.5, 4 / 3  # the long side over the short one


@dataclass(frozen=True)
class ZoomRule:
    object_size: float  # the median in the training images
    image_pixels: int  # of the largest training image
    most: float

    def __call__(self, width: int, height: int, found: ImageDetections) -> float:
        """The zoom for a photo in which the usual look has `found` these boxes; 1 if that look will do."""
        boxes = found.boxes[found.kept] if found.kept.any() else found.boxes[np.argsort(-found.scores)[:1]]
        sizes = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1) / (width * height)).clip(min=1e-3)
        wanted = self.object_size / np.median(sizes) if len(sizes) else self.most
        if wanted < (LEAST_ZOOM if len(sizes) >= CROWD else CLEAR_ZOOM):  # a few smallish objects are nothing unusual
            wanted = 1
        if (shape := max(width, height) / min(width, height)) >= PANORAMA:
            wanted = max(wanted, math.sqrt(shape / USUAL_SHAPE), LEAST_ZOOM)
        spare_pixels = math.sqrt(width * height / self.image_pixels)
        still_whole = 1 / sizes.max(initial=1e-3)  # no object may grow larger than a whole training image
        zoom = float(min(wanted, spare_pixels, still_whole, self.most))
        return zoom if zoom >= LEAST_ZOOM else 1
