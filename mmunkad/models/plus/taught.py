"""A finished UNKAD+ model, plus the classes that it has been taught from a few boxes. `teaching/` makes one.

The trained heads run as before. A `Locator` adds boxes of its own, and an `ExampleClassifier` names them.
Shapes: B images, P proposals, T taught classes. A taught class is new, or is a trained one that got more examples.
Labels: the trained classes, then the new ones, then unknown.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor, nn

from mmunkad.models.detector import OpenSetFasterRCNN
from mmunkad.models.outputs import NetworkOutputs
from mmunkad.models.plus.locator import Locator
from mmunkad.models.plus.roi_head import SAME_BOX, inside
from mmunkad.models.precision import full_precision
from mmunkad.ops.boxes import nms
from mmunkad.ops.traceable import Number, larger, smaller

SHARPNESS = 1.5  # of the kernel
FAINT = 0.15  # a likeness of up to this counts as none
LOCATED = 32  # boxes an image, in a model with no refiner; else half as many as it refines
SAME_OBJECT = 0.5  # an IoU


def kernel(a: Tensor, b: Tensor) -> Tensor:
    """A Gaussian kernel between unit vectors (..., C) and (m, C)."""
    return ((a @ b.T - 1) * SHARPNESS).exp()


def as_probabilities(likeness: Tensor) -> Tensor:
    """From likenesses (..., T), which are 1 for a class's usual object. The result adds up to at most 1."""
    shares = ((likeness - FAINT) / (1 - FAINT)).clamp(min=0) ** 2
    return shares / shares.sum(-1, keepdim=True).clamp(min=1)


class ExampleClassifier(nn.Module):
    """Kernel ridge regression on the trunk's embeddings."""

    centres: Tensor
    weights: Tensor

    def __init__(self, centres: int, channels: int, classes: int) -> None:
        super().__init__()
        self.register_buffer("centres", torch.zeros(centres, channels))
        self.register_buffer("weights", torch.zeros(centres, classes))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Each taught class's probability (..., T)."""
        with full_precision(embeddings.device):  # large weights of either sign nearly cancel
            return as_probabilities(kernel(embeddings, self.centres) @ self.weights)


def _rows(values: Tensor, index: Tensor) -> Tensor:
    """Each image's rows `index` (B, n) of `values` (B, P, ...)."""
    return values[torch.arange(len(index), device=index.device)[:, None], index]


def _best_distinct(boxes: Tensor, scores: Tensor, count: Number) -> Tensor:
    """Exactly `count` rows of one image: the best distinct boxes, and then others."""
    distinct = torch.zeros_like(scores).index_fill(0, nms(boxes, scores, SAME_BOX, most=count), 1)
    return (scores + distinct).topk(smaller(count, scores.shape[0])).indices


