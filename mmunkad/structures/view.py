"""How an image, or a part of it, lies in the network's input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from mmunkad.errors import UserError

Boxes = TypeVar("Boxes", bound=Any)  # (..., 4) x1, y1, x2, y2, as a NumPy array or a tensor


@dataclass(frozen=True)
class View:
    """The image is cropped from `origin`, scaled to `size`, and padded on the right and below to `padded`.

    Every pair is (x, y) or (width, height). In an export, where they depend on the image, they are tensors.
    """

    scale: tuple[float, float]
    size: tuple[int, int]
    padded: tuple[int, int]
    origin: tuple[float, float] = (0.0, 0.0)  # in the image's own pixels

    @classmethod
    def resized(cls, image_size: tuple[int, int], size: tuple[int, int]) -> "View":
        """A whole image, scaled to `size` with no padding."""
        return cls((size[0] / image_size[0], size[1] / image_size[1]), size, size)

    @classmethod
    def of(cls, meta: Mapping[str, Any]) -> "View":
        """The view that an MMDetection pipeline made, from its results or from a sample's `metainfo`."""
        matrix = meta.get("homography_matrix")
        matrix = np.diag([*meta.get("scale_factor", (1, 1)), 1]) if matrix is None else matrix
        (across, shear_x, shift_x), (shear_y, down, shift_y) = matrix[:2].tolist()
        if min(across, down) <= 0 or shear_x or shear_y:
            raise UserError("the test pipeline flips or turns images; it may only crop, resize and pad them")
        (height, width), (image_height, image_width) = meta["img_shape"][:2], meta["ori_shape"][:2]
        size = min(width, round(image_width * across + shift_x)), min(height, round(image_height * down + shift_y))
        padded_height, padded_width = meta.get("pad_shape", meta["img_shape"])[:2]
        return cls((across, down), size, (padded_width, padded_height), (-shift_x / across, -shift_y / down))

    def as_meta(self) -> dict[str, Any]:
        """The same in MMDetection's words."""
        matrix = np.diag(np.array([*self.scale, 1], np.float32))
        matrix[:2, 2] = -np.multiply(self.origin, self.scale)
        shapes = {"img_shape": self.size[::-1], "pad_shape": self.padded[::-1]}
        return shapes | {"scale_factor": self.scale, "homography_matrix": matrix}

    def to_input(self, boxes: Boxes) -> Boxes:
        """From the image's own pixels to the network's."""
        return (boxes - _per_corner(self.origin, boxes)) * _per_corner(self.scale, boxes)

    def to_image(self, boxes: Boxes) -> Boxes:
        """From the network's pixels to the image's own."""
        return boxes / _per_corner(self.scale, boxes) + _per_corner(self.origin, boxes)


def _per_corner(pair: Any, boxes: Any) -> Any:
    if isinstance(boxes, np.ndarray):
        return np.array(pair * 2, np.float32)
    return pair.repeat(2) if hasattr(pair, "repeat") else boxes.new_tensor(pair * 2)
