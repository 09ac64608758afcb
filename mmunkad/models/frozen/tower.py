"""The RPN's own layers on top of a frozen trunk."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn


class Projection(nn.Linear):
    """From the trunk's channels (..., C) to fewer. Two settings keep it from overfitting to the known classes.

    Args:
        gain: scales the output, so that the layer learns that much more slowly than those after it.
        dropout: the share of the trunk's channels that each training image hides.
    """

    def __init__(self, in_channels: int, width: int, gain: float = 1.0, dropout: float = 0.0) -> None:
        super().__init__(in_channels, width)
        self.gain, self.dropout = gain, dropout
        self.weight.data *= gain**-0.5

    def forward(self, maps: Tensor) -> Tensor:
        """`maps` are (B, H, W, C). Gain and dropout act on the weights, which are far smaller than the maps."""
        weight, bias = self.weight * self.gain, self.bias * self.gain
        if not (self.training and self.dropout):
            return nn.functional.linear(maps, weight, bias)
        shown = nn.functional.dropout(weight.new_ones(len(maps), self.in_features, 1), self.dropout)
        return torch.baddbmm(bias, maps.flatten(1, 2), weight.T * shown).unflatten(1, maps.shape[1:3])


@MODELS.register_module()
class DilatedTower(nn.Module):
    """Residual dilated convolutions, which let each cell of a single-scale map see far.

    `gain` and `dropout` are `Projection`'s. With `out_channels`, a last linear layer leads from `width` to that many.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int | None,
        width: int,
        dilations: Sequence[int],
        gain: float = 1.0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.project = Projection(in_channels, width, gain, dropout)
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(len(dilations) + 1))
        self.convs = nn.ModuleList(nn.Conv2d(width, width, 3, padding=d, dilation=d) for d in dilations)
        self.expand = nn.Linear(width, out_channels) if out_channels else nn.Identity()

    def forward(self, maps: Tensor) -> Tensor:
        x = self.project(maps.permute(0, 2, 3, 1))
        for norm, conv in zip(self.norms, self.convs, strict=False):
            x = x + conv(norm(x).relu().permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self.expand(self.norms[-1](x).relu()).permute(0, 3, 1, 2)