@MODELS.register_module()
class TaughtFasterRCNN(OpenSetFasterRCNN):
    """`taught_labels` are the T taught classes, and `centres` the size of their classifier."""

    columns: Tensor  # (T, K) one-hot, from the taught classes to all known ones

    def __init__(self, taught_labels: Sequence[int], centres: int, **detector: Any) -> None:
        super().__init__(**detector)
        head = self.roi_head
        self.num_trained, self.num_known = self.num_known, max(self.num_known, max(taught_labels) + 1)
        self.locator = Locator(self.rpn_head, head)
        self.classifier = ExampleClassifier(centres, head.bbox_roi_extractor.mean_channels, len(taught_labels))
        self.register_buffer("columns", torch.eye(self.num_known)[list(taught_labels)], persistent=False)
        for rule in head.rules.values():
            rule.prepare(self.num_known)

    def heads(self, x: Sequence[Tensor], sizes: Tensor) -> NetworkOutputs:
        return self.with_taught(x, super().heads(x, sizes), sizes)

    def with_taught(self, x: Sequence[Tensor], trained: NetworkOutputs, sizes: Tensor) -> NetworkOutputs:
        """The `trained` heads' outputs, corrected, and joined with the locator's."""
        if trained.fit is None:  # with this fit, the rule gives the scores that it gives with none
            trained = trained._replace(fit=(trained.logits.softmax(2)[..., : self.num_trained].sum(2) + 1e-4).sqrt())
        with self.autocast():
            parts: Any = zip(self._located(x, trained, sizes), self._corrected(x, trained), strict=True)
        fields: list = [None if own is None else torch.cat([new, own], 1) for new, own in parts]
        order = fields[1].argsort(dim=1, descending=True, stable=True)  # by objectness
        fields = [None if field is None else _rows(field, order) for field in fields]
        return NetworkOutputs(*fields)

    def _classify(self, x: Sequence[Tensor], boxes: Tensor) -> Tensor:
        """(B, P, K): the probabilities of the taught classes, and 0 for the others."""
        taught = self.classifier(self.roi_head.bbox_roi_extractor.embeddings(x, boxes))
        return (taught[..., None] * self.columns).sum(2)

    def _logits(self, named: Tensor, unknown: Tensor) -> Tensor:
        """What the probabilities of the classes leave goes to the background."""
        objects = torch.cat([named, unknown], 2)
        return torch.cat([objects, 1 - objects.sum(2, keepdim=True)], 2).clamp(min=1e-12).log()

    def _corrected(self, x: Sequence[Tensor], trained: NetworkOutputs) -> NetworkOutputs:
        """A box on an object of a new class loses its old name, and one of any taught class is no longer unknown."""
        taught, probabilities = self._classify(x, trained.boxes[:, :, 0]), trained.logits.softmax(2)
        old, new = taught[..., : self.num_trained], taught[..., self.num_trained :]
        named = probabilities[..., : self.num_trained] * (1 - new.sum(2, keepdim=True))
        unknown = probabilities[..., self.num_trained : -1] * (1 - taught.sum(2, keepdim=True))
        similarity = trained.similarity
        if similarity is not None:  # it is also familiar, if it is like the new examples of its class
            top = probabilities[..., : self.num_trained].argmax(2, keepdim=True)
            similarity = similarity + (1 - similarity) * old.gather(2, top)[..., 0]
        logits = self._logits(torch.cat([named, torch.zeros_like(new)], 2), unknown)
        return trained._replace(logits=logits, similarity=similarity)

    def _located(self, x: Sequence[Tensor], trained: NetworkOutputs, sizes: Tensor) -> NetworkOutputs:
        """The best boxes for the taught classes, from the locator's proposals and the best of the trained heads."""
        assert trained.fit is not None
        refiner, old_boxes = self.roi_head.refiner, trained.boxes[:, :, 0]
        count = larger(self.roi_head.test_cfg.refined // 2, 1) if refiner else LOCATED
        proposals, objectness = (
            own[:, : 5 * count] for own in self.locator.rpn.propose(x, sizes, self.rpn_head.test_cfg)
        )
        best = (trained.objectness.sigmoid() * trained.fit).topk(smaller(2 * count, old_boxes.shape[1])).indices
        proposals = torch.cat([proposals, _rows(old_boxes, best)], 1)
        objectness = torch.cat([objectness, _rows(trained.objectness, best)], 1)
        boxes, placed = self.locator(x, proposals)
        boxes, fit = inside(boxes, sizes[:, None]), placed.sigmoid()
        named = self._classify(x, boxes)
        scores = named.amax(2) * fit * objectness.sigmoid()
        best = torch.stack([_best_distinct(*image, count) for image in zip(boxes, scores, strict=True)])
        proposals, objectness, boxes, fit, named = (_rows(v, best) for v in (proposals, objectness, boxes, fit, named))
        if refiner:
            refined = refiner(x, list(boxes))
            boxes = inside(refined.boxes.view_as(boxes), sizes[:, None])
            fit = (fit * refined.fit.view_as(fit).sigmoid()).sqrt()

        # For a trained class, these boxes only fill gaps: the trained heads know it better.
        sure = trained.logits.softmax(2)[..., : self.num_trained].sum(2) * (trained.fit > 0)
        taken = ((bbox_overlaps(boxes, old_boxes) > SAME_OBJECT) * sure[:, None]).amax(2, keepdim=True)
        named = torch.cat([named[..., : self.num_trained] * (1 - taken) ** 2, named[..., self.num_trained :]], 2)
        logits = self._logits(named, named.new_zeros(*fit.shape, trained.logits.shape[2] - self.num_trained - 1))
        return NetworkOutputs(proposals, objectness, logits, boxes[:, :, None], None, torch.ones_like(fit), fit)
