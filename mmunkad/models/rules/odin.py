"""ODIN (Liang et al., 2018): MSP at a high temperature, on an image nudged towards more confidence."""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules.base import ThresholdRule
from mmunkad.models.rules.msp import max_softmax


@MODELS.register_module()
class ODINRule(ThresholdRule):
    """`epsilon` is a share of the pixel range."""

    def __init__(self, temperature: float = 1000.0, epsilon: float = 0.0014, **rule: Any) -> None:
        super().__init__(**rule)
        self.temperature, self.epsilon = temperature, epsilon

    def perturbed_logits(
        self, image: Tensor, pixel_range: Tensor, classify: Callable[[Tensor], Tensor], num_known: int
    ) -> Tensor:
        """`classify` maps a normalised image to the logits of fixed RoIs; `pixel_range` is in that image's units."""
        with torch.enable_grad():
            image = image.detach().requires_grad_()
            confidence = max_softmax(classify(image) / self.temperature, num_known)
            (gradient,) = torch.autograd.grad(confidence.log().sum(), image)
        return classify(image.detach() + self.epsilon * pixel_range * gradient.sign())

    def confidence(self, rois: RoIOutputs) -> Tensor:
        assert rois.perturbed_logits is not None
        return max_softmax(rois.perturbed_logits / self.temperature, rois.num_known)
