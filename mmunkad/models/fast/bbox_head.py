"""The box head on channels-last RoI features, which then need no copy into another layout."""

from typing import Any

from mmdet.registry import MODELS
from torch import Tensor, nn

from mmunkad.models.bbox_head import UnknownAwareBBoxHead
from mmunkad.models.fast.weight_cache import WeightCache
from mmunkad.models.fast_switch import FastPath


class ChannelsLastLinear(FastPath, nn.Linear):
    """The stock layer's weights, which are for flattened (C, H, W) features, applied to flattened (H, W, C) ones."""

    def __init__(self, channels: int, cells: int, outputs: int) -> None:
        super().__init__(channels * cells, outputs)
        self.cells, self.reordered = cells, WeightCache()

    def forward(self, x: Tensor) -> Tensor:
        if not self.fast:
            return super().forward(x)
        if self.training:  # the weights change at every step, and reordering the features costs less
            return super().forward(x.unflatten(1, (self.cells, -1)).mT.flatten(1))

        def reorder() -> Tensor:
            return self.weight.to(x.dtype).unflatten(1, (-1, self.cells)).mT.flatten(1)

        return nn.functional.linear(x, self.reordered("weight", [self.weight], x.dtype, reorder), self.bias)


@MODELS.register_module()
class FastBBoxHead(FastPath, UnknownAwareBBoxHead):
    def __init__(self, **head: Any) -> None:
        super().__init__(**head)
        self._has_cells = self.roi_feat_area > 1 and not self.with_avg_pool
        if self._has_cells:
            self.shared_fcs[0] = ChannelsLastLinear(self.in_channels, self.roi_feat_area, self.fc_out_channels)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return super().forward(x.permute(0, 2, 3, 1) if self.fast and self._has_cells else x)
