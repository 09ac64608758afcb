"""Copies of the RPN and the box head, which teaching tunes to find the extent of the taught classes' objects.

The trained heads have learnt such objects as background, or not at all, and often box only a part of one.
"""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures.bbox import bbox2roi
from torch import Tensor, nn


class Locator(nn.Module):
    def __init__(self, rpn_head: Any, roi_head: Any) -> None:
        super().__init__()
        self.rpn = copy.deepcopy(rpn_head)
        self.extractor, self.head = copy.deepcopy(roi_head.bbox_roi_extractor), copy.deepcopy(roi_head.bbox_head)

    def forward(self, x: Sequence[Tensor], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """For boxes (B, P, 4): better ones, and the logit (B, P) that each is a well-placed box on an object."""
        logits, deltas = self.head(self.extractor(x, bbox2roi(list(boxes))))
        moved = self.head.bbox_coder.decode(boxes.flatten(0, 1), deltas).view_as(boxes)
        return moved, (torch.logsumexp(logits[:, :-1], 1) - logits[:, -1]).view(boxes.shape[:2])
