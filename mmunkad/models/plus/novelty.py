"""UNKAD+'s rule: an unknown object is a well-placed box that is unlike the training boxes of its top class."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox_overlaps
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.errors import UserError
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules.base import RejectionRule, known_detections, unknown_detections

MOST_ALARMS, STEPS = 10, 100  # a threshold is stored for each of 0, 0.01, ... 10 false alarms an image
SAME_OBJECT, INSIDE = 0.5, 0.8  # an IoU, and a share of the smaller box


def top_class(rois: RoIOutputs) -> Tensor:
    return rois.logits[:, : rois.num_known].argmax(1)


@MODELS.register_module()
class NoveltyRule(RejectionRule):
    """Scores every RoI both as known and as unknown, and lets at most one of the two pass the operating point.

    In a model with no class memory, every RoI is familiar.

    Args:
        false_alarms: the unknown detections that an image of the held-out training data gets, on average.
        known_thr: the operating point for known scores.
        familiar: the share of correct known detections on held-out data that count as familiar.
        doubt: the share of its score that a known detection loses if it is wholly unfamiliar.
        fit: the power of objectness in the known score.
        foreground: the power of the head's not-background probability in the unknown score.
        part: the share of its score that an unknown box loses inside a known one, or inside a better unknown one.
    """

    familiar_similarity: Tensor  # the similarity at which a RoI is half familiar, and how fast that changes
    class_offsets: Tensor  # (K,) each class's usual similarity, less that of all classes
    alarm_thresholds: Tensor

    def __init__(
        self,
        false_alarms: float = 0.5,
        known_thr: float = 0.3,
        familiar: float = 0.94,
        doubt: float = 0.7,
        fit: float = 0.4,
        foreground: float = 0.2,
        part: float = 0.4,
    ) -> None:
        super().__init__()
        if not 0 <= false_alarms <= MOST_ALARMS:
            raise UserError(f"the false alarms an image must be from 0 to {MOST_ALARMS}, not {false_alarms}")
        self.false_alarms, self.known_thr, self.familiar = false_alarms, known_thr, familiar
        self.doubt, self.fit, self.foreground, self.part = doubt, fit, foreground, part
        self.register_buffer("familiar_similarity", torch.full((2,), math.nan))
        self.register_buffer("alarm_thresholds", torch.full((MOST_ALARMS * STEPS + 1,), math.nan))

    def prepare(self, num_known: int) -> None:
        self.register_buffer("class_offsets", torch.zeros(num_known))

    def operating_point(self, cfg: Mapping[str, Any]) -> tuple[float, float]:
        threshold = float(self.alarm_thresholds[round(self.false_alarms * STEPS)])
        if math.isnan(threshold):
            raise UserError("NoveltyRule has no thresholds in this model: run stage 4 with the rule in its config")
        return self.known_thr, threshold

    def keep_known_from(self, score: float, cfg: MutableMapping[str, Any]) -> None:
        self.known_thr, cfg["score_thr"] = score, min(score, cfg["score_thr"])

    def _calibrate_familiarity(self, own: Tensor, labels: Tensor) -> None:
        """From the similarities and the classes of the correct known detections."""
        offsets = torch.zeros(len(self.class_offsets))
        for label in labels.unique():
            values = own[labels == label]  # a class with few detections stays near the others
            offsets[label] = (values.median() - own.median()) * len(values) / (len(values) + 5)
        self.class_offsets.copy_(offsets)
        own = own - offsets[labels]
        cut, median = own.quantile(own.new_tensor([1 - self.familiar, 0.5])).tolist() if len(own) else (-1.0, -1.0)
        self.familiar_similarity.copy_(torch.tensor([cut, max((median - cut) / 3, 0.02)]))

    def calibrate(self, images: Sequence[tuple[RoIOutputs, Tensor]], cfg: Mapping[str, Any]) -> None:
        found = [(rois.similarity[ok], top_class(rois)[ok]) for rois, ok in images if rois.similarity is not None]
        if found:
            self._calibrate_familiarity(*map(torch.cat, zip(*found, strict=True)))
        scores = torch.cat([self.scored(rois, cfg)[1].scores for rois, _ in images] + [torch.zeros(1)])
        allowed = torch.arange(len(self.alarm_thresholds)) * len(images) // STEPS
        self.alarm_thresholds.copy_(scores.sort(descending=True).values[allowed.clamp(max=len(scores) - 1)])

    def familiarity(self, rois: RoIOutputs) -> Tensor:
        """(R,), from 0 to 1: how similar each RoI is to the training boxes of its top class."""
        if rois.similarity is None:
            return torch.ones_like(rois.objectness)
        cut, width = self.familiar_similarity.tolist()
        offsets = self.class_offsets.to(rois.similarity.device)[top_class(rois)]
        return ((rois.similarity - offsets - cut) / width).sigmoid()

    def scored(
        self, rois: RoIOutputs, cfg: Mapping[str, Any], threshold: float = math.inf
    ) -> tuple[InstanceData, InstanceData]:
        """The known and the unknown detections, before the operating point. No cap cuts those above `threshold`."""
        probabilities, objectness = rois.logits.softmax(1), rois.objectness.sigmoid()
        named, familiarity = probabilities[:, : rois.num_known], self.familiarity(rois)
        trust = objectness**self.fit * (1 - self.doubt * (1 - familiarity))
        known = known_detections(rois, named * trust[:, None], cfg, self.known_thr)

        boxes, sure = rois.unknown_boxes, known.bboxes[known.scores >= self.known_thr]
        scores = objectness * (1 - probabilities[:, -1] + 1e-4) ** self.foreground
        scores = scores * (1 - named.sum(1) * familiarity).clamp(min=0)
        apart = (bbox_overlaps(boxes, sure) < SAME_OBJECT).all(1)
        unknown = unknown_detections(rois, apart, scores, cfg, threshold)
        inside = bbox_overlaps(unknown.bboxes, torch.cat([sure, unknown.bboxes]), "iof") > INSIDE
        unknown.scores = unknown.scores * (1 - self.part * inside.tril(len(sure) - 1).any(1))
        return known, unknown[unknown.scores.argsort(descending=True, stable=True)]

    def forward(self, rois: RoIOutputs, cfg: Mapping[str, Any]) -> InstanceData:
        known_thr, threshold = self.operating_point(cfg)
        known, unknown = self.scored(rois, cfg, threshold)
        known.kept, unknown.kept = known.scores >= known_thr, unknown.scores > threshold
        return InstanceData.cat([known, unknown])
