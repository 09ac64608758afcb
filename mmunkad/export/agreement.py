"""How far two ways of running a model give the same detections."""

from dataclasses import dataclass

import numpy as np
import torch
from torchvision.ops import box_iou

from mmunkad.structures.detections import ImageDetections

SAME_BOX, SAME_SCORE = 0.9, 0.02  # an IoU, and a difference
WORTH_COMPARING = 0.05  # the least score of a detection that is not kept


@dataclass
class Agreement:
    """Counts of the detections of both sides. One agrees if the other side has its label, its box and its score."""

    images: int = 0
    compared: int = 0
    agreeing: int = 0

    @property
    def share(self) -> float:
        return self.agreeing / self.compared if self.compared else 1

    def add(self, a: ImageDetections, b: ImageDetections) -> None:
        overlapping = box_iou(torch.tensor(a.boxes), torch.tensor(b.boxes)).numpy() >= SAME_BOX
        close = (abs(a.boxes[:, None] - b.boxes) < 0.01).all(2)  # a box with no area overlaps nothing
        same = (
            (overlapping | close) & (a.labels[:, None] == b.labels) & (abs(a.scores[:, None] - b.scores) <= SAME_SCORE)
        )
        self.images += 1
        for found, agrees in ((a, same.any(1)), (b, same.any(0))):
            counted = found.kept | (found.scores >= WORTH_COMPARING)
            self.compared += int(np.sum(counted))
            self.agreeing += int(np.sum(agrees & counted))
