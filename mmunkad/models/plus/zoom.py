"""Whether a large photo needs a closer look than the model's usual one, and how much closer.

The closer look is the same model, with a larger input and longer lists of boxes. A size is the square root of a box's
area over that of its image. A zoom is by side: 2 means four times the patches.
"""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import box_area

from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.ops.traceable import Number, rounded, vector

LEAST_ZOOM = 1.5
CROWD = 5  # objects
SMALL_CROWD, SMALL_FEW = 2, 5  # how many times smaller than usual the largest object must be, in a crowd and among few
ENLARGED = 1.5  # the largest object in a closer look, over the usual one; the smaller objects gain from the excess
PANORAMA, USUAL_SHAPE = 2.5, 4 / 3  # the long side over the short one
COUNTS = {"rpn_head": ("nms_pre", "max_per_img"), "roi_head": ("refined", "max_per_img", "max_unknown_per_img")}


@dataclass(frozen=True)
class ZoomRule:
    """It goes by a photo's largest object, since the usual look misses the small ones."""

    largest_object: float  # the median, over the training images, of each one's largest
    image_pixels: int  # of the largest training image
    most: float

    @classmethod
    def of(cls, cfg: Mapping[str, Any]) -> "ZoomRule | None":
        """The rule of a model that stores what its training images were like."""
        steps = [step["type"] for step in cfg["test_dataloader"]["dataset"]["pipeline"]]
        if not (look := cfg.get("closer_look")) or "ResizeToPatches" not in steps:
            return None
        return cls(look["largest_object"], look["image_pixels"], math.sqrt(look["most_tiles"] / cfg["sizing"]["tiles"]))

    def __call__(self, width: Number, height: Number, boxes: Tensor, scores: Tensor, kept: Tensor) -> Tensor:
        """The zoom for a photo in which the usual look has found these boxes; 1 if that look will do."""
        sides = vector([width, height], boxes)
        pixels, shape = sides[0] * sides[1], sides.max() / sides.min()
        largest = self._largest(boxes, scores, kept, pixels)
        smaller_by = self.largest_object / largest
        is_small = (smaller_by >= SMALL_FEW) | ((smaller_by >= SMALL_CROWD) & (kept.sum() >= CROWD))
        wanted = ENLARGED * smaller_by * is_small
        for_a_panorama = (shape / USUAL_SHAPE).sqrt().clamp(min=LEAST_ZOOM) * (shape >= PANORAMA)
        spare_pixels = (pixels / self.image_pixels).sqrt()
        still_whole = 1 / largest  # no object may grow larger than a whole training image
        zoom = torch.stack([wanted.maximum(for_a_panorama), spare_pixels, still_whole]).min().clamp(max=self.most)
        return torch.where(zoom >= LEAST_ZOOM, zoom, torch.ones_like(zoom))

    @staticmethod
    def _largest(boxes: Tensor, scores: Tensor, kept: Tensor, pixels: Tensor) -> Tensor:
        """The size of the largest kept box; or of the best one, if none is kept; or else of a point."""
        boxes, scores = torch.cat([boxes, boxes.new_zeros(1, 4)]), torch.cat([scores, -scores.new_ones(1)])
        kept = torch.cat([kept, kept.new_zeros(1)])
        is_best = torch.arange(scores.shape[0], device=scores.device) == scores.argmax(0)
        areas = box_area(boxes) * (kept | (is_best & (kept.sum() == 0)))
        return (areas.max() / pixels).sqrt().clamp(min=1e-3)


def zoomed_count(count: int, zoom: Number) -> Number:
    """A number of patches or boxes, which grows with the input's area."""
    return rounded(count * zoom * zoom)


def zoomed_model(model: OpenSetFasterRCNN, zoom: Number) -> OpenSetFasterRCNN:
    """A copy with longer lists of boxes. It shares the weights."""
    model = copy.copy(model)
    model._modules = dict(model._modules)
    for name, counts in COUNTS.items():
        head = copy.copy(getattr(model, name))
        head.test_cfg = copy.deepcopy(head.test_cfg)
        head.test_cfg.update({key: zoomed_count(head.test_cfg[key], zoom) for key in counts if key in head.test_cfg})
        setattr(model, name, head)
    return model
