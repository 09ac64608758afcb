"""The ResNet with its frozen BatchNorm folded into the convolutions."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmunkad.models.backbone import PretrainedResNet
from mmunkad.models.fast.weight_cache import WeightCache
from mmunkad.models.fast_switch import FastPath
from mmunkad.ops.conv_relu import conv_relu
from mmunkad.ops.winograd import convolve

Folded = dict[nn.Module, tuple[Tensor, Tensor]]  # each convolution's weight and bias


def _statistics(norm: Any) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    return norm.weight, norm.bias, norm.running_mean, norm.running_var


def fold(pairs: Sequence[tuple[Any, Any]], dtype: torch.dtype) -> Folded:
    """Many pairs of a convolution and a BatchNorm at once, since on a GPU each small operation takes its time."""
    convs, norms = zip(*pairs, strict=True)
    weight, bias, mean, variance = map(torch.cat, zip(*map(_statistics, norms), strict=True))
    scale, sizes = weight * (variance + norms[0].eps).rsqrt(), [conv.out_channels for conv in convs]
    parts = zip(convs, scale.view(-1, 1, 1, 1).split(sizes), (bias - mean * scale).to(dtype).split(sizes), strict=True)
    return {conv: ((conv.weight * factor).to(dtype), shift) for conv, factor, shift in parts}


@MODELS.register_module()
class FoldedResNet(FastPath, PretrainedResNet):
    def __init__(self, **resnet: Any) -> None:
        super().__init__(**resnet)
        self._folded = WeightCache()
        plain = not (self.deep_stem or self.avg_down or self.with_cp or self.dcn or self.plugins or self.conv_cfg)
        self._foldable = plain and self.norm_eval and self.norm_cfg["type"] == "BN"

    def _fold(self, name: str, dtype: torch.dtype) -> Folded:
        """For the stem or a stage."""
        pairs = self._pairs[name]
        sources = [tensor for conv, norm in pairs for tensor in (conv.weight, *_statistics(norm))]
        return self._folded(name, sources, dtype, lambda: fold(pairs, dtype))

    @cached_property
    def _pairs(self) -> dict[str, list[tuple[nn.Module, nn.Module]]]:
        """Each convolution with its BatchNorm."""
        pairs = {"stem": [(self.conv1, self.norm1)]}
        for name in self.res_layers:
            stage = list(getattr(self, name).modules())
            convs, norms = ([own for own in stage if isinstance(own, kind)] for kind in (nn.Conv2d, _BatchNorm))
            pairs[name] = list(zip(convs, norms, strict=True))
        return pairs

    def _block(self, block: Any, x: Tensor, folded: Folded) -> Tensor:
        *inner, last = [getattr(block, name) for name in ("conv1", "conv2", "conv3") if hasattr(block, name)]
        shortcut = x if block.downsample is None else convolve(x, block.downsample[0], folded[block.downsample[0]])
        for conv in inner:
            x = conv_relu(x, conv, folded[conv])
        return conv_relu(x, last, folded[last], shortcut)

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = x.contiguous(memory_format=torch.channels_last) if self.fast else x
        if not (self.fast and self._foldable):
            return super().forward(x)
        x = self.maxpool(convolve(x, self.conv1, self._fold("stem", x.dtype)[self.conv1])).relu_()
        maps = []
        for name in self.res_layers:
            folded = self._fold(name, x.dtype)
            for block in getattr(self, name):
                x = self._block(block, x, folded)
            maps.append(x)
        return tuple(maps[index] for index in self.out_indices)
