"""RoIAlign over a feature pyramid as one sparse product. RoIs are (n, 5): image, then box."""

from collections.abc import Sequence

import torch
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.models.fast_switch import FastPath
from mmunkad.ops.roi_align import as_mmcv_expects, pool_table


@MODELS.register_module()
class PyramidRoIExtractor(FastPath, SingleRoIExtractor):
    """The stock extractor's result, with all levels pooled in one sparse product."""

    takes_any_layout = True

    def forward(self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None) -> Tensor:
        layer = self.roi_layers[0]
        rows, columns = layer.output_size
        usual = layer.aligned and layer.pool_mode == "avg" and layer.sampling_ratio == 0 and rows == columns
        if roi_scale_factor is not None or not (self.fast and usual) or not len(rois):
            return super().forward(as_mmcv_expects(feats), rois, roi_scale_factor)
        levels = self.map_roi_levels(rois, len(feats))
        shapes = torch.tensor([maps.shape[2:] for maps in feats], device=rois.device)
        areas = shapes.prod(1)
        origins = ((areas.cumsum(0) - areas) * len(feats[0]))[levels] + rois[:, 0].long() * areas[levels]
        table = torch.cat([maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in feats])
        boxes = rois[:, 1:] / rois.new_tensor(self.featmap_strides)[levels, None]
        return pool_table(table, boxes, origins, shapes[levels], rows).permute(0, 3, 1, 2)
