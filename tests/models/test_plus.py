"""The parts of UNKAD+, by hand."""

import math
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import build_model
from torchvision.ops import box_iou

from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.plus.localisation import LocalisationLoss, SideDistanceCoder, centreness
from mmunkad.models.plus.memory import ClassMemory
from mmunkad.models.plus.novelty import NoveltyRule
from mmunkad.models.plus.rpn_head import off_peak_penalty

CFG = dict(score_thr=0.01, nms=dict(iou_threshold=0.5), max_per_img=100, unknown_nms_iou=0.5, max_unknown_per_img=100)


def test_centreness_by_hand():
    points, box = torch.tensor([[4.0, 2], [2, 2], [2, 1], [9, 2]]), torch.tensor([[0.0, 0, 8, 4]])
    assert centreness(points, box)[0].tolist() == pytest.approx([1, (2 / 6) ** 0.5, (2 / 6 * 1 / 3) ** 0.5, 0])


def test_the_coder_by_hand():
    coder, prior, box = SideDistanceCoder(), torch.tensor([[8.0, 8, 12, 12]]), torch.tensor([[6.0, 8, 11, 18]])
    assert coder.encode(prior, box).exp()[0].tolist() == pytest.approx([2, 1, 0.5, 4])
    assert coder.decode(prior, coder.encode(prior, box))[0].tolist() == pytest.approx([6, 8, 11, 18])


def test_a_small_object_inside_a_large_one_gets_the_small_prior():
    priors = (torch.tensor([[50.0], [500]]) + torch.zeros(4))[:, None] + torch.tensor(
        [[-8, -8, 8, 8], [-40, -40, 40, 40]]
    )
    boxes = torch.tensor([[0.0, 0, 100, 100], [45, 45, 55, 55]])
    index, wanted, _, _ = LocalisationLoss().targets(priors, [boxes[:0], boxes])
    assert index.tolist() == [4, 5] and torch.equal(wanted, boxes.flip(0))


def test_memory_by_hand():
    memory = ClassMemory(num_known=2, channels=2, neighbours=2)
    memory.examples[0, :3], memory.examples[1, 0] = (
        torch.tensor([[1, 0], [0.5, 0.875], [0.25, 1]]),
        torch.tensor([0, 1]),
    )
    assert memory(torch.tensor([[1.0, 0]]), torch.tensor([0])).tolist() == [0.75]
    assert memory(torch.tensor([[0.6, 0.8]]), torch.tensor([1])).tolist() == pytest.approx([0.8])


def random_rois(count=40):
    corners = torch.rand(count, 2) * 100
    boxes = torch.cat([corners, corners + 10 + torch.rand(count, 2) * 40], 1)
    return RoIOutputs(
        2, 0, boxes, torch.randn(count), torch.randn(count, 4) * 3, boxes[:, None], None, torch.rand(count)
    )


@given(st.integers(0, 999), st.sampled_from([0, 0.2, 1, 3]))
def test_held_out_images_get_the_stated_false_alarms_and_one_box_an_object(seed, rate):
    torch.manual_seed(seed)
    rule, images = NoveltyRule(false_alarms=rate), [(random_rois(), torch.arange(10)) for _ in range(5)]
    rule.prepare(2)
    rule.calibrate(images, CFG)
    kept = [found[found.kept] for found in (rule(rois, CFG) for rois, _ in images)]
    assert sum(int((found.labels == 2).sum()) for found in kept) == rate * 5
    assert all((box_iou(f.bboxes[f.labels == 2], f.bboxes[f.labels < 2]) < 0.5).all() for f in kept)


@pytest.mark.parametrize(("similarity", "label"), [(0.8, 0), (0.2, 2), (None, 0)])
def test_a_confident_name_on_an_unfamiliar_object_becomes_unknown(similarity, label):
    rule = NoveltyRule()
    rule.prepare(2)
    rule.familiar_similarity.copy_(torch.tensor([0.5, 0.05]))
    rule.alarm_thresholds.fill_(0.05)
    logits, similar = torch.tensor([[9.0, 0, 0, 0]]), similarity and torch.tensor([similarity])
    found = rule(replace(random_rois(1), logits=logits, objectness=torch.ones(1), similarity=similar), CFG)
    assert found.labels[found.kept].tolist() == [label]


def test_the_localisation_loss_by_hand():
    """Two points with one prior each. The first is the centre of a box, and predicts a quarter of its area."""
    priors, box = torch.tensor([[[10.0, 10, 30, 30]], [[110, 10, 130, 30]]]), torch.tensor([[0.0, 0, 40, 40]])
    losses = LocalisationLoss(background=0.05)(
        torch.tensor([[1.0, 0]]), torch.zeros(1, 2, 4), priors, SideDistanceCoder(), [box]
    )
    weight, fit, score = 1 / (1 + 2), 0.25, 1 / (1 + math.exp(-1))
    cross_entropy = -fit * math.log(score) - (1 - fit) * math.log(1 - score)
    assert float(losses["loss_rpn_bbox"]) == pytest.approx(2 * (1 - fit) * weight)
    assert float(losses["loss_rpn_cls"]) == pytest.approx(0.8 * cross_entropy * weight + 2 * 0.05 * math.log(2) / 2)


def test_a_score_is_lowered_by_its_gap_to_the_best_next_to_it():
    logits = torch.tensor([[[[5.0, 4, 0, 1, 2]]]])
    assert off_peak_penalty(logits, 3).flatten().tolist() == [5, 1, -12, -2, 2]
    head = build_model("stage4_unkad_plus").rpn_head
    assert torch.equal(head.objectness(logits), off_peak_penalty(logits, head.test_cfg.off_peak))


@torch.no_grad()
def test_the_second_look_averages_the_head_on_proposals_and_on_its_own_boxes():
    torch.manual_seed(0)
    head, x, sizes = (
        build_model("stage4_unkad_plus_format_1").roi_head.eval(),
        [torch.randn(1, 768, 8, 8)],
        torch.tensor([[112] * 2]),
    )
    proposals = torch.tensor([[[10.0, 10, 60, 70], [30, 40, 100, 90]]])
    head.second_look = False
    first = head.outputs(x, proposals, torch.zeros(1, 2), sizes)
    second = head.outputs(x, first.boxes[:, :, 0], torch.zeros(1, 2), sizes)
    head.second_look = True
    both = head.outputs(x, proposals, torch.zeros(1, 2), sizes)
    assert not torch.allclose(first.logits, second.logits)
    torch.testing.assert_close(
        (both.logits, both.boxes), ((first.logits + second.logits) / 2, (first.boxes + second.boxes) / 2)
    )


@pytest.mark.parametrize(("similarity", "label"), [(0.9, 0), (0.1, 2)])
def test_no_kept_detection_of_a_crowded_image_is_cut(similarity, label):
    rule = NoveltyRule()
    rule.prepare(2)
    rule.familiar_similarity.copy_(torch.tensor([0.5, 0.05]))
    rule.alarm_thresholds.fill_(0.3)
    boxes = torch.arange(144.0)[:, None] * 20 + torch.tensor([0, 0, 10, 10])
    logits, scores = torch.tensor([[9.0, 0, 0, 0]] * 144), torch.full((144,), similarity)
    rois = RoIOutputs(2, 0, boxes, torch.ones(144), logits, boxes[:, None], None, scores)
    found = rule(rois, CFG)
    assert found.labels[found.kept].tolist() == [label] * 144
    assert len(rule(rois, CFG | dict(max_per_img=5, max_unknown_per_img=5))) <= 10
