"""The box head, with a logit for unknown objects."""

from typing import Any

from mmdet.models.roi_heads.bbox_heads import Shared2FCBBoxHead
from mmdet.registry import MODELS
from torch import Tensor, nn

from mmunkad.models.derived import Derived


class ChannelsLastLinear(nn.Linear):
    """The stock layer's weights, which are for flattened (C, H, W) features, applied to flattened (H, W, C) ones."""

    def __init__(self, channels: int, cells: int, outputs: int) -> None:
        super().__init__(channels * cells, outputs)
        self.cells, self._reordered = cells, Derived()

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # the weights change at every step, and reordering the features costs less
            self._reordered = Derived()
            return super().forward(x.unflatten(1, (self.cells, -1)).mT.flatten(1))

        def reorder() -> Tensor:
            return self.weight.to(x.dtype).unflatten(1, (-1, self.cells)).mT.flatten(1)

        return nn.functional.linear(x, self._reordered("weight", [self.weight], x.dtype, reorder), self.bias)


@MODELS.register_module()
class UnknownAwareBBoxHead(Shared2FCBBoxHead):
    """`num_classes` counts the known classes. With `unknown_logit`, unknown is one more class before background."""

    def __init__(self, num_classes: int, unknown_logit: bool = True, **head: Any) -> None:
        super().__init__(num_classes=num_classes + unknown_logit, **head)
        self.num_known, self.unknown_logit = num_classes, unknown_logit
        self._channels_last = self.roi_feat_area > 1 and not self.with_avg_pool
        if self._channels_last:
            self.shared_fcs[0] = ChannelsLastLinear(self.in_channels, self.roi_feat_area, self.fc_out_channels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits, deltas = super().forward(x.permute(0, 2, 3, 1) if self._channels_last else x)
        return logits.float(), deltas.float()
