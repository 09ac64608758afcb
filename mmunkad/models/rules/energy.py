"""The energy score (Liu et al., 2020)."""

from typing import Any

from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules.base import ThresholdRule


@MODELS.register_module()
class EnergyRule(ThresholdRule):
    """The confidence is the negative energy of the known classes' logits."""

    def __init__(self, temperature: float = 1.0, **rule: Any) -> None:
        super().__init__(**rule)
        self.temperature = temperature

    def confidence(self, rois: RoIOutputs) -> Tensor:
        return self.temperature * (rois.logits[:, : rois.num_known] / self.temperature).logsumexp(1)

    def unknown_score(self, confidence: Tensor) -> Tensor:
        return (self.threshold - confidence).sigmoid()
