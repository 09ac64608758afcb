"""RoI features from a frozen trunk's single map. RoIs are (n, 5): image, then box."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torchvision.ops import roi_align

from mmunkad.models.fast_switch import FastPath
from mmunkad.ops.roi_align import pool_small_maps
from mmunkad.ops.traceable import padded, unpadded


def scaled(boxes: Tensor, factor: float) -> Tensor:
    """Boxes (..., 4) grown or shrunk about their centres."""
    margin = (boxes[..., 2:] - boxes[..., :2]) * (factor - 1) / 2
    return boxes + torch.cat([-margin, margin], -1)


def pool(maps: Tensor, boxes: Tensor, bins: int, fast: bool) -> Tensor:
    """RoIAlign from maps (B, H, W, C) and boxes (B, R, 4), in cells, to (B, R, bins, bins, C)."""
    if fast:
        return pool_small_maps(maps, boxes, bins)
    pooled = roi_align(maps.permute(0, 3, 1, 2), list(boxes), bins, aligned=True)
    return pooled.permute(0, 2, 3, 1).unflatten(0, boxes.shape[:2])


@MODELS.register_module()
class TrunkRoIExtractor(FastPath, nn.Module):
    """One vector a RoI: a `bins` x `bins` grid of projected features over the box and its surroundings, for where the
    object is, then the mean of the trunk's last `mean_channels` channels over the box's `core`, for what it is.
    """

    num_inputs = 1
    takes_any_layout = True

    def __init__(
        self,
        in_channels: int,
        width: int,
        mean_channels: int,
        stride: int,
        bins: int,
        context: float,
        core: float,
    ) -> None:
        super().__init__()
        self.project = nn.Linear(in_channels, width)
        self.mean_channels, self.stride, self.bins, self.context, self.core = mean_channels, stride, bins, context, core

    def embeddings(self, feats: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """The mean trunk feature of each box (B, R, 4), as unit vectors (B, R, C). No learnt weight is used."""
        maps = feats[0].permute(0, 2, 3, 1)[..., -self.mean_channels :]
        means = pool(maps, scaled(boxes / self.stride, self.core), 1, self.fast)
        return nn.functional.normalize(means[:, :, 0, 0].float(), dim=2)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        maps = feats[0].permute(0, 2, 3, 1)
        lists = [rois[:, 1:] / self.stride]
        if len(maps) > 1:
            lists = list(lists[0].split(rois[:, 0].long().bincount(minlength=len(maps)).tolist()))
        boxes = padded(lists)
        grid = pool(self.project(maps), scaled(boxes, self.context), self.bins, self.fast)
        mean = pool(maps[..., -self.mean_channels :], scaled(boxes, self.core), 1, self.fast)
        return unpadded(torch.cat([grid.flatten(2), mean.flatten(2)], 2), lists)
