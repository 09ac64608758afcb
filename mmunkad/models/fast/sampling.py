"""MMDetection's `MaxIoUAssigner` and `RandomSampler`, applied to a whole batch at once.

Shapes: B images, C candidate boxes in each. `objects` has each image's own annotated boxes.
"""

from collections.abc import Sequence

import torch
from mmdet.models.task_modules import MaxIoUAssigner
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

BACKGROUND, IGNORED = -1, -2


def draw(matched: Tensor, count: int, positives: int) -> tuple[Tensor, Tensor]:
    """Up to `count` of each image's candidates: up to `positives` with an object, and the rest from the background.

    `matched` (B, C) has each candidate's object, `BACKGROUND` or `IGNORED`. Returns indices into it, image by image.
    """
    order = torch.rand(matched.shape, device=matched.device).argsort(1)
    matched = matched.gather(1, order)
    positive, negative = matched >= 0, matched == BACKGROUND
    positive &= positive.cumsum(1) <= positives
    negative &= negative.cumsum(1) <= count - positive.sum(1, keepdim=True)
    images, places = (positive | negative).nonzero(as_tuple=True)
    return images, order[images, places]


def sample_rois(
    candidates: Sequence[Tensor], objects: Sequence[Tensor], iou: float, count: int, positives: int
) -> tuple[Tensor, Tensor]:
    """Draw from each image's candidate boxes. One that reaches `iou` with an object is a positive.

    Returns the RoIs (n, 5), image by image, and for each its row in `torch.cat(objects)`, or `BACKGROUND`.
    """
    boxes, truth = (pad_sequence(list(lists), batch_first=True) for lists in (candidates, objects))
    lengths, totals = boxes.new_tensor([list(map(len, candidates)), list(map(len, objects))], dtype=torch.long)
    real = torch.arange(boxes.shape[1], device=boxes.device) < lengths[:, None]
    best, matched = bbox_overlaps(boxes, F.pad(truth, (0, 0, 0, 1))).max(2)  # padding overlaps nothing
    matched = torch.where(best >= iou, matched + (totals.cumsum(0) - totals)[:, None], BACKGROUND)
    images, chosen = draw(matched.where(real, IGNORED), count, positives)
    return torch.column_stack([images, boxes[images, chosen]]), matched[images, chosen]


def match_anchors(anchors: Tensor, valid: Tensor, objects: Sequence[Tensor], assigner: MaxIoUAssigner) -> Tensor:
    """(B, C): each anchor's row in `torch.cat(objects)`, `BACKGROUND` or `IGNORED`. `valid` is (B, C).

    As with the assigner's `match_low_quality`, each object also takes the anchors that fit it best.
    """
    truth = torch.cat([*objects, anchors.new_zeros(1, 4)])
    rows, matches, first = torch.arange(len(truth), device=anchors.device)[:, None], [], 0
    for own, inside in zip(map(len, objects), valid, strict=True):
        matched = torch.full_like(inside, BACKGROUND, dtype=torch.long)
        if own:
            overlaps = bbox_overlaps(truth[first : first + own], anchors) * inside
            best, nearest = overlaps.max(0)
            matched = matched.where(best < assigner.neg_iou_thr, IGNORED)
            matched = matched.where(best < assigner.pos_iou_thr, nearest + first)
            fittest = overlaps >= overlaps.amax(1, keepdim=True).clamp(min=assigner.min_pos_iou)
            taken = rows[first : first + own].where(fittest, IGNORED).amax(0)
            matched, first = matched.where(taken < 0, taken), first + own
        matches.append(matched)
    return torch.stack(matches).where(valid, IGNORED)
