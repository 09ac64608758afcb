"""One look at one image, from its bytes to its detections, as a module that can be traced."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.roi_heads.roi_extractors import SingleRoIExtractor
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from mmunkad.checkpoints.loading import LoadedModel
from mmunkad.datasets.transforms import detail_size, size_in_patches
from mmunkad.errors import UserError
from mmunkad.export.operators import Resize
from mmunkad.models.inputs import Detail, DetailedInputs, Inputs
from mmunkad.models.plus.zoom import ZoomRule, zoomed_count, zoomed_model
from mmunkad.ops.traceable import Number, larger, smaller, vector
from mmunkad.structures.view import View


class PoolByLevel(nn.Module):
    """`SingleRoIExtractor`, which would leave out of the graph each level that the traced image has no box on."""

    takes_any_layout = True

    def __init__(self, stock: Any) -> None:
        super().__init__()
        self.stock, self.num_inputs = stock, stock.num_inputs

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        levels = self.stock.map_roi_levels(rois, len(feats))
        rows = [(levels == level).nonzero()[:, 0] for level in range(len(feats))]
        pooled = [
            roi_align(maps, rois[own], op.output_size, op.spatial_scale, op.sampling_ratio, op.aligned)
            for maps, own, op in zip(feats, rows, self.stock.roi_layers, strict=True)
        ]
        return torch.cat(pooled)[(-torch.cat(rows)).argsort(descending=True, stable=True)]


def resize_settings(loaded: LoadedModel) -> Mapping[str, Any]:
    """The one step of the test pipeline that changes the image."""
    steps = loaded.cfg.test_dataloader.dataset.pipeline[1:-1]
    plain = {"Resize": {"scale", "keep_ratio", "backend"}, "ResizeToPatches": {"patches", "patch_size", "detail"}}
    for index, step in enumerate(steps):
        if index or step["type"] not in plain or not plain[step["type"]].issuperset(step.keys() - {"type"}):
            raise UserError(
                f"{loaded.path}: the step {step['type']} of its test pipeline cannot be exported; an export takes "
                "one plain Resize or ResizeToPatches"
            )
    if not steps:
        raise UserError(f"{loaded.path}: its test pipeline does not resize, so it cannot be exported")
    return steps[0]


def _resized(image: Tensor, size: Sequence[Number], antialias: bool) -> Tensor:
    """(1, 3, h, w), from (H, W, 3)."""
    shape = torch.stack([torch.zeros((), dtype=torch.long) + side for side in (1, size[1], size[0], 3)])
    return Resize.apply(image[None], shape, antialias).permute(0, 3, 1, 2)


class Look(nn.Module):
    """Takes an RGB image (H, W, 3) and a zoom. Gives boxes, scores, labels, kept, and the zoom for another look.

    It changes `loaded.model`, which must be in fp32 on the CPU.
    """

    def __init__(self, loaded: LoadedModel) -> None:
        super().__init__()
        self.model, self.resize, self.zoom_rule = loaded.model, resize_settings(loaded), ZoomRule.of(loaded.cfg)
        head = self.model.roi_head
        if isinstance(head.bbox_roi_extractor, SingleRoIExtractor):
            self.model.set_fast(False)
            head.bbox_roi_extractor = PoolByLevel(head.bbox_roi_extractor)

    def _size(self, width: Tensor, height: Tensor, zoom: Number) -> tuple[Number, Number]:
        """The width and height that the pipeline gives."""
        step = self.resize
        if step["type"] == "ResizeToPatches":
            return size_in_patches(width, height, zoomed_count(step["patches"], zoom), step.get("patch_size", 14))
        if not step.get("keep_ratio"):
            return step["scale"]
        scale = smaller(max(step["scale"]) / larger(width, height), min(step["scale"]) / smaller(width, height))
        return larger((width * scale + 0.5).long(), 1), larger((height * scale + 0.5).long(), 1)

    def _prepare(self, image: Tensor, zoom: Number) -> tuple[Inputs, Tensor, View]:
        """What the test pipeline and the data preprocessor do."""
        preprocessor, step = self.model.data_preprocessor, self.resize
        height, width = (torch.zeros((), dtype=torch.double) + side for side in image.shape[:2])
        size = [torch.zeros((), dtype=torch.long) + side for side in self._size(width, height, zoom)]
        pixels = _resized(image, size, step["type"] == "ResizeToPatches" or step.get("backend") == "pillow")
        inputs = (
            (pixels if preprocessor._channel_conversion else pixels.flip(1)) - preprocessor.mean
        ) / preprocessor.std
        divisor = preprocessor.pad_size_divisor
        extent: Any = tuple((side + divisor - 1) // divisor * divisor for side in size)
        if divisor > 1:
            inputs = F.pad(inputs, (0, extent[0] - size[0], 0, extent[1] - size[1]), value=preprocessor.pad_value)
        scale: Any = vector([size[0] / width, size[1] / height], inputs)
        view, sizes = View(scale, (size[0], size[1]), extent), torch.stack(size)[None]
        if not self.model.roi_head.looks_at_pixels:
            return inputs, sizes, view
        if step.get("detail", 1) > 1:
            pixels = _resized(image, detail_size(width, height, step["detail"] * size[0]), True)
        return DetailedInputs(inputs, [Detail(pixels[0].flip(0), extent)]), sizes, view

    def forward(self, image: Tensor, zoom: Tensor) -> tuple[Tensor, ...]:
        model = zoomed_model(self.model, zoom.double()) if self.zoom_rule else self.model
        inputs, sizes, view = self._prepare(image, zoom.double())
        (found,) = model.postprocess(model.network(inputs, sizes), [view])
        rule, (height, width) = self.zoom_rule, image.shape[:2]
        closer = rule(width, height, found.bboxes, found.scores, found.kept) if rule else zoom * 1
        return found.bboxes, found.scores, found.labels, found.kept, closer
