"""UNKAD+'s rule: an unknown object is a well-placed box that is unlike the training boxes of its top class."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from mmunkad.errors import UserError
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules.base import RejectionRule, known_detections, unknown_detections
from mmunkad.ops.boxes import overlaps

MOST_ALARMS, STEPS = 10, 100  # a threshold is stored for each of 0, 0.01, ... 10 false alarms an image
USUAL_KNOWN_THR = 0.3
SAME_OBJECT, INSIDE = 0.5, 0.8  # an IoU, and a share of the smaller box


def top_class(rois: RoIOutputs) -> Tensor:
    return rois.logits[:, : rois.num_known].argmax(1)


@MODELS.register_module()
class NoveltyRule(RejectionRule):
    """Scores every RoI both as known and as unknown, and lets at most one of the two pass the operating point.

    In a model with no class memory, every RoI is familiar. docs/unkad_plus.md has the formulas.

    Args:
        false_alarms: the unknown detections that an image of the held-out training data gets, on average. With None,
            they are kept from `unknown_thr`, however many or few that leaves.
        known_thr: the operating point for known scores. With None, calibration chooses it.
        familiar: the share of correct known detections on held-out data that count as familiar.
        most_unfamiliar: but in crowded images a larger one, so that each has at most this many unfamiliar ones.
        highest_cut: the similarity at which a RoI is half familiar is at most this. Where the training images show the
            very same objects again and again, one that is partly covered would otherwise be a stranger.
        doubt: the share of its score that a known detection loses if it is wholly unfamiliar.
        fit: the power of objectness in the known score.
        foreground: the power, in the unknown score, of the head's probability that the RoI is an object.
        strangers: how much a known class counts towards that probability, for a RoI that is unfamiliar. With None,
            all classes count in full, familiar or not.
        part: the share of its score that an unknown box loses inside a known one, or inside a better unknown one.
    """

    familiar_similarity: Tensor  # the similarity at which a RoI is half familiar, and how fast that changes
    class_offsets: Tensor  # (K,) each class's usual similarity, less that of all classes
    alarm_thresholds: Tensor
    chosen_known_thr: Tensor

    def __init__(
        self,
        false_alarms: float | None = 0.5,
        known_thr: float | None = USUAL_KNOWN_THR,
        unknown_thr: float = 0.2,
        familiar: float = 0.94,
        most_unfamiliar: float | None = None,
        highest_cut: float = math.inf,
        doubt: float = 0.7,
        fit: float = 0.4,
        foreground: float = 0.2,
        strangers: float | None = None,
        part: float = 0.4,
    ) -> None:
        super().__init__()
        if false_alarms is not None and not 0 <= false_alarms <= MOST_ALARMS:
            raise UserError(f"the false alarms an image must be from 0 to {MOST_ALARMS}, not {false_alarms}")
        self.false_alarms, self.given_known_thr, self.unknown_thr = false_alarms, known_thr, unknown_thr
        self.familiar, self.most_unfamiliar, self.doubt, self.fit, self.part = (
            familiar,
            most_unfamiliar,
            doubt,
            fit,
            part,
        )
        self.foreground, self.strangers, self.chooses_known_thr = foreground, strangers, known_thr is None
        self.highest_cut = highest_cut
        self.register_buffer("familiar_similarity", torch.full((2,), math.nan))
        self.register_buffer("alarm_thresholds", torch.full((MOST_ALARMS * STEPS + 1,), math.nan))
        self.register_buffer("chosen_known_thr", torch.tensor(USUAL_KNOWN_THR), persistent=known_thr is None)

    @property
    def known_thr(self) -> float:
        return float(self.chosen_known_thr) if self.given_known_thr is None else self.given_known_thr

    def prepare(self, num_known: int) -> None:
        self.register_buffer("class_offsets", torch.zeros(num_known))

    def operating_point(self, cfg: Mapping[str, Any]) -> tuple[float, float]:
        threshold = float(self.alarm_thresholds[round((self.false_alarms or 0) * STEPS)])
        if math.isnan(threshold):
            raise UserError("NoveltyRule has no thresholds in this model: run stage 4 with the rule in its config")
        return self.known_thr, self.unknown_thr if self.false_alarms is None else threshold

    def keep_known_from(self, score: float, cfg: MutableMapping[str, Any]) -> None:
        self.given_known_thr, cfg["score_thr"] = score, min(score, cfg["score_thr"])

    def _calibrate_familiarity(self, own: Tensor, labels: Tensor, images: int) -> None:
        """From the similarities and the classes of the correct known detections in that many `images`."""
        offsets = torch.zeros(len(self.class_offsets))
        for label in labels.unique():
            values = own[labels == label]  # a class with few detections stays near the others
            offsets[label] = (values.median() - own.median()) * len(values) / (len(values) + 5)
        self.class_offsets.copy_(offsets)
        own = own - offsets[labels]
        unfamiliar = 1 - self.familiar
        if self.most_unfamiliar is not None:
            unfamiliar = min(unfamiliar, self.most_unfamiliar * images / max(len(own), 1))
        cut, median = own.quantile(own.new_tensor([unfamiliar, 0.5])).tolist() if len(own) else (-1.0, -1.0)
        cut = min(cut, self.highest_cut)
        self.familiar_similarity.copy_(torch.tensor([cut, max((median - cut) / 3, 0.02)]))

    def calibrate(self, images: Sequence[tuple[RoIOutputs, Tensor]], cfg: Mapping[str, Any]) -> None:
        found = [(rois.similarity[ok], top_class(rois)[ok]) for rois, ok in images if rois.similarity is not None]
        if found:
            similarities, labels = map(torch.cat, zip(*found, strict=True))
            self._calibrate_familiarity(similarities, labels, len(images))
        scores = torch.cat([self.scored(rois, cfg)[1].scores for rois, _ in images] + [torch.zeros(1)])
        allowed = torch.arange(len(self.alarm_thresholds)) * len(images) // STEPS
        self.alarm_thresholds.copy_(scores.sort(descending=True).values[allowed.clamp(max=len(scores) - 1)])

    def calibrate_known(self, threshold: float | None) -> None:
        self.chosen_known_thr.fill_(USUAL_KNOWN_THR if threshold is None else threshold)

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
        if rois.fit is not None:
            trust = trust * rois.fit / (named.sum(1) + 1e-4).sqrt()  # the refiner and the head share the verdict
        known = known_detections(rois, named * trust[:, None], cfg, self.known_thr)

        boxes, sure = rois.unknown_boxes, known.bboxes[known.scores >= self.known_thr]
        an_object = 1 - probabilities[:, -1]
        if self.strangers is not None:
            unknown_class = probabilities[:, rois.num_known : -1].sum(1)
            an_object = unknown_class + self.strangers * named.sum(1) * (1 - familiarity)
        scores = objectness * (an_object + 1e-4) ** self.foreground
        scores = scores * (1 - named.sum(1) * familiarity).clamp(min=0)
        apart = (overlaps(boxes, sure) < SAME_OBJECT).all(1)
        unknown = unknown_detections(rois, apart, scores, cfg, threshold)
        inside = overlaps(unknown.bboxes, torch.cat([sure, unknown.bboxes]), inside=True) > INSIDE
        unknown.scores = unknown.scores * (1 - self.part * inside.tril(sure.shape[0] - 1).any(1))
        return known, unknown[unknown.scores.argsort(descending=True, stable=True)]

    def forward(self, rois: RoIOutputs, cfg: Mapping[str, Any]) -> InstanceData:
        known_thr, threshold = self.operating_point(cfg)
        known, unknown = self.scored(rois, cfg, threshold)
        known.kept, unknown.kept = known.scores >= known_thr, unknown.scores > threshold
        return InstanceData.cat([known, unknown])
