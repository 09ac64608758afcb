"""The ends of the data pipeline: reading an image or its cached features, and packing the result."""

from collections.abc import Sequence
from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.transforms import BaseTransform, Compose
from mmdet.datasets.transforms import PackDetInputs, Resize
from mmdet.registry import TRANSFORMS
from mmengine.structures import InstanceData

from mmunkad.errors import UserError
from mmunkad.ops.traceable import Number, larger, rounded, smaller
from mmunkad.runtime.images import read_image
from mmunkad.structures.view import View

_VIEWS: dict[str, dict[tuple[int, int], View]] = {}  # by the steps and the image's shape, for all passes of a run


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Read `img_path`, or take `img`, as a viewer shows it. The result is BGR, as MMDetection expects."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = read_image(results["img"] if "img" in results else results["img_path"])
        height, width = image.shape[:2]
        if (results.get("width", width), results.get("height", height)) != (width, height):
            raise UserError(
                f"{results['img_path']}: the image is {width} x {height}, but its annotations are for "
                f"{results['width']} x {results['height']}"
            )
        return results | {"img": mmcv.rgb2bgr(image), "img_shape": (height, width), "ori_shape": (height, width)}


def with_our_reader(pipeline: Sequence[Any]) -> list[Any]:
    """Configs name MMDetection's image reader, which its inferencer looks for. Ours takes every kind of photo."""
    stock = (isinstance(step, dict) and step["type"] == "LoadImageFromFile" for step in pipeline)
    return [{"type": "mmdet.LoadImage"} if is_stock else step for step, is_stock in zip(pipeline, stock, strict=True)]


def size_in_patches(width: Number, height: Number, patches: Number, patch_size: int) -> tuple[Number, Number]:
    """The width and height, in pixels, of an image of the same shape that has about so many whole `patches`."""
    across, down = (rounded((patches * a / b) ** 0.5) for a, b in ((width, height), (height, width)))
    return smaller(larger(across, 1), patches) * patch_size, smaller(larger(down, 1), patches) * patch_size


def detail_size(width: Number, height: Number, widest: Number) -> tuple[Number, Number]:
    shrink = smaller(widest / width, 1)
    return larger(rounded(width * shrink), 1), larger(rounded(height * shrink), 1)


@TRANSFORMS.register_module()
class ResizeToPatches(Resize):
    """Keep the image's shape, and give it an area of about `patches` whole patches (by default, 32 x 32).

    Args:
        detail: also keep the image at up to this many times that size a side, for a model that looks at pixels.
    """

    def __init__(self, patches: int | None = None, patch_size: int = 14, detail: float = 1) -> None:
        super().__init__(scale=(patch_size, patch_size), backend="pillow")
        self.patches, self.patch_size, self.detail = patches or 32 * 32, patch_size, detail

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image, (height, width) = results["img"], results["img"].shape[:2]
        self.scale = size_in_patches(width, height, self.patches, self.patch_size)
        results = super().transform(results)
        if self.detail > 1:
            size = detail_size(width, height, self.detail * self.scale[0])
            detail = image if size == (width, height) else mmcv.imresize(image, size, backend="pillow")
            results["detail"] = detail, results["img"]
        return results


@TRANSFORMS.register_module()
class LoadFeatures(BaseTransform):
    """Stands in for reading an image and for the `steps` after that: the preprocessor reads its cached features.

    The steps must treat all images of one size alike. They run once for each size, on a blank image, to give the view.
    """

    def __init__(self, steps: Sequence[dict]) -> None:
        self.steps, self.views = Compose(list(steps)), _VIEWS.setdefault(repr(steps), {})

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        shape = results["height"], results["width"]
        if shape not in self.views:
            blank = {"img": np.zeros((*shape, 3), np.uint8), "img_shape": shape, "ori_shape": shape}
            self.views[shape] = View.of(self.steps(blank))
        if "gt_bboxes" in results:
            results["gt_bboxes"] = self.views[shape].to_input(results["gt_bboxes"])
        return results | self.views[shape].as_meta() | {"ori_shape": shape}


def moved_boxes(boxes: np.ndarray, homography: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Boxes (n, 4) after a 3 x 3 transform, clipped to an image of `shape` (height, width)."""
    corners = boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 2) @ homography[:2, :2].T + homography[:2, 2]
    a, b, c, d = corners.reshape(-1, 4, 2).transpose(1, 0, 2)
    low, high = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
    return np.hstack([low, high]).clip(0, shape[::-1] * 2).astype(np.float32)


@TRANSFORMS.register_module()
class PackOpenSetInputs(PackDetInputs):
    """`PackDetInputs`, plus the image's detail or its cached features, and stored proposals moved as the image was.

    MMDetection's geometric transforms record themselves in `homography_matrix`, so proposals follow any of them.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        if "homography_matrix" in results:
            packed["data_samples"].set_metainfo({"homography_matrix": results["homography_matrix"]})
        detail, resized = results.get("detail", (None, None))
        if resized is not None and resized is results.get("img"):  # no later step has changed the image
            packed["data_samples"].detail = torch.from_numpy(detail).permute(2, 0, 1)
        if "features_path" in results:
            packed["features"] = results["features_path"]
            packed["data_samples"].set_metainfo({"pad_shape": results["pad_shape"]})
        if "stored_proposals" in results:
            homography = results.get("homography_matrix", np.eye(3))
            boxes = moved_boxes(results["stored_proposals"][:, :4], homography, tuple(results["img_shape"]))
            boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= 1).all(1)]
            packed["data_samples"].proposals = InstanceData(bboxes=torch.from_numpy(boxes))
        return packed
