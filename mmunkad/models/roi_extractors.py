"""RoI features: from a feature pyramid, and from a frozen trunk's single map. RoIs are (n, 5): image, then box."""

from collections.abc import Sequence

import torch
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from mmunkad.ops.roi_align import pool_small_maps, pool_table


def scaled(boxes: Tensor, factor: float) -> Tensor:
    """Boxes (..., 4) grown or shrunk about their centres."""
    margin = (boxes[..., 2:] - boxes[..., :2]) * (factor - 1) / 2
    return boxes + torch.cat([-margin, margin], -1)


def as_mmcv_expects(feats: Sequence[Tensor]) -> list[Tensor]:
    """In fp32 and channels-first. Compiled MMCV reads any other layout wrongly, with no error."""
    return [maps.float().contiguous() for maps in feats]


@MODELS.register_module()
class PyramidRoIExtractor(SingleRoIExtractor):
    """The stock extractor's result. On a CPU, all levels are pooled in one sparse product."""

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None) -> Tensor:
        layer = self.roi_layers[0]
        rows, columns = layer.output_size
        usual = layer.aligned and layer.pool_mode == "avg" and layer.sampling_ratio == 0 and rows == columns
        if roi_scale_factor is not None or not usual or not len(rois) or rois.is_cuda:
            return super().forward(as_mmcv_expects(feats), rois, roi_scale_factor)
        levels = self.map_roi_levels(rois, len(feats))
        shapes = torch.tensor([maps.shape[2:] for maps in feats], device=rois.device)
        areas = shapes.prod(1)
        origins = ((areas.cumsum(0) - areas) * len(feats[0]))[levels] + rois[:, 0].long() * areas[levels]
        table = torch.cat([maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in feats])
        boxes = rois[:, 1:] / rois.new_tensor(self.featmap_strides)[levels, None]
        return pool_table(table, boxes, origins, shapes[levels], rows).permute(0, 3, 1, 2)


@MODELS.register_module()
class TrunkRoIExtractor(nn.Module):
    """One vector a RoI: a `bins` x `bins` grid of projected features over the box and its surroundings, for where the
    object is, then the mean of the trunk's last `mean_channels` channels over the box's `core`, for what it is.
    """

    num_inputs = 1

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

    def looks(self, feats: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """The direction of the mean feature (R, C) of one image's boxes (R, 4). No learnt weight has a part in it."""
        maps = feats[0].permute(0, 2, 3, 1)[..., -self.mean_channels :]
        means = pool_small_maps(maps, scaled(boxes[None] / self.stride, self.core), 1)
        return nn.functional.normalize(means[0, :, 0, 0].float(), dim=1)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        maps = feats[0].permute(0, 2, 3, 1)
        counts = rois[:, 0].long().bincount(minlength=len(maps))
        boxes = pad_sequence(list((rois[:, 1:] / self.stride).split(counts.tolist())), batch_first=True)
        grid = pool_small_maps(self.project(maps), scaled(boxes, self.context), self.bins)
        mean = pool_small_maps(maps[..., -self.mean_channels :], scaled(boxes, self.core), 1)
        real = torch.arange(boxes.shape[1], device=rois.device) < counts[:, None]
        return torch.cat([grid.flatten(2), mean.flatten(2)], 2)[real]
