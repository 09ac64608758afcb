"""The RoI head, which passes each proposal's objectness on to the rejection rules, and stores those rules."""

from collections.abc import Sequence
from typing import Any

from mmdet.models.roi_heads import StandardRoIHead
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from torch import Tensor, nn

from mmunkad.errors import UserError
from mmunkad.models.outputs import NetworkOutputs
from mmunkad.models.rules import RejectionRule
from mmunkad.ops.boxes import clipped
from mmunkad.ops.roi_align import as_mmcv_expects


@MODELS.register_module()
class OpenSetRoIHead(StandardRoIHead):
    """`rules` maps names to rule configs (None leaves one out); `test_cfg.rule` names the one in use."""

    looks_at_pixels = False  # if it does, it is given `DetailedMaps`

    def __init__(self, rules: dict[str, dict | None], **head: Any) -> None:
        super().__init__(**head)
        self.rules: Any = nn.ModuleDict({name: MODELS.build(rule) for name, rule in rules.items() if rule is not None})
        for name in self.rules:
            self.rule(name).prepare(self.bbox_head.num_known)
        self.rule()

    def rule(self, name: str | None = None) -> RejectionRule:
        name = name or self.test_cfg.rule or "none"  # --cfg-options reads `none` as None
        if name not in self.rules:
            raise UserError(f'this model has no rule "{name}"; its rules are {", ".join(self.rules)}')
        return self.rules[name]

    def operating_point(self) -> dict[str, float | None]:
        """The thresholds that decide which detections are kept: on known scores, and the rule's own."""
        return dict(zip(("score_thr", "rule_thr"), self.rule().operating_point(self.test_cfg), strict=True))

    def outputs(self, x: Sequence[Tensor], proposals: Tensor, objectness: Tensor, sizes: Tensor) -> NetworkOutputs:
        return NetworkOutputs(proposals, objectness, *self.classify_and_regress(x, proposals, sizes))

    def classify_and_regress(self, x: Sequence[Tensor], boxes: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the refined boxes, as in `NetworkOutputs`, for boxes (B, P, 4) in images of `sizes` (B, 2)."""
        head, result = self.bbox_head, self._bbox_forward(x, bbox2roi(list(boxes)))
        refined = head.bbox_coder.decode(boxes.flatten(0, 1), result["bbox_pred"]).view(*boxes.shape[:2], -1, 4)
        return result["cls_score"].view(*boxes.shape[:2], -1), clipped(
            refined[:, :, : head.num_known], sizes[:, None, None]
        )

    def _bbox_forward(self, x: Sequence[Tensor], rois: Tensor) -> dict[str, Tensor]:
        takes_any_layout = getattr(self.bbox_roi_extractor, "takes_any_layout", False)
        return super()._bbox_forward(x if takes_any_layout else as_mmcv_expects(x), rois)
