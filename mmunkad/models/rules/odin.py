"""ODIN (Liang et al., 2018): MSP at a high temperature, on an image nudged towards more confidence."""

from typing import Any, cast

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.inputs import Inputs, trunk_inputs, with_trunk_inputs
from mmunkad.models.outputs import NetworkOutputs, RoIOutputs
from mmunkad.models.rules.base import ThresholdRule
from mmunkad.models.rules.msp import max_softmax


@MODELS.register_module()
class ODINRule(ThresholdRule):
    """`epsilon` is a share of the pixel range."""

    perturbs_image = True

    def __init__(self, temperature: float = 1000.0, epsilon: float = 0.0014, **rule: Any) -> None:
        super().__init__(**rule)
        self.temperature, self.epsilon = temperature, epsilon

    def run_network(self, model: Any, inputs: Inputs, sizes: Tensor) -> NetworkOutputs:
        """Forwards, backwards to the pixels, and forwards again with the same proposals."""

        def logits_on(x: Any) -> Tensor:
            with model.autocast():
                return model.roi_head.classify_and_regress(x, outputs.proposals, sizes)[0]

        with torch.enable_grad():
            images = cast(Tensor, trunk_inputs(inputs)).detach().requires_grad_()
            x = model.extract_feat(with_trunk_inputs(inputs, images))
            with torch.no_grad():
                outputs = model.heads(x, sizes)
            logits = logits_on(x)[outputs.objectness.isfinite()]
        step = self.nudge(images, logits, model.num_known) * 255 / model.data_preprocessor.std
        with torch.no_grad():
            return outputs._replace(perturbed_logits=logits_on(model.extract_feat(images + step)))

    def nudge(self, image: Tensor, logits: Tensor, num_known: int) -> Tensor:
        """The step for each pixel, as a share of the pixel range. `logits` must be differentiable in `image`."""
        with torch.enable_grad():
            total = max_softmax(logits / self.temperature, num_known).log().sum()
        return self.epsilon * torch.autograd.grad(total, image)[0].sign()

    def confidence(self, rois: RoIOutputs) -> Tensor:
        assert rois.perturbed_logits is not None
        return max_softmax(rois.perturbed_logits / self.temperature, rois.num_known)
