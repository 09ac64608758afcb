"""The RPN's own layers on top of a frozen trunk."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class DilatedTower(nn.Module):
    """Residual dilated convolutions, so that each cell of a single-scale map sees the whole image.

    The result has `upsample` times as many cells a side.
    """

    def __init__(
        self, in_channels: int, out_channels: int, width: int, dilations: Sequence[int], upsample: int = 1
    ) -> None:
        super().__init__()
        self.upsample = upsample
        self.project = nn.Linear(in_channels, width)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(len(dilations) + 1))
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in dilations)
        self.expand = nn.Linear(width, out_channels * upsample**2)

    def forward(self, maps: Tensor) -> Tensor:
        x = self.project(maps.permute(0, 2, 3, 1))
        for norm, conv in zip(self.norms, self.convs, strict=False):
            x = x + conv(norm(x).relu().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        x = self.expand(self.norms[-1](x).relu()).unflatten(3, (self.upsample, self.upsample, -1))
        return x.transpose(2, 3).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
