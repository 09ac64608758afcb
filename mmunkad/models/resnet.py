"""MMDetection's ResNet with ImageNet weights from timm, and its frozen BatchNorm folded into the convolutions."""

from typing import Any

from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.derived import Derived
from mmunkad.models.pretrained import pretrained_model
from mmunkad.ops.winograd import convolve


@MODELS.register_module()
class FoldedResNet(ResNet):
    """The same parameters and values as `ResNet`, so stock checkpoints load. `weights` names a timm model."""

    def __init__(self, weights: str | None = None, **resnet: Any) -> None:
        super().__init__(**resnet)
        self.weights = weights
        self._folded = Derived()
        plain = not (self.deep_stem or self.avg_down or self.with_cp or self.dcn or self.plugins or self.conv_cfg)
        self._foldable = plain and self.norm_eval and self.norm_cfg["type"] == "BN"

    def init_weights(self) -> None:
        if self.weights is None:
            super().init_weights()
        else:
            self.load_state_dict(pretrained_model(self.weights, num_classes=0).state_dict())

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
        if not self._foldable:
            return super().forward(x)
        x = self.maxpool(self._conv(x, self.conv1, self.norm1)).relu_()
        maps = []
        for name in self.res_layers:
            for block in getattr(self, name):
                x = self._block(block, x)
            maps.append(x)
        return tuple(maps[index] for index in self.out_indices)
