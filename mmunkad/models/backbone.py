"""The paper's trunk: MMDetection's ResNet, with ImageNet weights from timm."""

from typing import Any

from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS

from mmunkad.models.pretrained import pretrained_model


@MODELS.register_module()
class PretrainedResNet(ResNet):
    """`weights` names a timm model."""

    def __init__(self, weights: str | None = None, **resnet: Any) -> None:
        super().__init__(**resnet)
        self.weights = weights

    def init_weights(self) -> None:
        if self.weights is None:
            super().init_weights()
        else:
            self.load_state_dict(pretrained_model(self.weights, num_classes=0).state_dict())
