"""Pseudo-labelling: what looks like an object, and is not annotated, is taken for an unknown object."""

from torch import Tensor
from torchvision.ops import box_iou, nms


def pseudo_labels(
    proposals: Tensor, logits: Tensor, annotated: Tensor, tau_obj: float, max_iou: float = 0.3, nms_iou: float = 0.5
) -> Tensor:
    """Indices of the proposals above τ_obj that overlap no annotated box by more than `max_iou`, merged by NMS."""
    index = (logits > tau_obj).nonzero()[:, 0]
    index = index[(box_iou(proposals[index], annotated) <= max_iou).all(1)]
    return index[nms(proposals[index], logits[index], nms_iou)]
