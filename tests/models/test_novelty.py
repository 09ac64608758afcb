"""The parts of UNKAD+, by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

from mmunkad.cache.mosaics import with_mosaics
from mmunkad.datasets.task import load_task
from mmunkad.models.outputs import RoIOutputs
from mmunkad.models.plus.localisation import LocalisationLoss, SideDistanceCoder, centreness
from mmunkad.models.plus.memory import ClassMemory
from mmunkad.models.rules import NoveltyRule
from mmunkad.runtime.images import read_image

CFG = dict(score_thr=0.01, nms=dict(iou_threshold=0.5), max_per_img=100, unknown_nms_iou=0.5, max_unknown_per_img=100)


def test_centreness_by_hand():
    points, box = torch.tensor([[4.0, 2], [2, 2], [2, 1], [9, 2]]), torch.tensor([[0.0, 0, 8, 4]])
    assert centreness(points, box)[0].tolist() == pytest.approx([1, (2 / 6) ** 0.5, (2 / 6 * 1 / 3) ** 0.5, 0])


def test_the_coder_by_hand():
    coder, prior, box = SideDistanceCoder(), torch.tensor([[8.0, 8, 12, 12]]), torch.tensor([[6.0, 8, 11, 18]])
    assert coder.encode(prior, box).exp()[0].tolist() == pytest.approx([2, 1, 0.5, 4])
    assert coder.decode(prior, coder.encode(prior, box), (15, 99))[0].tolist() == pytest.approx([6, 8, 11, 15])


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
    logits, looks = torch.tensor([[9.0, 0, 0, 0]]), similarity and torch.tensor([similarity])
    found = rule(replace(random_rois(1), logits=logits, objectness=torch.ones(1), similarity=looks), CFG)
    assert found.labels[found.kept].tolist() == [label]


def test_mosaic_boxes_lie_on_their_objects(data):
    images = load_task(path=data).train
    source = next(record for record in images.images if len(record.boxes))
    mosaic = with_mosaics(replace(images, images=(source,)), share=1, most=9, grids=[2], size=224).images[1]

    def colours(record):
        pixels = read_image(record.path)
        return [pixels[y1:y2, x1:x2].mean((0, 1)) for x1, y1, x2, y2 in record.boxes.round().astype(int)]

    np.testing.assert_allclose(colours(mosaic), colours(source) * 4, atol=8)
    assert mosaic.labels.tolist() == source.labels.tolist() * 4
