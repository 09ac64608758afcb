"""The frozen trunk for images of any size and shape.

A large image is cut into overlapping tiles, and their features are joined into one map. The heads see only that map,
so an object on a seam is neither cut nor found twice, and time grows in step with the image's area.
"""

import itertools
import math
from typing import Any, NamedTuple

from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.errors import UserError
from mmunkad.models.frozen.trunk import FrozenViT

MOST_WHOLE = 1.6  # an image of up to this many squares of `size` is not cut
LONGEST_TILE = 1.25  # times `size`
MARGIN = 2  # patches that a tile sees beyond the part that it gives


class Span(NamedTuple):
    """Along one axis, in patches: a tile sees `start` to `stop`, and gives the features from `first` to `last`."""

    start: int
    stop: int
    first: int
    last: int


def spans(length: int, longest: int, margin: int) -> list[Span]:
    """The fewest equal tiles of at most `longest` patches that cover `length`, and overlap by twice `margin`."""
    count = max(math.ceil((length - 2 * margin) / (longest - 2 * margin)), 1)
    side = math.ceil((length + (count - 1) * 2 * margin) / count)
    starts = [round(index * (length - side) / max(count - 1, 1)) for index in range(count)]
    seams = [0, *((before + side + after) // 2 for before, after in itertools.pairwise(starts)), length]
    return [Span(start, start + side, *seams[index : index + 2]) for index, start in enumerate(starts)]


@MODELS.register_module()
class TiledViT(FrozenViT):
    """Takes images (B, 3, H, W) whose sides are multiples of the patch size. `size` is about the side of a tile."""

    def __init__(self, **trunk: Any) -> None:
        super().__init__(**trunk, dynamic_img_size=True)

    def features(self, images: Tensor) -> Tensor:
        patch, (height, width) = self.patch_size, images.shape[2:]
        if height % patch or width % patch:
            raise UserError(
                f"the pipeline gives {width} x {height} pixels, and the trunk takes multiples of {patch}; end the "
                "pipeline with a ResizeToPatches, or with a Pad that has that size_divisor"
            )
        if height * width <= MOST_WHOLE * self.size**2:
            return self.patch_tokens(images)
        longest = max(round(LONGEST_TILE * self.size / patch), 4 * MARGIN)
        maps = images.new_empty(len(images), height // patch, width // patch, self.out_channels)
        for row, column in itertools.product(*(spans(length, longest, MARGIN) for length in maps.shape[1:3])):
            tile = images[..., row.start * patch : row.stop * patch, column.start * patch : column.stop * patch]
            given = (slice(span.first - span.start, span.last - span.start) for span in (row, column))
            maps[:, row.first : row.last, column.first : column.last] = self.patch_tokens(tile)[(slice(None), *given)]
        return maps
