"""The RoI head, which keeps each proposal's objectness for the rejection rules."""

from collections.abc import Sequence
from typing import Any

from mmdet.models.roi_heads import StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmunkad.errors import UserError
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import RejectionRule


@MODELS.register_module()
class OpenSetRoIHead(StandardRoIHead):
    """`rules` maps names to rule configs (None leaves one out); `test_cfg.rule` names the one in use."""

    def __init__(self, rules: dict[str, dict | None], **head: Any) -> None:
        super().__init__(**head)
        self.rules: Any = nn.ModuleDict({name: MODELS.build(rule) for name, rule in rules.items() if rule is not None})
        self.rule()

    def rule(self, name: str | None = None) -> RejectionRule:
        name = name or self.test_cfg.rule or "none"  # --cfg-options reads `none` as None
        if name not in self.rules:
            raise UserError(f'this model has no rule "{name}"; its rules are {", ".join(self.rules)}')
        return self.rules[name]

    def classify(self, x: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """The logits of one image's boxes (R, 4)."""
        return self._bbox_forward(x, bbox2roi([boxes]))["cls_score"]

    def outputs(self, x: Sequence[Tensor], proposals: InstanceData, tau_obj: float, meta: dict) -> RoIOutputs:
        """Run the head on one image's proposals. The result is in the pixels of the original image."""
        head, priors = self.bbox_head, proposals.bboxes
        regressions = 1 if head.reg_class_agnostic else head.num_classes
        logits, boxes = priors.new_zeros(0, head.num_classes + 1), priors.new_zeros(0, regressions, 4)
        if len(priors):
            result = self._bbox_forward(x, bbox2roi([priors]))
            logits = result["cls_score"]
            boxes = head.bbox_coder.decode(priors, result["bbox_pred"], max_shape=meta["img_shape"]).unflatten(1, (-1, 4))
        scale = priors.new_tensor(meta["scale_factor"]).repeat(2)
        return RoIOutputs(
            head.num_known, tau_obj, priors / scale, proposals.logits, logits, boxes[:, : head.num_known] / scale
        )
