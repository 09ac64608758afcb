"""How UNKAD+ lets the data decide its pseudo-labels and its thresholds."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import runner

from mmunkad.engine.hooks.screening import Screen
from mmunkad.evaluation.curves import best_f1_threshold
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.plus.novelty import NoveltyRule
from mmunkad.models.plus.pseudo_labels import best_proposals, break_even, usual_distances

CFG = dict(score_thr=0.01, nms=dict(iou_threshold=0.5), max_per_img=100, unknown_nms_iou=0.5, max_unknown_per_img=100)
ANNOTATED = np.linspace(0.5, 0.9, 41)


def test_labels_stop_where_boxes_without_annotation_come_thick():
    others = np.array([0.855, 0.755, *np.linspace(0.695, 0.1, 300)])
    assert break_even(ANNOTATED, others, cost=4) == pytest.approx(0.7)


def test_labels_are_never_as_weak_as_the_weakest_annotated_objects():
    assert break_even(ANNOTATED, np.array([0.52]), cost=4) == pytest.approx(0.56)
    assert break_even(np.zeros(0), np.array([0.9]), cost=4) == np.inf


def test_each_found_object_gets_its_best_proposal():
    proposals = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 12], [50, 50, 60, 60]])
    annotated, logits = torch.tensor([[80.0, 80, 90, 90], [0, 0, 10, 10]]), torch.tensor([1.0, 2, 3])
    assert best_proposals(proposals, logits, annotated).tolist() == [1]
    assert best_proposals(proposals[:0], logits[:0], annotated).tolist() == []


def test_a_class_with_few_objects_stays_near_the_others():
    distances, labels = torch.tensor([1.0] * 20 + [4] * 5), torch.tensor([0] * 20 + [1] * 5)
    assert usual_distances(distances, labels, 3).tolist() == pytest.approx([1, 2, 1])


def test_the_known_threshold_lies_in_the_gap_between_right_and_wrong():
    scores, correct = np.array([0.1, 0.9, 0.7, 0.3]), np.array([False, True, True, False])
    assert best_f1_threshold(scores, correct, objects=2) == pytest.approx(0.5)
    assert best_f1_threshold(scores, correct & False, objects=2) is None


def rois_with(unknown_logits):
    """Distinct boxes that are background but for their unknown logit."""
    count = len(unknown_logits)
    boxes = torch.arange(float(count))[:, None] * 20 + torch.tensor([0, 0, 10, 10])
    logits = torch.tensor([[-9.0, logit, 0] for logit in unknown_logits])
    return RoIOutputs(1, 0, boxes, torch.zeros(count), logits, boxes[:, None])


@pytest.mark.parametrize("unknown", [0, 1, 7])
def test_the_default_threshold_keeps_as_many_unknown_objects_as_there_are(unknown):
    rule, rois = NoveltyRule(false_alarms=None, foreground=0.5, strangers=0.2), rois_with([2] * unknown + [-6] * 9)
    rule.prepare(1)
    rule.calibrate([(rois, torch.zeros(0, dtype=torch.long))], CFG)
    assert int(rule(rois, CFG).kept.sum()) == unknown


def test_crowded_images_have_no_more_unfamiliar_objects_than_others():
    rois = replace(rois_with([0] * 1000), similarity=torch.linspace(0, 1, 1000))
    for most, unfamiliar in ((None, 60), (5, 5)):
        rule = NoveltyRule(most_unfamiliar=most)
        rule.prepare(1)
        rule.calibrate([(rois, torch.arange(1000))], CFG)
        assert int((rule.familiarity(rois) < 0.5).sum()) == unfamiliar


@pytest.mark.integration
def test_the_screen_passes_hidden_objects_and_stops_known_ones_and_those_at_the_edge(trained, data):
    stage = runner("stage1_unkad_plus", trained("unkad_plus"), data)
    stage.train()
    screen, images = Screen.calibrated(stage.loader, stage.stage.task, 0.85), stage.stage.task.tests["test"]
    passed, all_known = [], []
    for index, batch in stage.loader.batches(stage.loader.dataset(images), ""):
        record = images.images[index]
        rows = np.column_stack([record.boxes, record.labels < 3]).astype(np.float32)
        passed += screen(batch, rows)[:, 4].tolist()
        all_known += rows[:, 4].tolist()
        edges = np.float32([[0, 50, 60, 110, 1], [50, 50, 110, 110, 2], [50, 170, 110, 220, 3]])
        assert replace(screen, least_distances=None)(batch, edges)[:, 4].tolist() == [2]
    assert passed.count(0) > 0.5 * all_known.count(0) and passed.count(1) < 0.25 * all_known.count(1)


def test_among_near_copies_a_slightly_different_object_is_still_familiar():
    copies, covered = (replace(rois_with([0] * 50), similarity=torch.full((50,), value)) for value in (0.99, 0.93))
    for highest, familiar in ((1, False), (0.85, True)):
        rule = NoveltyRule(highest_cut=highest)
        rule.prepare(1)
        rule.calibrate([(copies, torch.arange(50))], CFG)
        assert bool(rule.familiarity(covered)[0] > 0.5) == familiar
