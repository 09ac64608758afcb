"""The objectness threshold τ_obj (eq. 1 to 3). One image has P proposals and n annotated boxes."""

import torch
from torch import Tensor
from torchvision.ops import box_iou


def foreground(proposals: Tensor, annotated: Tensor, iou: float = 0.7) -> Tensor:
    """(P,) mask: each annotated box's most overlapping proposal, and every proposal above `iou` with any of them."""
    overlaps = box_iou(proposals, annotated)
    chosen = (overlaps > iou).any(1)
    if overlaps.numel():
        best, index = overlaps.max(0)
        chosen[index[best > 0]] = True
    return chosen


def moments(logits: Tensor) -> Tensor:
    """Count, sum and sum of squares, in float64: all that `threshold` needs, and they add up over images."""
    values = logits.double()
    return torch.stack([values.new_tensor(len(values)), values.sum(), values.square().sum()])


def threshold(total: Tensor, deviations: float) -> tuple[float, float, float]:
    """μ, σ and τ_obj = μ + λσ, from the summed `moments` of the foreground proposals' logits."""
    mean = total[1] / total[0]
    deviation = (total[2] / total[0] - mean.square()).clamp(min=0).sqrt()
    return float(mean), float(deviation), float(mean + deviations * deviation)
