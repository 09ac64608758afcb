"""Our faster modules give the values and gradients of the stock ones."""

import copy
import sys

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.backbones import ResNet
from mmdet.models.roi_heads import StandardRoIHead
from mmdet.models.roi_heads.bbox_heads import Shared2FCBBoxHead
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.registry import OPTIMIZERS
from mmengine.structures import InstanceData
from support import FP32, SMALL_RESNET, build_model, stock_model
from torchvision.ops import roi_align

from mmunkad.engine.schedule import fused
from mmunkad.models.fast.attention import AttentionByHead
from mmunkad.models.fast.bbox_head import FastBBoxHead
from mmunkad.models.fast.resnet import FoldedResNet
from mmunkad.models.fast.sampling import match_anchors, sample_rois
from mmunkad.models.fast_switch import FastPath
from mmunkad.models.frozen.trunk import FrozenViT
from mmunkad.recipes import CONFIGS

VIT = "vit_small_patch14_reg4_dinov2.lvd142m"


def samples(boxes_per_image, shape):
    batch = []
    for boxes in boxes_per_image:
        sample = DetDataSample(metainfo=dict(img_shape=shape, pad_shape=shape, ori_shape=shape, scale_factor=(1, 1)))
        boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
        sample.gt_instances = InstanceData(bboxes=boxes, labels=torch.zeros(len(boxes), dtype=torch.long))
        sample.proposals = InstanceData(bboxes=torch.cat([boxes + 1, torch.tensor([[60.0, 60, 90, 90]])]))
        batch.append(sample)
    return batch


def assert_same_gradients(ours, stock):
    stock_gradients = {name: value.grad for name, value in stock.named_parameters() if value.grad is not None}
    assert stock_gradients
    for name, gradient in stock_gradients.items():
        assert (ours.get_parameter(name).grad - gradient).norm() <= 5e-3 * gradient.norm() + 1e-7, name


@pytest.mark.parametrize("depth", [18, 50])
def test_folded_resnet(depth):
    torch.manual_seed(0)
    stock, ours = ResNet(depth, frozen_stages=1), FoldedResNet(depth=depth, frozen_stages=1)
    images = torch.randn(1, 3, 144, 120)
    with torch.no_grad():
        ours.eval()
        ours(images)  # what it folded now must not outlive these weights
        for module in stock.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                    tensor.uniform_(0.5, 1.5)
    ours.load_state_dict(stock.state_dict())
    outputs = []
    for model in (ours, stock):
        model.train()
        outputs.append(model(images))
        sum(maps.square().mean() for maps in outputs[-1]).backward()
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    assert_same_gradients(ours, stock)


@pytest.fixture(scope="module")
def twins():
    torch.manual_seed(0)
    stock = stock_model()
    ours = build_model("stage1_standard", trains=["backbone", "neck", "rpn_head", "roi_head"])
    assert ours.load_state_dict(stock.state_dict(), strict=False).unexpected_keys == []
    return ours, stock


def test_rpn_loss(twins):
    ours, stock = twins
    images, batch = torch.randn(2, 3, 128, 160), samples([[[0, 0, 40, 30], [30, 20, 160, 128]], []], (128, 160))
    ours.trains, losses = ("backbone", "neck", "rpn_head"), []
    for model, loss in ((ours, ours.loss), (stock, lambda x, b: stock.rpn_head.loss(stock.extract_feat(x), b))):
        model.train().zero_grad()
        torch.manual_seed(1)
        total, parts = model.parse_losses(loss(images, batch))
        total.backward()
        losses.append(parts)
    torch.testing.assert_close(*losses, atol=1e-5, rtol=1e-4)
    assert_same_gradients(ours, stock)


def test_the_rpn_loss_for_a_gpu(twins, monkeypatch):
    """With room for every anchor in the sample, chance has no part. The second image is smaller than the batch."""
    ours, stock = twins
    batch = samples([[[0, 0, 40, 30], [30, 20, 160, 128]], [[9, 9, 20, 90], [5, 5, 70, 60]], []], (128, 160))
    batch[1].set_metainfo({"pad_shape": (96, 128)})
    images, losses = torch.randn(3, 3, 128, 160), []
    for model, loss in ((ours, ours.rpn_head.batched_loss), (stock, stock.rpn_head.loss)):
        monkeypatch.setattr(model.rpn_head.sampler, "num", 100_000)
        model.train().zero_grad()
        total, parts = model.parse_losses(loss(model.extract_feat(images), batch))
        total.backward()
        losses.append(parts)
    torch.testing.assert_close(*losses, atol=1e-6, rtol=1e-4)
    assert_same_gradients(ours, stock)


