"""The unknown-aware RPN. Objectness is its raw logit, since probabilities saturate.

Shapes: B images, P proposals. Boxes are (x1, y1, x2, y2), in the pixels of the network's input.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F
from torchvision.ops import nms


def as_one_class(samples: SampleList) -> tuple[list[InstanceData], list[dict], list[InstanceData | None]]:
    """Each image's boxes, known and pseudo-unknown alike, as the class "object"; its meta; and its ignored boxes."""
    boxes = [sample.gt_instances.bboxes for sample in samples]
    objects = [InstanceData(bboxes=own, labels=own.new_zeros(len(own), dtype=torch.long)) for own in boxes]
    return objects, [sample.metainfo for sample in samples], [sample.get("ignored_instances") for sample in samples]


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

    def propose(self, x: Sequence[Tensor], sizes: Tensor) -> tuple[Tensor, Tensor]:
        """The best boxes (B, P, 4) of images of `sizes` (B, 2), and their objectness (B, P), which is -inf in the rows
        that fill up a shorter list.
        """
        logits, deltas = self(x)
        anchors = self.prior_generator.grid_priors([maps.shape[2:] for maps in logits], device=logits[0].device)
        levels = list(zip(map(self.objectness, logits), deltas, anchors, strict=True))
        count, proposals = self.test_cfg.max_per_img, []
        for image, size in enumerate(sizes.tolist()):
            rows = torch.cat([self._best_of_level(o[image], d[image], own, size) for o, d, own in levels])
            rows = rows[rows[:, 4].argsort(descending=True, stable=True)[:count]]
            missing = count - len(rows)
            proposals.append((F.pad(rows[:, :4], (0, 0, 0, missing)), F.pad(rows[:, 4], (0, missing), value=-math.inf)))
        boxes, objectness = map(torch.stack, zip(*proposals, strict=True))
        return boxes, objectness

    def _best_of_level(self, objectness: Tensor, deltas: Tensor, anchors: Tensor, size: list[int]) -> Tensor:
        """Rows of a box and its objectness, after NMS."""
        cfg = self.test_cfg
        objectness, best = objectness.permute(1, 2, 0).flatten().topk(min(cfg.nms_pre, len(anchors)))
        boxes = self.bbox_coder.decode(
            anchors[best], deltas.permute(1, 2, 0).reshape(-1, 4)[best], max_shape=size[::-1]
        )
        large = (boxes[:, 2:] - boxes[:, :2] > cfg.min_bbox_size).all(1)
        boxes, objectness = boxes[large], objectness[large]
        return torch.column_stack([boxes, objectness])[nms(boxes, objectness, cfg.nms.iou_threshold)]
