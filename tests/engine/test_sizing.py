"""Sizes that follow the data, and images of unlike shapes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.transforms import Compose
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from PIL import Image
from support import FP32, KNOWN, runner

import mmunkad
from mmunkad.apis.stages import RunOptions, build_runner, score_stage
from mmunkad.cache.features import pixels_path, read_features, write_features
from mmunkad.datasets.transforms import size_in_patches
from mmunkad.engine.sizing import augmented_count, largest_object_size, tiles_for
from mmunkad.errors import UserError
from mmunkad.structures.records import ImageRecord, ImageSet


def squares(*sides_by_class):
    """One image of 1,000 x 1,000 pixels, with squares of these sides."""
    sides, no = np.concatenate(sides_by_class), np.zeros(sum(map(len, sides_by_class)), bool)
    labels = np.repeat(np.arange(len(sides_by_class)), list(map(len, sides_by_class)))
    record = ImageRecord("a", Path("a"), 1000, 1000, sides[:, None] * np.float32([0, 0, 1, 1]), labels, no, no)
    return ImageSet("train", ("a", "b"), 2, (record,))


@pytest.mark.parametrize(
    ("sides", "tiles"),
    [
        ([[300] * 8], 1),
        ([[50] * 8], 2.5),  # 50 x 50 patches, over 32 x 32
        ([[300] * 20, [50]], 2.5),  # a rare class counts
        ([[50] * 3 + [300] * 5], 2.5),  # and so do the small ones of one class
        ([[300] * 20 + [2]], 1),  # but not a stray box
        ([[5] * 8], 4),
    ],
)
def test_tiles_follow_the_small_objects(sides, tiles):
    assert tiles_for(squares(*sides), tile_patches=1024, object_patches=2.5, most_tiles=4) == tiles


def test_small_data_sets_get_more_augmented_images():
    assert [augmented_count(images, 2, 2000, 2) for images in (100, 400, 5000)] == [200, 600, 0]


@given(st.integers(50, 9000), st.floats(0.1, 10), st.integers(500, 5000))
def test_resizing_keeps_the_shape_and_gives_the_area(height, shape, patches):
    width = round(height * shape)
    across, down = size_in_patches(width, height, patches, 14)
    assert across % 14 == down % 14 == 0
    assert across / down == pytest.approx(width / height, rel=0.09)
    assert across * down == pytest.approx(patches * 14**2, rel=0.09)


@pytest.mark.parametrize(("later", "detail"), [([], (3, 112, 448)), ([dict(type="RandomFlip", prob=1.0)], None)])
def test_the_detail_is_kept_only_while_it_matches_the_input(later, detail):
    init_default_scope("mmdet")
    pipeline = Compose([dict(type="ResizeToPatches", patches=64, detail=2), *later, dict(type="PackOpenSetInputs")])
    packed = pipeline({"img": np.zeros((500, 2000, 3), np.uint8)})
    assert packed["inputs"].shape == (3, 56, 224)
    assert getattr(packed["data_samples"].get("detail"), "shape", None) == detail


def test_features_of_unlike_shapes_are_padded_with_zeros(tmp_path):
    features = [torch.randn(*shape, 3).half() for shape in ((2, 5), (4, 3), (4, 5))]
    for index, own in enumerate(features):
        write_features(tmp_path / f"{index}.npy", own)
    batch = read_features([tmp_path / f"{index}.npy" for index in range(3)])
    for index, own in enumerate(features):
        assert torch.equal(batch.one_image(index).maps[0].permute(1, 2, 0), own)
        assert batch.maps[index].count_nonzero() == own.count_nonzero()


def test_the_usual_largest_object_by_hand():
    images = [squares(sides).images[0] for sides in ([100, 500], [200], [10, 20, 900])]
    crowd = replace(images[2], crowd=np.ones(3, bool))
    assert largest_object_size(replace(squares([1]), images=(crowd, *images, crowd))) == pytest.approx(0.5)


@pytest.mark.integration
def test_images_of_unlike_shapes_give_the_same_cached_live_alone_and_in_a_batch(trained, data, tmp_path):
    run, records = trained("unkad_plus"), []
    stage = runner("stage4_unkad_plus", tmp_path / "run", data, load_from=str(run), **FP32)
    sizes = (540, 180), (100, 150), (3, 2000)  # none has the pixels for a closer look, which a batch does not take
    for record, size in zip(stage.stage.task.train.images, sizes, strict=False):
        Image.open(record.path).resize(size).save(path := tmp_path / record.path.name)
        records.append(replace(record, path=path, width=size[0], height=size[1]))
    detector, images = mmunkad.OpenSetDetector(run, precision="fp32"), replace(stage.stage.task.train, images=records)
    stage.loader.model = model = detector.model
    alone = [sample.pred_instances for sample in detector([each.path for each in records], keep_all=True)]
    batch = detector.prepare([each.path for each in records])
    with torch.no_grad():
        together = model.postprocess(model.network(batch.inputs, batch.sizes), batch.views)
        cached = model.test_step(pseudo_collate([stage.loader.dataset(images)[index] for index in range(3)]))
    for one, of_batch, of_cache in zip(alone, together, cached, strict=True):
        torch.testing.assert_close((one.bboxes, one.scores), (of_batch.bboxes, of_batch.scores))
        torch.testing.assert_close(one.scores[:1], of_cache.pred_instances.scores[:1], atol=0.01, rtol=0)

    pixels = pixels_path(stage.loader.fill_cache(images)[0])
    whole = pixels.read_bytes()
    pixels.write_bytes(whole[:-9])
    assert pixels_path(stage.loader.fill_cache(images)[0]).read_bytes() == whole


@pytest.mark.parametrize(
    ("config", "setting", "problem"),
    [
        ("stage1_unkad_plus", {"sizing.tiles": 0}, "sizing.tiles is 0"),
        ("stage1_unkad_plus", {"augmented.count": -1}, "augmented.count is -1"),
        ("stage1_unkad_dinov2", {"sizing.tiles": 2}, "only in a recipe like unkad_plus"),
    ],
)
def test_a_size_that_cannot_work_is_refused(config, setting, problem, data, tmp_path):
    with pytest.raises(UserError, match=problem):
        runner(config, tmp_path, data, **setting)


@pytest.mark.integration
@pytest.mark.parametrize("by_file", [False, True])
def test_a_model_is_tested_at_the_size_that_it_was_trained_at(trained, data, tmp_path, monkeypatch, by_file):
    run, tested = trained("unkad_plus"), []
    monkeypatch.setattr("mmunkad.apis.stages.score_and_report", tested.append)
    options = RunOptions(
        data, known=KNOWN, work_dir=tmp_path if by_file else run, cfg_options={"model.backbone.size": 112}
    )
    assert build_runner("stage4_unkad_plus", options).stage.cfg.sizing.tiles > 1
    score_stage(options, "stage4_unkad_plus", None, None, load_from=str(run) if by_file else None)
    assert tested[0].loader.test_pipeline[1].patches == 8 * 8


def test_without_a_refiner_no_box_is_grown(data, tmp_path):
    assert runner("stage1_unkad_plus", tmp_path, data, **{"model.roi_head.refiner": None}).detector.least_box_size == 0
