"""How far two ways of running a model give the same detections."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torchvision.ops import box_iou

from mmunkad.datasets.builtin import builtin_folder
from mmunkad.runtime.images import read_image
from mmunkad.structures.detections import ImageDetections

SAME_BOX, SAME_SCORE = 0.9, 0.02  # an IoU, and a difference
BEST, ROUGH_BOX, ROUGH_SCORE = 5, 0.8, 0.1
WORTH_COMPARING = 0.05  # the least score of a detection that is not kept


def trial_images() -> Iterator[np.ndarray]:
    """Objects in a tall image and in a wide one, nothing at all, and a few pixels."""
    shapes = [read_image(path) for path in sorted((builtin_folder() / "test").glob("*.jpg"))[:5]]
    yield from (np.vstack(shapes[:2]), np.hstack(shapes[2:]), np.full((300, 400, 3), 128, np.uint8))
    yield np.asarray(Image.fromarray(shapes[0]).resize((7, 5)))


def has_the_best_of(found: ImageDetections, reference: ImageDetections) -> bool:
    """A rough test, which bf16 passes: most of the best boxes of `reference` are `found`, at about their scores."""
    best = reference.where(np.argsort(-reference.scores)[:BEST])
    overlapping = box_iou(torch.tensor(best.boxes), torch.tensor(found.boxes)).numpy() >= ROUGH_BOX
    same = overlapping & (abs(best.scores[:, None] - found.scores) <= ROUGH_SCORE)
    return bool(2 * same.any(1).sum() >= len(best.scores))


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
