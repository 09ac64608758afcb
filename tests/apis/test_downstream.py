"""A finished model in other people's tools."""

import json
import os
import pickle
import shutil
from importlib.machinery import PathFinder

import mmcv
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from support import KNOWN, MMDET, run, small

import mmunkad
from mmunkad.evaluation.metric import OpenSetMetric

pytestmark = pytest.mark.integration
COMPILED = PathFinder.find_spec("_ext", mmcv.__path__) is not None


@pytest.mark.parametrize("recipe", ["unkad", "unkad_dinov2", "unkad_plus"])
def test_mmdetections_inference_gives_our_detections(recipe, trained, data, tmp_path, monkeypatch):
    model, photo = shutil.copy(trained(recipe) / "stage4/final.pth", tmp_path), str(data / "test/test_002.jpg")
    monkeypatch.setenv("MMUNKAD_WEIGHTS", str(tmp_path / "nowhere"))  # the file alone must do
    ours = mmunkad.OpenSetDetector(model, device="cpu")(photo, keep_all=True)[0].pred_instances
    assert len(ours) > 0
    config, checkpoint = mmunkad.config_path(model), mmunkad.checkpoint_path(model)
    inferencer = DetInferencer(config, checkpoint, device="cpu", show_progress=False)
    drawn = []
    monkeypatch.setattr(inferencer.visualizer, "draw_texts", lambda text, *_, **__: drawn.append(text))
    (theirs,) = inferencer(photo, out_dir=str(tmp_path), pred_score_thr=0)["predictions"]
    assert theirs["labels"] == ours.labels.tolist()
    np.testing.assert_allclose(theirs["bboxes"], ours.bboxes, atol=1e-3)
    assert [text.split(":")[0] for text in drawn] == [[*KNOWN.split(","), "unknown"][n] for n in theirs["labels"]]
    direct = inference_detector(init_detector(config, checkpoint, device="cpu"), photo).pred_instances
    torch.testing.assert_close(direct.scores, ours.scores)


def test_a_config_elsewhere_inherits_ours_and_runs_in_mmdetections_tools(trained, data, tmp_path):
    for stage in (1, 2, 3):
        shutil.copytree(trained("unkad_dinov2") / f"stage{stage}", tmp_path / f"run/stage{stage}")
    (tmp_path / "mine.py").write_text(
        '_base_ = __import__("mmunkad").config_path("stage4_unkad_dinov2")\n'
        f"data = dict(path={str(data)!r}, known={KNOWN.split(',')})\n"
        'work_dir = "run"\n'
        "stage = dict(max_iters=3)\n"
        f"model = dict(backbone=dict(size={small('dinov2')['model.backbone.size']}))\n"
    )
    run(MMDET / "tools/train.py", "mine.py", cwd=tmp_path)
    assert (tmp_path / "run/stage4/final.pth").is_file()
    if COMPILED:
        run(MMDET / "tools/test.py", "mine.py", "run/stage4/final.pth", "--out", "found.pkl", cwd=tmp_path)
        assert len(pickle.loads((tmp_path / "found.pkl").read_bytes())) == 9
        assert json.loads((tmp_path / "run/metrics.json").read_text())["results"][0]["images"] == 9


def test_the_metric_works_with_a_stock_data_sets_samples():
    metric = OpenSetMetric(num_known=1)
    metric.dataset_meta = {"classes": ("cat", "zebra")}
    cat, zebra = [0.0, 0, 10, 10], [50.0, 50, 70, 70]
    truth = dict(bboxes=torch.tensor([cat, zebra]), labels=torch.tensor([0, 1]))
    found = dict(bboxes=torch.tensor([zebra, zebra, cat]), scores=torch.tensor([0.9, 0.8, 0.7]), labels=torch.zeros(3))
    metric.process(None, [dict(img_path="a.jpg", ori_shape=(99, 99), gt_instances=truth, pred_instances=found)])
    figures = metric.evaluate(1)
    assert (figures["open_set/test/WI_no_rej"], figures["open_set/test/A_OSE"]) == (200, 2)


def test_both_stacks_give_the_same_detections(trained, data):
    """Runs on one stack, with the other's interpreter in MMUNKAD_OTHER_PYTHON."""
    if "MMUNKAD_OTHER_PYTHON" not in os.environ:
        pytest.skip("MMUNKAD_OTHER_PYTHON is not set")
    models = [str(trained("unkad")), str(trained("unkad_dinov2")), "unkad_plus"]
    photos = [str(data / f"test/test_00{index}.jpg") for index in range(3)]
    program = (
        "import json, mmunkad\n"
        f"detectors = [mmunkad.OpenSetDetector(model, precision='fp32') for model in {models}]\n"
        f"found = [sample.pred_instances for detector in detectors for sample in detector({photos}, keep_all=True)]\n"
        "print(json.dumps([[f.labels.tolist(), f.scores.tolist(), f.bboxes.tolist()] for f in found]))"
    )
    here = json.loads(run("-c", program).stdout.splitlines()[-1])
    there = json.loads(run("-c", program, python=os.environ["MMUNKAD_OTHER_PYTHON"]).stdout.splitlines()[-1])
    for ours, theirs in zip(here, there, strict=True):
        a, b = (np.column_stack(found) for found in (ours, theirs))
        assert len(a) == len(b) > 0
        close = (abs(a[:, None] - b) <= [0, 1e-3, 0.1, 0.1, 0.1, 0.1]).all(2)  # equal scores may swap places
        assert close.any(0).all() and close.any(1).all()
