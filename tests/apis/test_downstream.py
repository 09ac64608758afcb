"""A finished model in other people's tools."""

import json
import os
import pickle
import shutil
import sys
from importlib.machinery import PathFinder

import mmcv
import numpy as np
import pytest
import torch
from mmdet.apis import DetInferencer, inference_detector, init_detector
from mmengine.model import BaseModel
from mmengine.runner import Runner
from mmengine.structures import InstanceData
from support import KNOWN, MMDET, TOOLS, options, run, small

import mmunkad
from mmunkad.datasets.task import load_task
from mmunkad.errors import UserError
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


RULE = """
from mmdet.registry import MODELS

from mmunkad.models.rules import ThresholdRule


@MODELS.register_module()
class MaxLogitRule(ThresholdRule):
    def confidence(self, rois):
        return rois.logits[:, : rois.num_known].amax(1).sigmoid()
"""


def test_a_users_own_rule(trained, data, tmp_path):
    """The example in docs/method.md."""
    shutil.copytree(trained("unkad_dinov2"), tmp_path / "run")
    (tmp_path / "my_rules.py").write_text(RULE)
    (tmp_path / "stage4_mine.py").write_text(
        '_base_ = __import__("mmunkad").config_path("stage4_unkad_dinov2")\n'
        'custom_imports = dict(imports=["mmunkad.register", "my_rules"])\n'
        'model = dict(roi_head=dict(rules=dict(own=dict(type="MaxLogitRule"))), test_cfg=dict(rcnn=dict(rule="own")))'
    )
    env = os.environ | {"PYTHONPATH": os.pathsep.join([".", *sys.path])}
    trained_again = run(TOOLS / "train.py", "stage4_mine.py", *options("dinov2", "run", data), cwd=tmp_path, env=env)
    assert "only its closing pass" in trained_again.stdout
    detect = ["-m", "mmunkad", "detect", data / "test", "--model", "run", "--out", "out"]
    assert "import the module that registers it" in run(*detect, check=False, cwd=tmp_path).stdout
    run(*detect, "--custom-imports", "my_rules", cwd=tmp_path)
    assert any(entry["unknown"] for entry in json.loads((tmp_path / "out/detections.json").read_text()))


def test_our_data_set_and_metric_work_in_a_stock_runner(data, tmp_path):
    class Oracle(BaseModel):
        def forward(self, inputs, data_samples, mode):
            for sample in data_samples:
                record = images.images[sample.img_id]
                boxes, labels = torch.tensor(record.boxes), torch.tensor(record.labels).clamp(max=3)
                sample.pred_instances = InstanceData(bboxes=boxes, labels=labels, scores=torch.ones(len(labels)))
            return data_samples

    source = dict(path=str(data), known=KNOWN.split(","))
    images = load_task(**source).tests["test"]
    pipeline = [dict(type="LoadImageFromFile"), dict(type="Resize", scale=(64, 64)), dict(type="PackDetInputs")]
    dataset = dict(type="OpenSetDataset", data=source, split="test", test_mode=True, pipeline=pipeline)
    loader = dict(dataset=dataset, sampler=dict(type="DefaultSampler", shuffle=False))
    testing = dict(test_dataloader=loader, test_cfg={}, test_evaluator=dict(type="OpenSetMetric"))
    figures = Runner(Oracle(), str(tmp_path), default_scope="mmdet", **testing).test()
    assert [figures[f"open_set/test/{name}"] for name in ("mAP", "U_F1")] == pytest.approx([100, 100])


def test_our_tools_take_mmdetections_options(trained, data, tmp_path):
    shutil.copytree(trained("unkad_dinov2"), tmp_path / "run")
    arguments = ["stage4_unkad_dinov2", *options("dinov2", "run", data)]
    said = run(TOOLS / "train.py", *arguments, "--amp", "--auto-scale-lr", "--resume", cwd=tmp_path).stdout
    assert "--amp: " in said and "already finished" in said
    run(TOOLS / "test.py", *arguments, "--out", "found.pkl", "--show-dir", "shown", cwd=tmp_path)
    found = pickle.loads((tmp_path / "found.pkl").read_bytes())
    assert len(found) == len(list((tmp_path / "shown").glob("*.jpg"))) == 9 and "pred_instances" in found[0]


def test_a_config_is_found_only_where_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert mmunkad.config_path("configs/stage4_unkad.py") == mmunkad.config_path("stage4_unkad")
    with pytest.raises(UserError, match="no such config"):
        mmunkad.config_path("typo/stage4_unkad.py")
    (tmp_path / "stage4_unkad.py").touch()
    assert mmunkad.config_path(tmp_path / "stage4_unkad.py") == str(tmp_path / "stage4_unkad.py")
