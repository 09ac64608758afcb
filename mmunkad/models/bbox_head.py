"""The box head, with a logit for unknown objects."""

from typing import Any

from mmdet.models.roi_heads.bbox_heads import Shared2FCBBoxHead
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class UnknownAwareBBoxHead(Shared2FCBBoxHead):
    """`num_classes` counts the K known classes. With `unknown_logit`, unknown is class K, just before background.

    Pseudo-labels have the label K, so the stock loss teaches it like any other class.
    """

    def __init__(self, num_classes: int, unknown_logit: bool = True, **head: Any) -> None:
        super().__init__(num_classes=num_classes + unknown_logit, **head)
        self.num_known, self.unknown_logit = num_classes, unknown_logit

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = super().forward(x)
        return logits.float(), deltas.float()
