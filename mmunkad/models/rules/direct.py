"""Direct prediction: the paper's own rule (eq. 4 and 5)."""

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.errors import UserError
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules.base import RejectionRule


@MODELS.register_module()
class DirectRule(RejectionRule):
    """Unknown when the top class is unknown (`by_class`), or is background with objectness above τ_obj."""

    def __init__(self, by_class: bool = True, by_objectness: bool = True) -> None:
        super().__init__()
        self.by_class, self.by_objectness = by_class, by_objectness

    def verdict(self, rois: RoIOutputs) -> tuple[Tensor, Tensor]:
        if not rois.has_unknown_logit:
            raise UserError("direct prediction needs the unknown logit, and this model has none; choose another rule")
        unknown = torch.zeros_like(rois.objectness, dtype=torch.bool)
        if self.by_class:
            unknown = unknown | (rois.logits.argmax(1) == rois.num_known)
        if self.by_objectness:
            unknown = unknown | (rois.is_background & (rois.objectness > rois.tau_obj))
        return unknown, rois.objectness.sigmoid()
