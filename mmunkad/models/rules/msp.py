"""Maximum softmax probability (Hendrycks and Gimpel, 2017)."""

from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules.base import ThresholdRule


def max_softmax(logits: Tensor, num_known: int) -> Tensor:
    """The top probability among the known classes and background, of a softmax over all logits."""
    probabilities = logits.softmax(1)
    return probabilities[:, :num_known].amax(1).maximum(probabilities[:, -1])


@MODELS.register_module()
class MSPRule(ThresholdRule):
    def confidence(self, rois: RoIOutputs) -> Tensor:
        return max_softmax(rois.logits, rois.num_known)
