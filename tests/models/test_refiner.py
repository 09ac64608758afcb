import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from support import build_model
from torchvision.ops import box_iou, roi_align

from mmunkad.models.inputs import Detail, DetailedMaps
from mmunkad.models.plus.refiner import PixelRefiner, Refined, crops
from mmunkad.models.plus.refiner_loss import Examples, draw_examples, refiner_loss
from mmunkad.models.plus.roi_head import boxes_to_refine, with_second_opinion


def objects(*boxes, label=0):
    return InstanceData(bboxes=torch.tensor(boxes).float().view(-1, 4), labels=torch.full((len(boxes),), label))


def test_crops_equal_roi_align_on_the_detailed_image():
    pixels = torch.randint(256, (3, 90, 120), dtype=torch.uint8)
    boxes = torch.tensor([[5.0, 4, 31, 20], [12.5, 3, 20, 27]])
    expected = roi_align(pixels[None].flip(1).float(), [boxes * 3], 16, sampling_ratio=1, aligned=True)
    torch.testing.assert_close(crops(Detail(pixels, (40, 30)), boxes, 16), expected, atol=0.02, rtol=0)


def test_a_second_opinion_changes_the_name_and_not_the_background():
    logits, opinion = torch.tensor([0.4, 0.1, 0.5]).log(), torch.tensor([1 / 17, 16 / 17]).log()
    assert with_second_opinion(logits, opinion).softmax(0).tolist() == pytest.approx([1 / 6, 1 / 3, 0.5])


def test_the_loss_by_hand():
    """A known box that covers half of its object, a pseudo-label that is hit, and a box on nothing."""
    wanted = torch.tensor([[0.0, 0, 10, 10]] * 3)
    refined = Refined(
        torch.tensor([[0.0, 0, 5, 10], [0, 0, 10, 10], [50, 50, 60, 60]]), torch.zeros(3, 2), torch.ones(3)
    )
    losses = refiner_loss(refined, Examples([], torch.tensor([0.6, 0.6, 0]), wanted, torch.tensor([0, 1, 0])), 1)
    fit = math.log(1 + math.e) - (0.5 + 1 + 0) / 3
    assert [float(loss) for loss in losses.values()] == pytest.approx([4 * 0.5, 0.5 * math.log(2), 2 * fit], abs=1e-5)


@given(st.integers(0, 999), st.integers(1, 40))
def test_drawn_boxes_carry_the_object_of_their_own_image(seed, count):
    torch.manual_seed(seed)
    truth = [objects([0, 0, 30, 30], label=2), objects(), objects([50, 50, 90, 90], label=1)]
    corners = torch.rand(3, 30, 2) * 60
    drawn = draw_examples(truth, list(torch.cat([corners, corners + 35], 2)), count)
    images = torch.cat([torch.full((len(own),), index) for index, own in enumerate(drawn.boxes)])
    assert len(images) == count and (drawn.overlaps[images == 1] == 0).all()
    for index in (0, 2):
        torch.testing.assert_close(
            drawn.overlaps[images == index], box_iou(drawn.boxes[index], truth[index].bboxes)[:, 0]
        )
        assert (drawn.labels[(images == index) & (drawn.overlaps > 0)] == truth[index].labels).all()


def test_it_learns_sides_and_classes_that_only_the_pixels_show():
    torch.manual_seed(0)
    refiner = PixelRefiner(num_classes=2, in_channels=4, mean_channels=4, stride=14, size=32, context=1.7)
    optimizer = torch.optim.AdamW(refiner.parameters(), 2e-3)

    def trial():
        corners, labels = torch.randint(15, 25, (16, 2)), torch.arange(16) % 2
        truth = torch.cat([corners, corners + torch.randint(12, 20, (16, 2))], 1)
        pixels = torch.zeros(16, 3, 56, 56, dtype=torch.uint8)
        for image, (x1, y1, x2, y2), label in zip(pixels, truth, labels, strict=True):
            image[label, y1:y2, x1:x2] = 220
        rough = truth + torch.empty(16, 4).uniform_(-3, 3)
        x = DetailedMaps.of([torch.zeros(16, 4, 4, 4)], [Detail(image, (56, 56)) for image in pixels])
        return refiner(x, list(rough[:, None])), Examples([], box_iou(rough, truth).diag(), truth.float(), labels)

    for _ in range(60):
        optimizer.zero_grad()
        sum(refiner_loss(*trial(), num_known=2).values()).backward()
        optimizer.step()
    refined, examples = trial()
    assert examples.overlaps.mean() < 0.75 and box_iou(refined.boxes, examples.objects).diag().mean() > 0.85
    assert torch.equal(refined.logits.argmax(1), examples.labels)


@pytest.mark.parametrize(("boxes", "proposals"), [([], 5), ([[10, 10, 14, 15]], 0), ([], 0)])
def test_no_boxes_and_no_proposals_give_every_weight_a_finite_gradient(boxes, proposals):
    model = build_model("stage4_unkad_plus").train()
    sample = DetDataSample(gt_instances=objects(*boxes), metainfo=dict(img_shape=(112, 112)))
    sample.proposals = InstanceData(bboxes=torch.tensor([[20.0, 20, 60, 70]]).repeat(proposals, 1))
    data = model.data_preprocessor(dict(inputs=[torch.zeros(3, 112, 112, dtype=torch.uint8)], data_samples=[sample]))
    model.parse_losses(model.loss(data["inputs"], data["data_samples"]))[0].backward()
    assert all(weight.grad.isfinite().all() for weight in model.roi_head.refiner.parameters())


def test_only_the_refiner_learns_the_exact_box_of_a_tiny_object():
    model, tiny = build_model("stage4_unkad_plus"), objects([10, 10, 14, 40])
    assert model.as_learnt(tiny.bboxes).tolist() == [[5, 10, 19, 40]]
    tiny.exact_bboxes, tiny.bboxes = tiny.bboxes, model.as_learnt(tiny.bboxes)
    drawn = draw_examples([tiny], [tiny.bboxes], 20)
    assert drawn.overlaps.max() == 1 and drawn.objects.unique(dim=0).tolist() == [[10, 10, 14, 40]]


@pytest.mark.parametrize(("confident", "refined"), [(10, 64), (120, 180)])
def test_no_object_of_a_crowded_photo_is_left_without_the_refiner(confident, refined):
    boxes, scores = torch.arange(300.0)[:, None] * 20 + torch.tensor([0, 0, 10, 10]), torch.linspace(0.9, 0.1, 300)
    chosen = boxes_to_refine(boxes, scores, (torch.arange(300) < confident).float(), 64)
    assert chosen.tolist() == list(range(refined))
