"""The RPN with its loss computed only where the sampler looks, and with Winograd's convolution."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.models.fast.fpn import DeferredMaps
from mmunkad.models.fast_switch import FastPath
from mmunkad.models.rpn_head import UnknownAwareRPNHead, as_one_class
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

    def loss(self, x: Sequence[Tensor], batch_data_samples: SampleList) -> dict[str, Any]:
        """The stock loss reads only the few anchors that the sampler chose, so the head runs only there."""
        if not self._applies or self.reg_decoded_bbox:
            return super().loss(x, batch_data_samples)
        x, pending = (x.maps, x.pending) if isinstance(x, DeferredMaps) else (x, {})
        objects, metas, ignored = as_one_class(batch_data_samples)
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
