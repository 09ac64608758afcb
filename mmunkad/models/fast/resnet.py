"""The ResNet with its frozen BatchNorm folded into the convolutions."""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.backbone import PretrainedResNet
from mmunkad.models.fast.weight_cache import WeightCache
from mmunkad.models.fast_switch import FastPath
from mmunkad.ops.winograd import convolve


@MODELS.register_module()
class FoldedResNet(FastPath, PretrainedResNet):
    def __init__(self, **resnet: Any) -> None:
        super().__init__(**resnet)
        self._folded = WeightCache()
        plain = not (self.deep_stem or self.avg_down or self.with_cp or self.dcn or self.plugins or self.conv_cfg)
        self._foldable = plain and self.norm_eval and self.norm_cfg["type"] == "BN"

    def _conv(self, x: Tensor, conv: Any, norm: Any) -> Tensor:
        def fold() -> tuple[Tensor, Tensor]:
            scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
            weight, bias = conv.weight * scale[:, None, None, None], norm.bias - norm.running_mean * scale
            return weight.to(x.dtype), bias.to(x.dtype)

        sources = conv.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var
        return convolve(x, conv, self._folded(conv, sources, x.dtype, fold))

    def _block(self, block: Any, x: Tensor) -> Tensor:
        y = self._conv(self._conv(x, block.conv1, block.norm1).relu_(), block.conv2, block.norm2)
        if hasattr(block, "conv3"):
            y = self._conv(y.relu_(), block.conv3, block.norm3)
        return y.add_(x if block.downsample is None else self._conv(x, *block.downsample)).relu_()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = x.contiguous(memory_format=torch.channels_last) if self.fast else x
        if not (self.fast and self._foldable):
            return super().forward(x)
        x = self.maxpool(self._conv(x, self.conv1, self.norm1)).relu_()
        maps = []
        for name in self.res_layers:
            for block in getattr(self, name):
                x = self._block(block, x)
            maps.append(x)
        return tuple(maps[index] for index in self.out_indices)