@given(st.integers(0, 999), st.lists(st.integers(0, 5), min_size=1, max_size=3))
def test_anchors_get_the_stock_matches(seed, counts):
    torch.manual_seed(seed)
    anchors, *objects = (torch.randint(6, (n, 4)) + torch.tensor([0.0, 0, 6, 6]) for n in (40, *counts))  # many ties
    valid, assigner = torch.rand(len(counts), 40) < 0.8, MaxIoUAssigner(0.7, 0.3, min_pos_iou=0.3)
    for image, matched in enumerate(match_anchors(anchors, valid, objects, assigner)):
        truth = InstanceData(bboxes=objects[image], labels=torch.zeros(counts[image]).long())
        expected = assigner.assign(InstanceData(priors=anchors[valid[image]]), truth).gt_inds
        assert matched[valid[image]].tolist() == (expected - 1 + (expected > 0) * sum(counts[:image])).tolist()
        assert (matched[~valid[image]] == -2).all()


def test_detections(twins):
    images, results = torch.randn(1, 3, 128, 160), []
    twins[0].roi_head.test_cfg.rule = "none"
    for model in twins:
        sample = samples([[]], (128, 160))[0]
        del sample.proposals
        with torch.no_grad():
            results.append(model.eval().predict(images, [sample])[0].pred_instances[:20])
    ours, stock = results
    assert len(stock) == 20 and ours.labels.tolist() == stock.labels.tolist()
    torch.testing.assert_close((ours.bboxes, ours.scores), (stock.bboxes, stock.scores), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("config", ["stage4_unkad", "stage4_unkad_dinov2", "stage4_unkad_plus"])
def test_images_with_no_boxes_and_no_proposals(config):
    model = build_model(config, trains=["rpn_head", "roi_head"]).train()
    for boxes in ([[], []], [[], [[5, 5, 50, 60]]]):
        loss = model.parse_losses(model.loss(torch.randn(2, 3, 112, 112), samples(boxes, (112, 112))))[0]
        loss.backward()
        assert loss.isfinite()
        assert all(value.grad is not None for value in model.parameters() if value.requires_grad)  # as DDP needs
    (sample,) = samples([[]], (112, 112))
    sample.proposals = sample.proposals[:0]
    assert model.parse_losses(model.loss(torch.randn(1, 3, 112, 112), [sample]))[0].isfinite()
    model.rpn_head.test_cfg.min_bbox_size = 1000
    model.roi_head.test_cfg.rule = "none"
    with torch.no_grad():
        (sample,) = model.eval().predict(torch.randn(1, 3, 112, 112), samples([[]], (112, 112)))
    assert sample.pred_instances.bboxes.shape == (0, 4)


def test_the_frozen_trunk_is_timms_even_after_init_weights():
    trunk, reference = FrozenViT(VIT, 112, [7, 11]), timm.create_model(VIT, pretrained=True, img_size=112).eval()
    trunk.init_weights()
    images = torch.randn(1, 3, 112, 112)
    with torch.no_grad():
        expected = reference.forward_features(images)[:, 5:]
        exact, fast = (trunk(images.to(dtype))[0][:, 384:].flatten(2).mT for dtype in (torch.float32, torch.bfloat16))
    torch.testing.assert_close(exact, expected, atol=1e-4, rtol=1e-4)
    assert torch.cosine_similarity(fast.float(), expected, dim=2).mean() > 0.995


def test_attention_by_head():
    torch.manual_seed(0)
    stock = timm.models.vision_transformer.Attention(24, num_heads=3, qkv_bias=True)
    tokens = torch.randn(2, 9, 24, requires_grad=True)
    outputs = [attention(tokens) for attention in (AttentionByHead(stock), stock)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), tokens) for out in outputs))


@pytest.mark.parametrize("config", ["stage2_unkad", "stage2_unkad_plus"])
def test_box_head_loss(config):
    """With room for every proposal in the sample, chance has no part."""
    torch.manual_seed(0)
    model = build_model(config, trains=["roi_head"]).train()
    head, batch = model.roi_head, samples([[[0, 0, 40, 30], [30, 20, 99, 96]], [], [[62, 60, 90, 95]]], (112, 112))
    batch[0].gt_instances.labels, head.refiner = torch.tensor([3, 1]), None  # stock has no refiner to compare with
    maps, results = model.extract_feat(torch.randn(3, 3, 112, 112)), []
    for kind in (type(head), StandardRoIHead):
        losses = kind.loss(head, maps, [sample.proposals.clone() for sample in batch], batch)
        results.append((losses, torch.autograd.grad(model.parse_losses(losses)[0], list(head.parameters()))))
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@given(st.integers(0, 999), st.lists(st.tuples(st.integers(0, 40), st.integers(0, 4)), min_size=1, max_size=4))
def test_the_sample_has_the_stock_counts_and_matches(seed, sizes):
    torch.manual_seed(seed)
    candidates, objects = (
        [torch.rand(n, 4) * 9 + torch.tensor([0, 0, 9, 9]) for n in ns] for ns in zip(*sizes, strict=True)
    )
    rois, matched = sample_rois(candidates, objects, 0.5, 12, 3)
    assigner, sampler = MaxIoUAssigner(0.5, 0.5, match_low_quality=False), RandomSampler(12, 0.25, -1, False)
    for image, (boxes, truth) in enumerate(zip(candidates, objects, strict=True)):
        own, earlier = rois[:, 0] == image, sum(map(len, objects[:image]))
        boxes, truth = InstanceData(priors=boxes), InstanceData(bboxes=truth, labels=torch.zeros(len(truth)).long())
        stock = sampler.sample(assigner.assign(boxes, truth), boxes, truth)
        assert [(matched[own] >= 0).sum(), (matched[own] < 0).sum()] == [len(stock.pos_inds), len(stock.neg_inds)]
        expected = assigner.assign(InstanceData(priors=rois[own, 1:]), truth).gt_inds
        assert matched[own].tolist() == torch.where(expected > 0, expected - 1 + earlier, -1).tolist()
        assert len(set(map(tuple, rois[own].tolist()))) == own.sum()


