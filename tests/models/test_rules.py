import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmunkad.errors import UserError
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.rules import DirectRule, EnergyRule, MSPRule, ODINRule, RejectionRule

CFG = dict(score_thr=0.05, nms=dict(iou_threshold=0.5), max_per_img=100, unknown_nms_iou=0.5, max_unknown_per_img=100)


def rois_with(probabilities, objectness=None, regressions=1):
    """Two known classes. The RoIs lie apart, and regression moves each by a pixel."""
    logits = torch.tensor(probabilities).log()
    proposals = torch.arange(len(logits))[:, None] * 20 + torch.tensor([0.0, 0, 10, 10])
    objectness = torch.tensor(objectness or [0.0] * len(logits))
    return RoIOutputs(2, 1.0, proposals, objectness, logits, (proposals + 1)[:, None].repeat(1, regressions, 1))


def labels_by_roi(found):
    return sorted(zip(found.roi.tolist(), found.labels.tolist(), strict=True))


# Columns: two known classes, unknown, background.
KNOWN, UNKNOWN, BACKGROUND = [0.9, 0.02, 0.04, 0.04], [0.3, 0.01, 0.6, 0.09], [0.01, 0.01, 0.01, 0.97]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (RejectionRule(), [(0, 0), (1, 0)]),
        (DirectRule(), [(0, 0), (1, 2), (2, 2)]),
        (DirectRule(by_objectness=False), [(0, 0), (1, 2)]),
        (DirectRule(by_class=False), [(0, 0), (1, 0), (2, 2)]),
        (MSPRule(threshold=0.5), [(0, 0), (1, 2)]),  # the unknown logit's 0.6 is not a confidence
        (EnergyRule(threshold=math.log(0.5)), [(0, 0), (1, 2), (2, 2), (3, 2)]),
        (EnergyRule(threshold=math.log(0.5), spare_background=True), [(0, 0), (1, 2)]),
    ],
)
def test_verdicts_by_hand(rule, expected):
    rois = rois_with([KNOWN, UNKNOWN, BACKGROUND, BACKGROUND], objectness=[5.0, 0.0, 1.5, 1.0])
    assert labels_by_roi(rule(rois, CFG)) == expected


@pytest.mark.parametrize(
    ("rule", "score"),
    [(DirectRule(), 1 / (1 + math.exp(9))), (MSPRule(threshold=0.5), 0.7), (EnergyRule(threshold=0.0), 1 / 1.31)],
)
def test_unknown_scores_by_hand_and_below_score_thr(rule, score):
    assert rule(rois_with([UNKNOWN], [-9.0]), CFG).scores.tolist() == pytest.approx([score], rel=1e-5)


@pytest.mark.parametrize(("regressions", "box"), [(1, [1, 1, 11, 11]), (2, [0, 0, 10, 10])])
def test_an_unknown_box_is_the_class_agnostic_regression_or_else_the_proposal(regressions, box):
    assert DirectRule()(rois_with([UNKNOWN], regressions=regressions), CFG).bboxes.tolist() == [box]


def test_unknown_detections_never_displace_known_ones():
    found = DirectRule()(rois_with([UNKNOWN] * 5 + [KNOWN] * 3), CFG | dict(max_per_img=3, max_unknown_per_img=2))
    assert found.labels.tolist() == [0, 0, 0, 2, 2]


@given(st.integers(1, 200), st.floats(0.01, 1))
def test_calibration_keeps_the_stated_share_and_no_more(count, keep):
    tops = torch.linspace(0.5, 0.99, count).tolist()
    rois, rule = rois_with([[top, (1 - top) / 2, (1 - top) / 2] for top in tops]), MSPRule(keep=keep)
    rule.calibrate([(rois, torch.arange(count))], CFG)
    assert (~rule.verdict(rois)[0]).sum() == math.ceil(keep * count)


def test_rules_say_what_they_lack():
    with pytest.raises(UserError, match="no threshold"):
        MSPRule()(rois_with([KNOWN]), CFG)
    with pytest.raises(UserError, match="unknown logit"):
        DirectRule()(rois_with([[0.2, 0.3, 0.5]]), CFG)


def test_odin_by_hand_without_gradients_enabled():
    weights = torch.tensor([[2.0, -3.0], [0.0, 0.0], [0.0, 0.0]])  # the first class wins, and grows along (+, -)
    image = torch.tensor([[1.0, 0]], requires_grad=True)
    logits = image @ weights.T
    with torch.no_grad():
        assert ODINRule(epsilon=0.01).nudge(image, logits, 2)[0].tolist() == pytest.approx([0.01, -0.01])
