"""The ends of the data pipeline: reading an image or its cached features, and packing the result."""

from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet.datasets.transforms import PackDetInputs
from mmdet.registry import TRANSFORMS
from mmengine.structures import InstanceData

from mmunkad.errors import UserError
from mmunkad.runtime.images import read_image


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


@TRANSFORMS.register_module()
class LoadFeatures(BaseTransform):
    """Stands in for reading an image and resizing it to `size` x `size`: the preprocessor reads the cached features."""

    def __init__(self, size: int) -> None:
        self.size = size

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        across, down = self.size / results["width"], self.size / results["height"]
        if "gt_bboxes" in results:
            results["gt_bboxes"] = results["gt_bboxes"] * np.array([across, down] * 2, np.float32)
        return results | {
            "img_shape": (self.size, self.size),
            "pad_shape": (self.size, self.size),
            "ori_shape": (results["height"], results["width"]),
            "scale_factor": (across, down),
            "homography_matrix": np.diag(np.array([across, down, 1], np.float32)),
        }


def moved_boxes(boxes: np.ndarray, homography: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Boxes (n, 4) after a 3 x 3 transform, clipped to an image of `shape` (height, width)."""
    corners = boxes[:, [0, 1, 2, 1, 0, 3, 2, 3]].reshape(-1, 2) @ homography[:2, :2].T + homography[:2, 2]
    a, b, c, d = corners.reshape(-1, 4, 2).transpose(1, 0, 2)
    low, high = np.minimum(np.minimum(a, b), np.minimum(c, d)), np.maximum(np.maximum(a, b), np.maximum(c, d))
    return np.hstack([low, high]).clip(0, shape[::-1] * 2).astype(np.float32)


@TRANSFORMS.register_module()
class PackOpenSetInputs(PackDetInputs):
    """`PackDetInputs`, plus the cached features' file, and stored proposals moved as the image was.

    MMDetection's geometric transforms record themselves in `homography_matrix`, so proposals follow any of them.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        packed = super().transform(results)
        if "features_path" in results:
            packed["features"] = results["features_path"]
            packed["data_samples"].set_metainfo({"pad_shape": results["pad_shape"]})
        if "stored_proposals" in results:
            homography = results.get("homography_matrix", np.eye(3))
            boxes = moved_boxes(results["stored_proposals"][:, :4], homography, tuple(results["img_shape"]))
            boxes = boxes[(boxes[:, 2:] - boxes[:, :2] >= 1).all(1)]
            packed["data_samples"].proposals = InstanceData(bboxes=torch.from_numpy(boxes))
        return packed
