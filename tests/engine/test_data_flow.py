import itertools
import os
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.transforms import Compose
from mmengine.registry import init_default_scope
from PIL import Image
from support import FP32, runner

from mmunkad.cache.features import CachedFeatures, read_features, reading_ahead, write_features
from mmunkad.datasets.sampler import ResumableSampler
from mmunkad.engine.schedule import in_steps, step_count
from mmunkad.errors import UserError


@given(st.integers(0, 9999))
def test_proposals_follow_crops_and_flips(seed):
    init_default_scope("mmdet")
    np.random.seed(seed)
    image = np.zeros((60, 80, 3), np.uint8)
    image[10:30, 44:70] = 255
    pipeline = [
        dict(type="RandomCrop", crop_type="relative_range", crop_size=(0.3, 0.3), allow_negative_crop=True),
        dict(type="Resize", scale_factor=2.0, interpolation="nearest"),
        dict(type="RandomFlip", prob=0.9, direction=["horizontal", "vertical", "diagonal"]),
        dict(type="PackOpenSetInputs"),
    ]
    packed = Compose(pipeline)({"img": image, "stored_proposals": np.array([[44, 10, 70, 30, 0]], np.float32)})
    ys, xs = packed["inputs"][0].nonzero(as_tuple=True)
    white = [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]] if len(xs) else []
    torch.testing.assert_close(packed["data_samples"].proposals.bboxes, torch.tensor(white).float().view(-1, 4))


@given(st.integers(1, 9), st.integers(0, 40))
def test_the_sampler_resumes_where_it_stopped(size, start):
    whole = list(itertools.islice(ResumableSampler(range(size), seed=1), 60))
    assert sorted(whole[:size]) == list(range(size))
    assert list(itertools.islice(ResumableSampler(range(size), seed=1, start=start), 60 - start)) == whole[start:]


def test_schedules_scale_with_the_data():
    stage = dict(epochs=2, min_iters=200, max_iters=None)
    assert [step_count(stage, images, 8) for images in (50, 100_000)] == [200, 25_000]
    assert step_count(stage | dict(max_iters=7), 50, 8) == 7
    assert in_steps(dict(milestones=[0.75, 10]), 200) == dict(by_epoch=False, begin=0, end=200, milestones=[150, 10])


@pytest.fixture
def loader_and_images(data, tmp_path):
    def make(**overrides):
        stage = runner("stage1_unkad_dinov2", tmp_path / "run", data, **overrides)
        records = stage.stage.task.train.images[:2]
        copies = [replace(r, path=tmp_path / r.path.name) for r in records]
        for record, copy in zip(records, copies, strict=True):
            shutil.copy(record.path, copy.path)
        return stage.loader, replace(stage.stage.task.train, images=tuple(copies))

    return make


LETTERBOX = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(112, 112), keep_ratio=True),
    dict(type="Pad", size=(112, 112)),
    dict(type="PackOpenSetInputs"),
]


@pytest.mark.parametrize(("overrides", "pipeline"), [({}, None), (FP32, None), (FP32, LETTERBOX)])
def test_cached_and_live_features_and_boxes_agree(loader_and_images, overrides, pipeline):
    loader, images = loader_and_images(**overrides)
    loader.test_pipeline = pipeline or loader.test_pipeline
    for record in images.images:
        Image.open(record.path).resize((448, 224)).save(record.path)
    images = replace(images, images=tuple(replace(record, width=448) for record in images.images))
    datasets = [loader.dataset(images, as_pixels=live, test_mode=False) for live in (False, True)]
    for (index, cached), (_, live) in zip(*(list(loader.batches(dataset, "")) for dataset in datasets), strict=True):
        assert isinstance(cached.inputs, CachedFeatures) and live.inputs.shape == (1, 3, 112, 112)
        assert cached.views == live.views and live.views[0].size == (112, 56 if pipeline else 112)
        features = (loader.model.extract_feat(batch.inputs) for batch in (cached, live))
        torch.testing.assert_close(*features, rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(*(dataset[index]["data_samples"].gt_instances.bboxes for dataset in datasets))


def test_a_changed_image_trunk_or_size_is_never_served(loader_and_images, monkeypatch):
    monkeypatch.setattr("mmunkad.cache.digests.SETTLED_SECONDS", -1)
    loader, images = loader_and_images()
    files = loader.fill_cache(images)
    written = [file.stat().st_mtime_ns for file in files]
    assert [file.stat().st_mtime_ns for file in loader.fill_cache(images)] == written

    path = images.images[0].path
    stat = path.stat()
    Image.open(path).rotate(90).save(path)
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert [a == b for a, b in zip(loader.fill_cache(images), files, strict=True)] == [False, True]

    state = loader.model.state_dict()
    loader.model.load_state_dict(state | {"backbone.vit.norm.bias": state["backbone.vit.norm.bias"] + 1})
    other_trunk = loader.fill_cache(images)[1]
    assert other_trunk.read_bytes() != files[1].read_bytes()
    assert loader_and_images(**{"model.backbone.size": 98})[0].fill_cache(images)[1] not in (files[1], other_trunk)


def test_a_cut_off_cache_file_is_computed_again(loader_and_images):
    loader, images = loader_and_images()
    file = loader.fill_cache(images)[0]
    whole = file.read_bytes()
    file.write_bytes(whole[:1000])
    assert loader.fill_cache(images)[0].read_bytes() == whole


def test_free_disk_is_checked_first(loader_and_images, monkeypatch, tmp_path):
    monkeypatch.setenv("MMUNKAD_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    loader, images = loader_and_images()
    with pytest.raises(UserError, match=r"need .* GB"):
        loader.fill_cache(images)
    assert not list((tmp_path / "cache").rglob("*.npy"))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("damaged", [0, 2])
def test_features_come_back_as_written_and_a_cut_file_is_named_and_dropped(tmp_path, dtype, damaged):
    features, paths = torch.randn(3, 4, 5, 6).to(dtype), [tmp_path / f"{name}.npy" for name in "abc"]
    for path, own in zip(paths, features, strict=True):
        write_features(path, own)
    assert torch.equal(read_features(paths).maps.permute(0, 2, 3, 1), features)
    paths[damaged].write_bytes(paths[damaged].read_bytes()[:-2])
    with pytest.raises(UserError, match=paths[damaged].name):
        read_features(paths)
    assert [path.exists() for path in paths] == [index != damaged for index in range(3)]


@given(st.lists(st.integers(0, 1), max_size=40))
def test_reading_ahead_keeps_the_order_and_passes_over_a_lost_file(indices):
    assert list(reading_ahead(indices, [Path(__file__), Path(__file__).with_name("lost")])) == indices
