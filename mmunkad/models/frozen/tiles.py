"""The frozen trunk for images of any size and shape.

A large image is cut into overlapping tiles, and their features are joined into one map. The heads see only that map,
so an object on a seam is neither cut nor found twice, and time grows in step with the image's area.
"""

from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor

from mmunkad.errors import UserError
from mmunkad.models.frozen.trunk import FrozenViT
from mmunkad.ops.traceable import Number, larger, rounded

MOST_WHOLE = 1.6  # an image of up to this many squares of `size` is not cut
LONGEST_TILE = 1.25  # times `size`
MARGIN = 2  # patches that a tile sees beyond the part that it gives


def spans(length: Number, longest: Number, margin: int) -> tuple[Tensor, Tensor]:
    """Along one axis: the fewest equal tiles of at most `longest` patches that cover `length`, and overlap by twice
    `margin`.

    Returns the patches (tiles, side) that each tile sees, and for each patch the place in those that it is taken from.
    """
    count = ((length - 2 * margin).double() / (longest - 2 * margin)).ceil().clamp(min=1).long()
    side = ((length + (count - 1) * 2 * margin).double() / count).ceil().long()
    starts = rounded((torch.arange(count) * (length - side)).double() / larger(count - 1, 1))
    seams, patches = (starts[:-1] + side + starts[1:]) // 2, torch.arange(length)
    tile = (patches[:, None] >= seams).sum(1)
    return starts[:, None] + torch.arange(side), tile * side + patches - starts[tile]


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
        whole = height * width <= MOST_WHOLE * self.size**2
        if whole and not torch.jit.is_tracing():
            return self.patch_tokens(images)
        longest = max(round(LONGEST_TILE * self.size / patch), 4 * MARGIN) + whole * (height + width)
        (rows, from_rows), (columns, from_columns) = (
            spans(torch.zeros((), dtype=torch.long) + side // patch, longest, MARGIN) for side in (height, width)
        )
        ys, xs = (
            (own[:, :, None] * patch + torch.arange(patch)).flatten().to(images.device) for own in (rows, columns)
        )
        (down, high), (across, wide) = rows.shape, columns.shape
        tiles = images.index_select(2, ys).index_select(3, xs).view(-1, 3, down, high * patch, across, wide * patch)
        tiles = tiles.permute(0, 2, 4, 1, 3, 5).reshape(-1, 3, high * patch, wide * patch)
        parts = (
            [tiles] if torch.jit.is_tracing() or tiles.is_cuda else tiles.split(1)
        )  # one tile stays in a CPU's cache
        maps = torch.cat([self.patch_tokens(own) for own in parts]).view(
            -1, down, across, high, wide, self.out_channels
        )
        maps = maps.transpose(2, 3).reshape(-1, down * high, across * wide, self.out_channels)
        return maps.index_select(1, from_rows.to(maps.device)).index_select(2, from_columns.to(maps.device))
