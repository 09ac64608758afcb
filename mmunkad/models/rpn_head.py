"""The unknown-aware RPN. Objectness is its raw logit, since probabilities saturate.

Shapes: B images, A anchors, P proposals. Boxes are (x1, y1, x2, y2), in the pixels of the network's input.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.ops.boxes import clipped, nms
from mmunkad.ops.traceable import smaller


def as_one_class(samples: SampleList) -> tuple[list[InstanceData], list[dict], list[InstanceData | None]]:
    """Each image's boxes, known and pseudo-unknown alike, as the class "object"; its meta; and its ignored boxes."""
    boxes = [sample.gt_instances.bboxes for sample in samples]
    objects = [InstanceData(bboxes=own, labels=own.new_zeros(len(own), dtype=torch.long)) for own in boxes]
    return objects, [sample.metainfo for sample in samples], [sample.get("ignored_instances") for sample in samples]


def by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """(B, A, values), from each level's maps (B, anchors of a cell * values, H, W)."""
    return torch.cat([own.permute(0, 2, 3, 1).reshape(len(own), -1, values) for own in maps], 1)


@lru_cache(maxsize=16)
def _anchors(generator: Any, shapes: tuple[Sequence[int], ...], device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # training may use them too
        return torch.cat(generator.grid_priors(shapes, device=device))


@MODELS.register_module()
class UnknownAwareRPNHead(RPNHead):
    """An `RPNHead` that also learns from pseudo-labels, keeps its proposals' logits, and stores τ_obj."""

    TEST_SETTINGS: tuple[str, ...] = ("nms_pre", "max_per_img", "nms", "min_bbox_size")
    tau_obj: Tensor

    def __init__(self, **rpn: Any) -> None:
        super().__init__(**rpn)
        self.register_buffer("tau_obj", torch.tensor(math.nan))

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = super().forward_single(x)
        return logits.float(), deltas.float()

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, Any]:
        return self.loss_by_feat(*self(x), *as_one_class(batch_data_samples))

    def objectness(self, logits: Tensor) -> Tensor:
        """What proposals are ranked by, from one level's logits (B, anchors, H, W)."""
        return logits

    def propose(self, x: Sequence[Tensor], sizes: Tensor, cfg: Any = None) -> tuple[Tensor, Tensor]:
        """The best boxes (B, P, 4) of images of `sizes` (B, 2), and their objectness (B, P), which is -inf in the rows
        that fill up a shorter list. `cfg` takes the place of `test_cfg`.
        """
        logits, deltas = self(x)
        logits = [self.objectness(maps).permute(0, 2, 3, 1).flatten(1) for maps in logits]
        anchors, cfg = self.anchors(deltas), cfg or self.test_cfg
        starts = itertools.accumulate((own.shape[1] for own in logits), initial=0)
        best = [own.topk(smaller(cfg.nms_pre, own.shape[1])) for own in logits]
        levels = torch.cat([torch.full_like(own.indices[0], level) for level, own in enumerate(best)])
        index = torch.cat([own.indices + start for own, start in zip(best, starts, strict=False)], 1)
        objectness, deltas, proposals = torch.cat([own.values for own in best], 1), by_anchor(deltas, 4), []
        for image in range(len(sizes)):
            rows, scores = index[image], objectness[image]
            boxes = clipped(self.bbox_coder.decode(anchors[rows], deltas[image][rows]), sizes[image])
            rows = (boxes[:, 2:] - boxes[:, :2] > cfg.min_bbox_size).all(1).nonzero()[:, 0]
            groups = levels[rows] if len(best) > 1 else None
            rows = rows[nms(boxes[rows], scores[rows], cfg.nms.iou_threshold, groups, cfg.max_per_img)]
            missing = scores.new_zeros(cfg.max_per_img - rows.shape[0])
            filled = torch.cat([boxes[rows], missing[:, None].expand(-1, 4)])
            proposals.append((filled, torch.cat([scores[rows], missing - math.inf])))
        boxes, objectness = map(torch.stack, zip(*proposals, strict=True))
        return boxes, objectness

    def anchors(self, maps: Sequence[Tensor]) -> Tensor:
        """(A, 4), for the head's own `maps` of all levels. Do not change them: they are kept for the next image."""
        make = _anchors.__wrapped__ if torch.jit.is_tracing() else _anchors
        return make(self.prior_generator, tuple(own.shape[2:] for own in maps), maps[0].device)
