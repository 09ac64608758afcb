"""The 3 x 3 convolution with a quarter of the multiplications: Winograd's F(4 x 4, 3 x 3), after Lavin and Gray (2016).

The map is cut into 6 x 6 tiles, 4 cells apart. In a basis of 36 patterns, the convolution is one matrix product for
each pattern. The change of basis magnifies rounding errors, so this is for fp32 only, where they stay near 1e-5.
Shapes: maps are (B, H, W, C), T tiles, C channels in and K out.
"""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

TILES_AT_ONCE = 256  # so that what lies between the steps stays in cache
FEWEST_CELLS = 1000  # on a smaller map, changing the basis of the kernels costs what is saved


def _bases() -> tuple[Tensor, Tensor, Tensor]:
    """The maps for tiles (36, 36), kernels (36, 9) and results (16, 36), from interpolation at five points and ∞."""
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)

    def values(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms, dtype=torch.float64)[-1:]])

    sides = values(6).inverse().T.contiguous(), values(3), values(4).T.contiguous()
    tiles, kernels, results = (torch.kron(side, side).float() for side in sides)
    return tiles, kernels, results


TILE_BASIS, KERNEL_BASIS, RESULT_BASIS = _bases()


def _tiles(maps: Tensor, size: int) -> Iterator[tuple[int, slice, Tensor]]:
    """Bands of zero-padded tiles of side 6 (with the halo) or 4: the image, its rows, and the tiles (size², T * C)."""
    batch, height, width, _ = maps.shape
    halo, bands = (size - 4) // 2, -(-height * width // (16 * TILES_AT_ONCE))
    step = 4 * -(-height // (4 * bands))
    for image in range(batch):
        for top in range(0, height, step):
            bottom = min(top + step, height)
            first, last = max(top - halo, 0), min(bottom + halo, height)
            margins = halo, halo + -width % 4, first - top + halo, bottom + halo - last + -bottom % 4
            band = F.pad(maps[image, first:last], (0, 0, *margins)).unfold(0, size, 4).unfold(1, size, 4)
            yield image, slice(top, bottom), band.permute(3, 4, 0, 1, 2).reshape(size * size, -1)


def _convolve(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`weight` is (3, 3, C, K). The result is (B, K, H, W), channels-last."""
    batch, height, width, channels = maps.shape
    kernels = (KERNEL_BASIS @ weight.reshape(9, -1)).view(36, channels, -1)
    across, outputs = -(-width // 4), kernels.shape[2]
    result = torch.empty(batch, outputs, height, width, dtype=maps.dtype, memory_format=torch.channels_last)
    for image, rows, tiles in _tiles(maps, 6):
        products = (TILE_BASIS @ tiles).view(36, -1, channels) @ kernels
        products[7] += bias  # the pattern of the point (1, 1), which adds equally to every cell
        band = (RESULT_BASIS @ products.flatten(1)).view(4, 4, -1, across, outputs).permute(2, 0, 3, 1, 4)
        band = band.reshape(-1, 4 * across, outputs)[: rows.stop - rows.start, :width]
        result[image, :, rows] = band.permute(2, 0, 1)
    return result


class Winograd(torch.autograd.Function):
    """`F.conv2d(x, weight, bias, padding=1)` on a CPU."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x.permute(0, 2, 3, 1), weight.permute(2, 3, 1, 0), bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        x, weight = ctx.saved_tensors
        grad, (outputs, channels) = grads[0].permute(0, 2, 3, 1), weight.shape[:2]
        for_x = for_weight = None
        if ctx.needs_input_grad[0]:
            for_x = _convolve(grad, weight.flip(2, 3).permute(2, 3, 0, 1), x.new_zeros(channels))
        if ctx.needs_input_grad[1]:
            total = x.new_zeros(36, outputs, channels)
            for (*_, tiles), (*_, wanted) in zip(_tiles(x.permute(0, 2, 3, 1), 6), _tiles(grad, 4), strict=True):
                wanted = (RESULT_BASIS.T @ wanted).view(36, -1, outputs)
                total.baddbmm_(wanted.mT, (TILE_BASIS @ tiles).view(36, -1, channels))
            for_weight = (KERNEL_BASIS.T @ total.flatten(1)).view(3, 3, outputs, channels).permute(2, 3, 0, 1)
        return for_x, for_weight, grad.sum((0, 1, 2)) if ctx.needs_input_grad[2] else None


def convolve(x: Tensor, conv: nn.Conv2d, folded: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """`conv(x)`, or the same with the weight and bias `folded`, by Winograd's method where that is faster."""
    weight, bias = folded or (conv.weight, conv.bias)
    geometry = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
    pays = x.device.type == "cpu" and x.dtype == torch.float32 and x.shape[2] * x.shape[3] >= FEWEST_CELLS
    if pays and bias is not None and geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1):
        with torch.autocast("cpu", enabled=False):
            return Winograd.apply(x, weight, bias)
    return F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
