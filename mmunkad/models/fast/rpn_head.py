"""The RPN with quicker ways to its loss, and with Winograd's convolution."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.models.fast.fpn import DeferredMaps
from mmunkad.models.fast.sampling import draw, match_anchors
from mmunkad.models.fast_switch import FastPath
from mmunkad.models.rpn_head import UnknownAwareRPNHead, as_one_class, by_anchor
from mmunkad.ops.winograd import convolve


def windows(maps: Tensor, images: Tensor, cells: Tensor, conv: nn.Conv2d | None = None, reach: int = 1) -> Tensor:
    """The zero-padded 3 x 3 windows (n, C, 3, 3) of maps (B, C, H, W) around flat `cells` (n,) of `images` (n,).

    With a 3 x 3 `conv`, those of `conv(maps)`. A larger `reach` gives wider windows.
    """
    _, channels, height, width = maps.shape
    around = torch.arange(-reach, reach + 1, device=maps.device)
    ys, xs = (cells // width)[:, None, None] + around[:, None], (cells % width)[:, None, None] + around
    inside = (ys >= 0) & (ys < height) & (xs >= 0) & (xs < width)
    if conv is not None:
        return F.conv2d(windows(maps, images, cells, reach=reach + 1), conv.weight, conv.bias) * inside[:, None]
    rows = ((images[:, None, None] * height + ys) * width + xs) * inside
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels)
    return (F.embedding(rows, table) * inside[..., None]).permute(0, 3, 1, 2)


@MODELS.register_module()
class FastRPNHead(FastPath, UnknownAwareRPNHead):
    @property
    def _applies(self) -> bool:
        return self.fast and isinstance(self.rpn_conv, nn.Conv2d)

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if not self._applies:
            return super().forward_single(x)
        x = convolve(x, self.rpn_conv).relu_()
        return self.rpn_cls(x).float(), self.rpn_reg(x).float()

    @property
    def _has_usual_sampler(self) -> bool:
        """Whether `match_anchors` and `draw` give what the configured assigner and sampler would."""
        assigner, sampler, cfg = self.assigner, self.sampler, self.train_cfg
        return (
            (type(assigner), type(sampler)) == (MaxIoUAssigner, RandomSampler)
            and (assigner.match_low_quality and assigner.gt_max_assign_all and assigner.min_pos_iou > 0)
            and (isinstance(assigner.neg_iou_thr, float) and assigner.ignore_iof_thr <= 0)
            and (sampler.neg_pos_ub < 0 and cfg.pos_weight <= 0 and cfg.allowed_border < 0)
            and (self.prior_generator.center_offset == 0 and self.use_sigmoid_cls)
        )

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, Any]:
        on_gpu = self.tau_obj.is_cuda
        if not self._applies or self.reg_decoded_bbox or (on_gpu and not self._has_usual_sampler):
            return super().loss(x, batch_data_samples)
        return (self.batched_loss if on_gpu else self.sparse_loss)(x, batch_data_samples)

    def batched_loss(self, x: Sequence[Tensor], samples: SampleList) -> dict[str, Tensor]:
        """For a GPU, where convolutions are cheap, and waiting for each image's targets is not."""
        objects, count = [sample.gt_instances.bboxes for sample in samples], self.sampler.num
        sizes = objects[0].new_tensor([sample.pad_shape[1::-1] for sample in samples])
        logits, deltas = self(x)
        anchors = self.anchors(logits)
        valid = (((anchors[:, :2] + anchors[:, 2:]) / 2).round() < sizes[:, None]).all(2)
        matched = match_anchors(anchors, valid, objects, self.assigner)
        images, rows = draw(matched, count, int(count * self.sampler.pos_fraction))
        matched, anchors = matched[images, rows], anchors[rows]
        positive = (matched >= 0)[:, None]
        wanted = torch.cat([*objects, anchors.new_zeros(1, 4)])[matched].where(positive, anchors)
        logits, deltas = by_anchor(logits, 1)[images, rows], by_anchor(deltas, 4)[images, rows]
        targets, weights = self.bbox_coder.encode(anchors, wanted), positive.expand_as(deltas).float()
        return {
            "loss_rpn_cls": self.loss_cls(logits, positive.float(), avg_factor=len(rows)),
            "loss_rpn_bbox": self.loss_bbox(deltas, targets, weights, avg_factor=len(rows)),
        }

    def sparse_loss(self, x: Sequence[Tensor], samples: SampleList) -> dict[str, Tensor]:
        """For a CPU. The stock loss reads only the few anchors that the sampler chose, so the head runs only there."""
        x, pending = (x.maps, x.pending) if isinstance(x, DeferredMaps) else (x, {})
        objects, metas, ignored = as_one_class(samples)
        anchors = self.get_anchors([maps.shape[2:] for maps in x], metas, device=x[0].device)
        *levels, count = self.get_targets(*anchors, objects, metas, ignored)
        picked = []
        for level, (maps, *targets) in enumerate(zip(x, *levels, strict=True)):
            images, index = targets[1].nonzero(as_tuple=True)
            around = windows(maps, images, index // self.num_base_priors, pending.get(level))
            picked.append((around, index % self.num_base_priors, *(target[images, index] for target in targets)))
        around, prior, labels, weights, box_targets, box_weights = map(torch.cat, zip(*picked, strict=True))
        hidden = F.conv2d(around, self.rpn_conv.weight, self.rpn_conv.bias).relu()
        rows = torch.arange(len(prior), device=prior.device)
        logits = self.rpn_cls(hidden).float().reshape(len(prior), self.num_base_priors, -1)[rows, prior]
        deltas = self.rpn_reg(hidden).float().reshape(len(prior), self.num_base_priors, -1)[rows, prior]
        return {
            "loss_rpn_cls": self.loss_cls(logits, labels, weights, avg_factor=count),
            "loss_rpn_bbox": self.loss_bbox(deltas, box_targets, box_weights, avg_factor=count),
        }