def test_the_box_head_follows_its_weights_through_training_and_loading():
    torch.manual_seed(0)
    sizes = dict(in_channels=4, fc_out_channels=8, roi_feat_size=3, num_classes=2)
    ours, stock, x = (
        FastBBoxHead(unknown_logit=False, **sizes),
        Shared2FCBBoxHead(**sizes),
        torch.randn(5, 4, 3, 3),
    )

    def assert_same_answers():
        with torch.no_grad():
            torch.testing.assert_close(ours.eval()(x), stock(x))

    with torch.no_grad():
        ours.eval()(x)
    ours.load_state_dict(stock.state_dict())
    assert_same_answers()
    for head in (ours, stock):
        head.train()(x)[0].square().sum().backward()
        OPTIMIZERS.build(fused(dict(type="SGD", lr=0.1, params=list(head.parameters())))).step()
    assert_same_gradients(ours, stock)
    assert_same_answers()


@pytest.mark.parametrize("kind", ["PyramidRoIExtractor", "SingleRoIExtractor"])
def test_mmcvs_roi_align_gets_the_layout_that_it_assumes(kind):
    """Compiled MMCV reads any map as if it were channels-first, and says nothing."""
    torch.manual_seed(0)
    head = build_model("stage4_unkad").roi_head.eval()
    layer = dict(type="RoIAlign", output_size=7, sampling_ratio=2)
    head.bbox_roi_extractor = MODELS.build(dict(type=kind, roi_layer=layer, out_channels=32, featmap_strides=[4]))
    maps, rois = torch.randn(1, 32, 20, 24), torch.tensor([[0.0, 5, 9, 60, 70]])
    pooled = head._bbox_forward([maps.contiguous(memory_format=torch.channels_last)], rois)["bbox_feats"]
    torch.testing.assert_close(pooled, roi_align(maps, rois, 7, 0.25, 2, aligned=True))


@pytest.mark.parametrize("config", ["stage4_unkad", "stage4_unkad_plus"])
def test_one_switch_turns_every_fast_path_off_and_changes_no_result(config, monkeypatch):
    torch.manual_seed(0)
    model = build_model(config, trains=["rpn_head", "roi_head"])
    images, boxes = torch.randn(2, 3, 112, 112), [[[0, 0, 40, 30], [30, 20, 99, 96]], []]

    state = copy.deepcopy(model.state_dict())

    def results():
        torch.manual_seed(1)
        model.load_state_dict(state)  # training moves the refiner's BatchNorm statistics
        losses = model.parse_losses(model.train().loss(images, samples(boxes, (112, 112))))[1]
        with torch.no_grad():
            outputs = model.eval().network(images, torch.tensor([[112, 112]] * 2))
        return losses, outputs.objectness[:, :5], outputs.logits[:, :5], outputs.boxes[:, :5]

    fast = results()
    model.precision = "auto"
    model.set_fast(False)
    kernels = ("convolve", "conv_relu", "windows", "sample_rois", "pool_table", "pool_small_maps", "AttentionByHead")
    for module in (module for name, module in sys.modules.items() if name.startswith("mmunkad.models.")):
        for name in set(kernels) & vars(module).keys():
            monkeypatch.setattr(module, name, None)
    torch.testing.assert_close(results(), fast, atol=2e-3, rtol=1e-3)
    assert all(weight.is_contiguous() for weight in model.parameters())


def test_the_papers_plain_classes_take_the_same_weights():
    cfg = Config.fromfile(CONFIGS / "_base_/unkad.py")
    cfg.merge_from_dict(SMALL_RESNET | FP32 | {"model.roi_head.bbox_head.num_classes": 3})
    fast, plain = build_model("stage4_unkad").eval(), MODELS.build(cfg.model).eval()
    assert not any(isinstance(module, FastPath) for module in plain.modules())
    plain.load_state_dict(fast.state_dict())
    inputs = torch.randn(1, 3, 96, 128), torch.tensor([[120, 90]])
    with torch.no_grad():
        torch.testing.assert_close(
            *(model.network(*inputs).logits[:, :5] for model in (plain, fast)), atol=1e-3, rtol=1e-3
        )
