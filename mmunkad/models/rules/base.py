"""The interface of a rejection rule, and the detections that follow from its verdict."""

import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import torch
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmunkad.errors import UserError
from mmunkad.models.outputs import NetworkOutputs, RoIOutputs
from mmunkad.ops.boxes import nms
from mmunkad.ops.traceable import Number, larger, smaller

USUAL_CAP = 100
CONFIDENT = 0.5


def capped(scores: Tensor, cap: Number, confident: float) -> Number:
    """How many of an image's detections to report, given their falling `scores`.

    The usual cap, or a larger one, is there to cut low scores, so in a crowded image it lets all `confident` ones pass.
    """
    return larger(cap, (scores >= confident).sum() * smaller(cap // USUAL_CAP, 1))


def known_detections(
    rois: RoIOutputs, scores: Tensor, cfg: Mapping[str, Any], confident: float = CONFIDENT
) -> InstanceData:
    """Threshold, NMS and cap for per-class scores (R, K). `roi` says which RoI each detection came from."""
    passing = (scores > cfg["score_thr"]).nonzero()
    roi, labels = passing[:, 0], passing[:, 1]
    boxes, scores = rois.boxes.expand(-1, rois.num_known, -1)[roi, labels], scores[roi, labels]
    best = nms(boxes, scores, cfg["nms"]["iou_threshold"], labels)
    best = best[: capped(scores[best], cfg["max_per_img"], confident)]
    return InstanceData(bboxes=boxes[best], scores=scores[best], labels=labels[best], roi=roi[best])


def unknown_detections(
    rois: RoIOutputs, unknown: Tensor, scores: Tensor, cfg: Mapping[str, Any], confident: float = math.inf
) -> InstanceData:
    """NMS and cap, of their own, for the RoIs that the mask `unknown` (R,) picks."""
    roi = unknown.nonzero()[:, 0]
    roi = roi[nms(rois.unknown_boxes[roi], scores[roi], cfg["unknown_nms_iou"])]
    roi = roi[: capped(scores[roi], cfg["max_unknown_per_img"], confident)]
    labels = torch.full_like(roi, rois.num_known)
    return InstanceData(bboxes=rois.unknown_boxes[roi], scores=scores[roi], labels=labels, roi=roi)


@MODELS.register_module()
class RejectionRule(nn.Module):
    """The rule that rejects nothing, and the base of the others."""

    perturbs_image = False  # then it has a run of the network to itself, and cannot use cached features
    chooses_known_thr = False  # then `calibrate_known` is called, and `calibrate` again after it

    def run_network(self, model: Any, inputs: Any, sizes: Tensor) -> NetworkOutputs:
        """A rule that needs more than the network's outputs wraps the network here."""
        return model.network(inputs, sizes)

    def prepare(self, num_known: int) -> None:
        """Called once, for a rule that stores something for each class."""

    def verdict(self, rois: RoIOutputs) -> tuple[Tensor, Tensor]:
        """Which RoIs are unknown (R,), and the score (R,) that each would have as an unknown detection."""
        return torch.zeros_like(rois.objectness, dtype=torch.bool), rois.objectness

    def calibrate(self, images: Sequence[tuple[RoIOutputs, Tensor]], cfg: Mapping[str, Any]) -> None:
        """Set the thresholds from held-out images: the outputs, and the RoIs of the correct known detections."""

    def calibrate_known(self, threshold: float | None) -> None:
        """Take the threshold on known scores that does best on the held-out images; None if none is correct."""

    def operating_point(self, cfg: Mapping[str, Any]) -> tuple[float, float | None]:
        """The threshold on known scores, and the rule's own if it has one."""
        return cfg["score_thr"], None

    def keep_known_from(self, score: float, cfg: MutableMapping[str, Any]) -> None:
        """Move the operating point's threshold on known scores."""
        cfg["score_thr"] = score

    def forward(self, rois: RoIOutputs, cfg: Mapping[str, Any]) -> InstanceData:
        """A rejected RoI gives one unknown detection and no known one. `kept` marks what passes the operating point."""
        unknown, unknown_scores = self.verdict(rois)
        scores = rois.logits.softmax(1)[:, : rois.num_known].masked_fill(unknown[:, None], -1)
        found = InstanceData.cat(
            [known_detections(rois, scores, cfg), unknown_detections(rois, unknown, unknown_scores, cfg)]
        )
        found.kept = torch.ones_like(found.labels, dtype=torch.bool)
        return found


def share_network_runs(rules: Mapping[str, RejectionRule]) -> list[dict[str, RejectionRule]]:
    """The rules in groups that can each use one run of the network."""
    plain = {name: rule for name, rule in rules.items() if not rule.perturbs_image}
    return [*[plain] * bool(plain), *({name: rule} for name, rule in rules.items() if rule.perturbs_image)]


class ThresholdRule(RejectionRule):
    """A rule that rejects the RoIs whose `confidence` is below τ.

    Args:
        keep: calibration sets τ so that this share of the correct known detections stays.
        threshold: τ by hand, in place of the calibrated one.
        spare_background: never reject a RoI whose top class is background.
    """

    calibrated: Tensor

    def __init__(self, keep: float = 0.95, threshold: float | None = None, spare_background: bool = False) -> None:
        super().__init__()
        self.keep, self.by_hand, self.spare_background = keep, threshold, spare_background
        self.register_buffer("calibrated", torch.tensor(math.nan))

    def confidence(self, rois: RoIOutputs) -> Tensor:
        """(R,), high for known objects."""
        raise NotImplementedError

    def unknown_score(self, confidence: Tensor) -> Tensor:
        return 1 - confidence

    @property
    def threshold(self) -> float:
        threshold = float(self.calibrated) if self.by_hand is None else self.by_hand
        if math.isnan(threshold):
            raise UserError(
                f"{type(self).__name__} has no threshold in this model: run stage 4 with the rule in its config "
                "(a finished stage only calibrates again), or set the rule's `threshold`"
            )
        return threshold

    def operating_point(self, cfg: Mapping[str, Any]) -> tuple[float, float | None]:
        return cfg["score_thr"], self.threshold

    def calibrate(self, images: Sequence[tuple[RoIOutputs, Tensor]], cfg: Mapping[str, Any]) -> None:
        values = torch.cat([self.confidence(rois)[correct] for rois, correct in images]).sort(descending=True).values
        self.calibrated.fill_(
            float(values[max(math.ceil(self.keep * len(values)), 1) - 1]) if len(values) else math.nan
        )

    def verdict(self, rois: RoIOutputs) -> tuple[Tensor, Tensor]:
        confidence = self.confidence(rois)
        unknown = confidence < self.threshold
        return unknown & ~rois.is_background if self.spare_background else unknown, self.unknown_score(confidence)
