"""MMDetection's ResNet with ImageNet weights from timm, and its frozen BatchNorm folded into the convolutions."""

from typing import Any

import torch
from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmunkad.models.pretrained import pretrained_model


@MODELS.register_module()
class FoldedResNet(ResNet):
    """The same parameters and values as `ResNet`, so stock checkpoints load. `weights` names a timm model."""

    def __init__(self, weights: str | None = None, **resnet: Any) -> None:
        super().__init__(**resnet)
        self.weights = weights
        self._folded: dict[nn.Module, tuple[tuple, Tensor, Tensor]] = {}
        plain = not (self.deep_stem or self.avg_down or self.with_cp or self.dcn or self.plugins or self.conv_cfg)
        self._foldable = plain and self.norm_eval and self.norm_cfg["type"] == "BN"

    def init_weights(self) -> None:
        if self.weights is None:
            super().init_weights()
        else:
            self.load_state_dict(pretrained_model(self.weights, num_classes=0).state_dict())

    def _fold(self, conv: Any, norm: Any, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        sources = conv.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var
        constant = not any(tensor.requires_grad for tensor in sources) or not self.training
        version = (dtype, *((tensor.data_ptr(), tensor._version) for tensor in sources))
        if constant and conv in self._folded and self._folded[conv][0] == version:
            return self._folded[conv][1:]
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight = (conv.weight * scale[:, None, None, None]).to(dtype)
        bias = (norm.bias - norm.running_mean * scale).to(dtype)
        if constant and not (weight.requires_grad or bias.requires_grad):
            self._folded[conv] = version, weight, bias
        else:
            self._folded.pop(conv, None)
        return weight, bias

    def _conv(self, x: Tensor, conv: Any, norm: Any) -> Tensor:
        return F.conv2d(x, *self._fold(conv, norm, x.dtype), conv.stride, conv.padding, conv.dilation)

    def _block(self, block: Any, x: Tensor) -> Tensor:
        y = self._conv(self._conv(x, block.conv1, block.norm1).relu_(), block.conv2, block.norm2)
        if hasattr(block, "conv3"):
            y = self._conv(y.relu_(), block.conv3, block.norm3)
        return y.add_(x if block.downsample is None else self._conv(x, *block.downsample)).relu_()

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        if not self._foldable:
            return super().forward(x)
        x = self.maxpool(self._conv(x, self.conv1, self.norm1)).relu_()
        maps = []
        for name in self.res_layers:
            for block in getattr(self, name):
                x = self._block(block, x)
            maps.append(x)
        return tuple(maps[index] for index in self.out_indices)
