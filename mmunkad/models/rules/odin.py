"""ODIN (Liang et al., 2018): MSP at a high temperature, on an image nudged towards more confidence."""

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

    def nudge(self, image: Tensor, logits: Tensor, num_known: int) -> Tensor:
        """The step for each pixel, as a share of the pixel range. `logits` must be differentiable in `image`."""
        with torch.enable_grad():
            total = max_softmax(logits / self.temperature, num_known).log().sum()
        return self.epsilon * torch.autograd.grad(total, image)[0].sign()

    def confidence(self, rois: RoIOutputs) -> Tensor:
        assert rois.perturbed_logits is not None
        return max_softmax(rois.perturbed_logits / self.temperature, rois.num_known)
