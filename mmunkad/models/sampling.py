"""MMDetection's `MaxIoUAssigner` and `RandomSampler` for the box head, on a whole batch at once."""

from collections.abc import Sequence

import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


def sample_rois(
    candidates: Sequence[Tensor], objects: Sequence[Tensor], iou: float, count: int, positives: int
) -> tuple[Tensor, Tensor]:
    """Draw up to `count` of each image's candidate boxes: up to `positives` that reach `iou` with an object, and the
    rest from those that do not.

    Returns the RoIs (n, 5), image by image, and for each its row in `torch.cat(objects)`, or -1 for background.
    """
    boxes, truth = (pad_sequence(list(lists), batch_first=True) for lists in (candidates, objects))
    lengths, totals = boxes.new_tensor([list(map(len, candidates)), list(map(len, objects))], dtype=torch.long)
    real = torch.arange(boxes.shape[1], device=boxes.device) < lengths[:, None]
    overlaps = bbox_overlaps(boxes, torch.nn.functional.pad(truth, (0, 0, 0, 1)))  # padding overlaps nothing
    best, matched = overlaps.max(2)
    positive = best >= iou
    matched = torch.where(positive, matched + (totals.cumsum(0) - totals)[:, None], -1)
    order = torch.rand_like(best).argsort(1)
    positive, negative = positive.gather(1, order), (real & ~positive).gather(1, order)
    positive &= positive.cumsum(1) <= positives
    negative &= negative.cumsum(1) <= count - positive.sum(1, keepdim=True)
    images, places = (positive | negative).nonzero(as_tuple=True)
    chosen = order[images, places]
    return torch.column_stack([images, boxes[images, chosen]]), matched[images, chosen]
