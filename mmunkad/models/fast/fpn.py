"""An FPN that can skip its output convolutions, so that the RPN loss runs them only at sampled anchors."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.necks import FPN
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.models.fast_switch import FastPath
from mmunkad.ops.winograd import convolve


class DeferredMaps(Sequence[Tensor]):
    """An FPN's outputs. Level i is `pending[i](maps[i])`, or `maps[i]` itself, computed when it is first read."""

    def __init__(self, maps: list[Tensor], pending: dict[int, nn.Conv2d]) -> None:
        self.maps, self.pending, self._with_gradients = maps, pending, torch.is_grad_enabled()

    def __len__(self) -> int:
        return len(self.maps)

    def __getitem__(self, index: Any) -> Any:
        level = range(len(self))[index]
        if isinstance(level, range):
            return tuple(self[each] for each in level)
        if level in self.pending:
            with torch.set_grad_enabled(self._with_gradients):
                self.maps[level] = _output(self.maps[level], self.pending.pop(level))
        return self.maps[level]


def _output(maps: Tensor, conv: Any) -> Tensor:
    return convolve(maps, conv, (conv.weight.to(maps.dtype), conv.bias.to(maps.dtype)))


@MODELS.register_module()
class DeferringFPN(FastPath, FPN):
    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        extras = any(conv.with_norm or conv.with_activation for conv in self.fpn_convs) or self.add_extra_convs
        usual = not extras and "scale_factor" not in self.upsample_cfg and type(self.fpn_convs[0].conv) is nn.Conv2d
        if not (self.fast and usual):
            return super().forward(inputs)
        maps = [conv(x) for conv, x in zip(self.lateral_convs, inputs[self.start_level :], strict=False)]
        for level in reversed(range(len(maps) - 1)):
            maps[level] += F.interpolate(maps[level + 1], maps[level].shape[2:], **self.upsample_cfg)
        *lower, top = (conv.conv for conv in self.fpn_convs)
        maps[-1] = _output(maps[-1], top)  # the levels above are made from it
        while len(maps) < self.num_outs:
            maps.append(F.max_pool2d(maps[-1], 1, stride=2))
        return DeferredMaps(maps, dict(enumerate(lower)))
