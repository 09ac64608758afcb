"""RoIAlign as linear algebra on channels-last features.

RoIAlign averages bilinear samples, so each output bin is a weighted sum of cells, and the weights are a product of
one factor for the row and one for the column. Both functions equal `torchvision.ops.roi_align(aligned=True,
sampling_ratio=0)`. Boxes are (x1, y1, x2, y2) in cells of the feature map.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def bin_weights(low: Tensor, high: Tensor, length: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """Along one axis of `length` (R,) cells: each bin's first cell (R, bins), and its weights (R, bins, taps)."""
    width = ((high - low) / bins)[:, None, None]
    count = width.ceil().clamp(min=0)
    most: Any = torch.cat([count.flatten(), count.new_ones(1)]).max().long()
    most = most if torch.jit.is_tracing() else int(most)
    steps = torch.arange(most, device=low.device)
    starts = (low - 0.5)[:, None, None] + torch.arange(bins, device=low.device)[:, None] * width
    samples = starts + (steps + 0.5) * width / count.clamp(min=1)
    last = (length - 1)[:, None, None].to(samples.dtype)
    share = ((steps < count) & (samples >= -1) & (samples <= last + 1)) / count.clamp(min=1)
    samples = samples.clamp(min=0).minimum(last)
    cells = samples.floor()
    upper = (samples - cells) * share
    taps = (cells - cells[..., :1]).long().clamp(max=most - 1)  # the samples of a bin are at most a cell apart
    weights = samples.new_zeros(low.shape[0], bins, most + 1)
    return cells[..., 0].long(), weights.scatter_add(2, taps, share - upper).scatter_add(2, taps + 1, upper)


def axis_weights(boxes: Tensor, shape: tuple[int, int], bins: int) -> tuple[Tensor, Tensor]:
    """The dense row weights (..., bins, H) and column weights (..., bins, W) of boxes (..., 4) on an H x W map."""
    flat = boxes.reshape(-1, 4)
    dense = []
    for axis, length in zip((1, 0), shape, strict=True):
        first, weights = bin_weights(flat[:, axis], flat[:, axis + 2], torch.zeros_like(flat[:, 0]) + length, bins)
        cells = (first[..., None] + torch.arange(weights.shape[2], device=boxes.device)).clamp(max=length - 1)
        spread = weights.new_zeros(flat.shape[0], bins, length).scatter_add(2, cells, weights)
        dense.append(spread.view(*boxes.shape[:-1], bins, length))
    return dense[0], dense[1]


def pool_small_maps(maps: Tensor, boxes: Tensor, bins: int) -> Tensor:
    """Pool boxes (B, R, 4) from maps (B, H, W, C) into (B, R, bins, bins, C), by matrix products."""
    (batch, height, width, channels), count = maps.shape, boxes.shape[1]
    rows, columns = axis_weights(boxes, (height, width), bins)
    if bins <= 2:  # few bins: one product is cheaper than two with a large result in between
        weights = rows.to(maps.dtype)[:, :, :, None, :, None] * columns.to(maps.dtype)[:, :, None, :, None, :]
        pooled = weights.view(batch, count * bins**2, height * width) @ maps.flatten(1, 2)
    else:
        strips = rows.to(maps.dtype).view(batch, count * bins, height) @ maps.flatten(2)
        pooled = columns.to(maps.dtype)[:, :, None] @ strips.view(batch, count, bins, width, channels)
    return pooled.view(batch, count, bins, bins, channels)


def weighted_sums(table: Tensor, rows: Tensor, sizes: Tensor, weights: Tensor) -> Tensor:
    """The weighted `rows` of `table`, summed in runs of `sizes`. The sums are taken in fp32, also for bf16."""
    return F.embedding_bag(rows, table, sizes.cumsum(0) - sizes, mode="sum", per_sample_weights=weights)


class SparseProduct(torch.autograd.Function):
    """`weighted_sums`, with the transposed product as its gradient. PyTorch's own would add up in bf16."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, sizes: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(rows, sizes, weights)
        ctx.length = len(table)
        return weighted_sums(table.detach(), rows, sizes, weights)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        rows, sizes, weights = ctx.saved_tensors
        order, counts = rows.int().argsort(stable=True), rows.bincount(minlength=ctx.length)
        sums = torch.repeat_interleave(sizes, output_size=len(rows))[order]
        return weighted_sums(grads[0].contiguous(), sums, counts, weights[order]), None, None, None


def pool_table(table: Tensor, boxes: Tensor, origins: Tensor, shapes: Tensor, bins: int) -> Tensor:
    """Pool boxes (R, 4) into (R, bins, bins, C) from any number of large maps, by one sparse product.

    `table` (cells, C) holds all the maps, row by row. Each box's map starts at `origins` (R,) and has `shapes` (R, 2).
    """
    heights, widths = shapes.unbind(1)
    top, rows = bin_weights(boxes[:, 1], boxes[:, 3], heights, bins)
    left, columns = bin_weights(boxes[:, 0], boxes[:, 2], widths, bins)
    corners = (origins[:, None, None] + (top * widths[:, None])[:, :, None] + left[:, None, :]).flatten(1)
    # One long box must not widen the window of all others, so each bag is only as large as its own box needs.
    down, across = (((w != 0) * torch.arange(1, w.shape[2] + 1, device=w.device)).amax((1, 2)) for w in (rows, columns))
    window = down * across
    box = torch.repeat_interleave(window)  # one entry for each tap of each box's window
    tap = torch.arange(len(box), device=box.device) - (window.cumsum(0) - window)[box]
    y, x = tap // across[box], tap % across[box]
    sizes = window[:, None].expand_as(corners).flatten()
    slots = (sizes.cumsum(0) - sizes).view_as(corners)[box] + tap[:, None]
    cells, weights = slots.new_empty(slots.numel()), rows.new_empty(slots.numel())
    cells[slots] = corners[box] + (y * widths[box] + x)[:, None]
    weights[slots] = (rows[box, :, y][:, :, None] * columns[box, :, x][:, None]).flatten(1)
    cells.clamp_(max=len(table) - 1)  # a tap past the edge has weight 0
    pooled = SparseProduct.apply(table, cells, sizes, weights.to(table.dtype))
    return pooled.view(len(boxes), bins, bins, -1)


def as_mmcv_expects(feats: Sequence[Tensor]) -> list[Tensor]:
    """In fp32 and channels-first. Compiled MMCV reads any other layout wrongly, with no error."""
    return [maps.float().contiguous() for maps in feats]
