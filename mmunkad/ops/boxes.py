"""Clipping, overlaps and non-maximum suppression of boxes (x1, y1, x2, y2)."""

from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.ops import box_area

from mmunkad.ops.traceable import Number


def clipped(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Boxes (..., 4) within their images' widths and heights (..., 2)."""
    sizes = sizes.to(boxes.device, boxes.dtype)
    return boxes.clamp(min=0).minimum(torch.cat([sizes, sizes], -1))


def overlaps(a: Tensor, b: Tensor, inside: bool = False) -> Tensor:
    """(n, m): the IoUs of boxes (n, 4) and (m, 4) or, with `inside`, the share of each of `a` that lies in each of `b`.

    MMDetection's function takes another way if there is no box, which an export cannot follow.
    """
    sides = (a[:, None, 2:].minimum(b[:, 2:]) - a[:, None, :2].maximum(b[:, :2])).clamp(min=0)
    shared, own, other = sides[:, :, 0] * sides[:, :, 1], box_area(a)[:, None], box_area(b)
    return shared / (own if inside else own + other - shared).clamp(min=1e-6)


class _ExportedNMS(torch.autograd.Function):
    """ONNX's operator can stop at `most` boxes, which makes it several times as fast."""

    @staticmethod
    def forward(_: Any, boxes: Tensor, scores: Tensor, iou: Tensor, most: Tensor) -> Tensor:
        kept = torchvision.ops.nms(boxes[0], scores[0, 0], float(iou))[: int(most)]
        return torch.column_stack([kept * 0, kept * 0, kept])

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: Any, most: Any) -> Any:
        return graph.op("NonMaxSuppression", boxes, scores, most, iou)


def nms(boxes: Tensor, scores: Tensor, iou: float, groups: Tensor | None = None, most: Number = None) -> Tensor:
    """The indices of up to `most` distinct boxes (n, 4), best first. Boxes of unlike `groups` (n,) never suppress each
    other. Of equal scores, the earlier comes first.
    """
    if torch.jit.is_tracing():
        if groups is not None:  # move each group clear of the others
            reach = torch.cat([boxes.flatten().abs(), boxes.new_ones(1)]).max()
            boxes = boxes + (2 * reach * groups)[:, None] * boxes.new_tensor([1, 0, 1, 0])
        limit = torch.zeros(1, dtype=torch.long) + (boxes.shape[0] if most is None else most)
        return _ExportedNMS.apply(boxes[None], scores[None, None], torch.tensor([iou]), limit)[:, 2]
    if groups is None:
        return torchvision.ops.nms(boxes, scores, iou)[:most]
    kept = torchvision.ops.batched_nms(boxes, scores, groups, iou).sort().values
    return kept[scores[kept].argsort(descending=True, stable=True)[:most]]
