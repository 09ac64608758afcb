"""Objectness as localisation quality (after Kim et al.'s OLN): how well a box fits, not whether its class is known.

An RPN that classifies anchors learns every unannotated object as background. This one regresses from each point
inside a box, scores the fit, and learns next to nothing from points outside the boxes.
Shapes: B images, P points, S square priors at each point (smallest first), n boxes in an image.
"""

from collections.abc import Sequence

import torch
from mmdet.models.task_modules.coders import BaseBBoxCoder
from mmdet.registry import MODELS, TASK_UTILS
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn
from torch.nn import functional as F


@TASK_UTILS.register_module()
class SideDistanceCoder(BaseBBoxCoder):
    """A box as the logarithms of the distances from a prior's centre to its sides, in half-sides of the prior."""

    def encode(self, priors: Tensor, boxes: Tensor) -> Tensor:
        centres, halves = self._centres_and_halves(priors)
        return ((boxes - centres) / halves).log()

    def decode(self, priors: Tensor, deltas: Tensor) -> Tensor:
        centres, halves = self._centres_and_halves(priors)
        return centres + halves * deltas.clamp(max=3).exp()

    @staticmethod
    def _centres_and_halves(priors: Tensor) -> tuple[Tensor, Tensor]:
        centres = torch.cat([(priors[..., :2] + priors[..., 2:]) / 2] * 2, -1)
        return centres, priors - centres


def centreness(points: Tensor, boxes: Tensor) -> Tensor:
    """(n, P): 1 at a box's centre, falling to 0 at its sides and outside (FCOS)."""
    x, y = (
        1
        - ((points[:, axis] - (boxes[:, axis, None] + boxes[:, axis + 2, None]) / 2).abs() * 2)
        / (boxes[:, axis + 2, None] - boxes[:, axis, None]).clamp(min=1e-3)
        for axis in (0, 1)
    )
    x, y = x.clamp_(min=0), y.clamp_(min=0)
    return (x * y / ((2 - x) * (2 - y))).sqrt_()


@MODELS.register_module()
class LocalisationLoss(nn.Module):
    """GIoU on the boxes, and IoU times centreness as the target of objectness. Small objects weigh as much as large.

    Args:
        size_range: a prior takes the boxes whose size over its own is in this range; the outer priors take the rest.
        background: the weight of all points outside the boxes together.
    """

    def __init__(self, size_range: tuple[float, float] = (0.5, 2.4), background: float = 0.05) -> None:
        super().__init__()
        self.size_range, self.background = size_range, background

    def targets(self, priors: Tensor, objects: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """For priors (P, S, 4): the indices into B * P * S of those with a box, their boxes, centreness and weights."""
        boxes = torch.cat(list(objects))
        images = torch.tensor([image for image, own in enumerate(objects) for _ in range(len(own))], dtype=torch.long)
        sizes = (boxes[:, 2:] - boxes[:, :2]).prod(1).sqrt() / (priors[0, :, 2] - priors[0, :, 0])[:, None]
        above, below = sizes >= self.size_range[0], sizes < self.size_range[1]
        above[0] = below[-1] = True
        central = centreness((priors[:, 0, :2] + priors[:, 0, 2:]) / 2, boxes)
        box, point = central.nonzero(as_tuple=True)
        prior, pair = (above & below)[:, box].nonzero(as_tuple=True)
        box, point = box[pair], point[pair]
        index, central = (images.to(box.device)[box] * len(priors) + point) * len(sizes) + prior, central[box, point]
        best = central.new_zeros(len(objects) * len(priors) * len(sizes)).scatter_reduce_(0, index, central, "amax")
        winners = (central == best[index]).nonzero()[:, 0]
        box, index, central = box[winners], index[winners], central[winners]
        totals = central.new_zeros(len(boxes)).index_add_(0, box, central)
        return index, boxes[box], central, central / (totals[box] + 2)

    def forward(
        self, logits: Tensor, deltas: Tensor, priors: Tensor, coder: BaseBBoxCoder, objects: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """`logits` are (B, P * S), and `deltas` (B, P * S, 4)."""
        index, wanted, central, weights = self.targets(priors, objects)
        images, index = index // logits.shape[1], index % logits.shape[1]
        boxes = coder.decode(priors.flatten(0, 1)[index], deltas[images, index])
        misfit = 1 - bbox_overlaps(boxes, wanted, "giou", is_aligned=True) if len(boxes) else boxes.sum(1)
        weights = weights / weights.sum().clamp(min=1)
        fit = bbox_overlaps(boxes.detach(), wanted, is_aligned=True) * central
        errors = F.binary_cross_entropy_with_logits(logits[images, index], fit, reduction="none")
        outside = F.softplus(logits).index_put((images, index), logits.new_zeros(()))
        return {
            "loss_rpn_bbox": 2 * (misfit * weights).sum(),
            "loss_rpn_cls": 0.8 * (errors * weights / central.clamp(min=0.1)).sum()
            + 2 * self.background * outside.mean(),
        }
