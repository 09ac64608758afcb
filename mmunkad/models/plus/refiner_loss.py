"""Choosing the boxes that the refiner learns from, and its loss.

Labels: `0..K-1` known, `K` pseudo-unknown. Boxes are (x1, y1, x2, y2).
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional as F

from mmunkad.models.plus.refiner import Refined

JITTERED, JITTER = 3, 0.12  # copies of each object's box, and how far their sides move, in box sides
ON_OBJECT = 0.45  # the IoU from which a proposal is drawn as a box on an object
LEARNT = 0.35  # the IoU from which a drawn box is to be named, and moved onto its object
LEAST_FIT = 0.4  # a new box with a lower IoU is to get a fit of 0
OFF_OBJECTS = 0.3  # the share of boxes that are drawn from the other proposals


class Examples(NamedTuple):
    boxes: list[Tensor]  # each image's own
    overlaps: Tensor  # (n,) each box's IoU with its nearest object
    objects: Tensor  # (n, 4) that object's exact box
    labels: Tensor  # (n,) and its label


def _candidates(objects: InstanceData, proposals: Tensor) -> tuple[Tensor, ...]:
    """One image's jittered boxes and proposals, the fields of `Examples`, and each one's chance as a negative."""
    if not len(proposals):  # a batch must give the refiner something
        proposals = proposals.new_tensor([[0, 0, 32, 32]])
    jittered = objects.bboxes.repeat(JITTERED, 1)
    jittered = jittered + JITTER * torch.randn_like(jittered) * (jittered[:, 2:] - jittered[:, :2]).tile(2)
    boxes = torch.cat([jittered, proposals])
    overlaps, nearest = bbox_overlaps(boxes, F.pad(objects.bboxes, (0, 0, 0, 1))).max(1)  # the padding is no object
    exact = F.pad(objects.get("exact_bboxes", objects.bboxes), (0, 0, 0, 1))[nearest]
    ranks = torch.arange(len(proposals), device=boxes.device)  # the best come first, and are the hardest negatives
    hardness = F.pad(1 / (ranks + len(objects) + 10), (len(jittered), 0))
    return boxes, overlaps, exact, F.pad(objects.labels, (0, 1))[nearest], hardness


def draw_examples(objects: Sequence[InstanceData], proposals: Sequence[Tensor], count: int) -> Examples:
    """Up to `count` boxes from all images. Rare classes are drawn more often than their share."""
    each = [_candidates(*image) for image in zip(objects, proposals, strict=True)]
    boxes, overlaps, exact, labels, hardness = map(torch.cat, zip(*each, strict=True))
    images = torch.cat([torch.full((len(own[0]),), index, device=boxes.device) for index, own in enumerate(each)])
    on_object = overlaps >= ON_OBJECT
    rarity = labels[on_object].bincount(minlength=int(labels.max()) + 1).clamp(min=1)[labels] ** -0.5
    positives = _draw(rarity * on_object, count - round(OFF_OBJECTS * count))
    chosen = torch.cat([positives, _draw(hardness * ~on_object, count - len(positives))]).sort().values
    counts = images[chosen].bincount(minlength=len(each)).tolist()
    return Examples(list(boxes[chosen].split(counts)), overlaps[chosen], exact[chosen], labels[chosen])


def _draw(weights: Tensor, count: int) -> Tensor:
    count = min(count, int((weights > 0).sum()))
    return weights.multinomial(count) if count else weights.new_zeros(0, dtype=torch.long)


def refiner_loss(refined: Refined, examples: Examples, num_known: int) -> dict[str, Tensor]:
    """A pseudo-label is no better placed than the detector's own boxes, so no box is moved onto one."""
    named = examples.overlaps >= LEARNT
    moved = named & (examples.labels < num_known)
    misfit = 1 - bbox_overlaps(refined.boxes, examples.objects, "giou", is_aligned=True)
    fit = bbox_overlaps(refined.boxes.detach(), examples.objects, is_aligned=True)
    misnaming = F.cross_entropy(refined.logits, examples.labels, reduction="none")
    return {
        "loss_refined_bbox": 4 * misfit[moved].sum() / moved.sum().clamp(min=1),
        "loss_refined_cls": 0.5 * misnaming[named].sum() / named.sum().clamp(min=1),
        "loss_refined_fit": 2 * F.binary_cross_entropy_with_logits(refined.fit, fit * (fit > LEAST_FIT)),
    }
