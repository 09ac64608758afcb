"""What release 0.1.0 stored still opens, and gives what it gave. tests/data/README.md describes the files."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.apis import inference_detector, init_detector
from support import weights

import mmunkad
from mmunkad.apis.stages import RunOptions, build_runner
from mmunkad.cli.main import main

pytestmark = pytest.mark.integration
PHOTO = "data/train_000.jpg"


@pytest.fixture
def expected(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parents[1] / "data/format_1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text())


def assert_same_detections(found, expected):
    ours, theirs = (
        np.column_stack([side.get(key) for key in ("labels", "scores", "bboxes")]) for side in (found, expected)
    )
    close = (abs(ours[:, None] - theirs) <= [0, 1e-3, 0.1, 0.1, 0.1, 0.1]).all(2)  # equal scores may swap places
    assert len(ours) == len(theirs) > 0 and close.any(0).all() and close.any(1).all()


@pytest.mark.parametrize("model", ["finished", "resnet", "resnet/stage4/final.pth", "unkad_plus.safetensors"])
def test_a_model_gives_the_same_detections(expected, model):
    (sample,) = mmunkad.OpenSetDetector(model, precision="fp32")(PHOTO, keep_all=True)
    assert_same_detections(sample.pred_instances, expected[model.partition("/")[0]])


@pytest.mark.parametrize("run", ["finished", "resnet"])
def test_a_stored_config_file_still_serves_mmdetections_tools_and_ours(expected, run):
    config, checkpoint = f"{run}/stage4/config.py", f"{run}/stage4/final.pth"
    found = inference_detector(init_detector(config, checkpoint, device="cpu"), PHOTO).pred_instances
    assert_same_detections(found, expected[run])
    figures = build_runner(config, RunOptions(data="data", work_dir="tested"), load_from=checkpoint).test()
    assert figures["open_set/test/known_objects"] > 0


@pytest.mark.parametrize(("run", "recipe"), [("finished", "unkad_plus"), ("resnet", "unkad")])
def test_a_finished_run_is_not_trained_again_and_loses_nothing(expected, run, recipe, capsys):
    before = {path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}
    mmunkad.train("data", run, recipe=recipe, cfg_options=expected["settings"][run])
    assert capsys.readouterr().out.count("is already finished") == 4
    assert before <= {path.read_bytes() for path in Path(run).rglob("*") if path.is_file()}


def test_a_stopped_run_resumes(expected, capsys):
    mmunkad.train("data", "stopped", cfg_options=expected["settings"]["stopped"])
    said = capsys.readouterr().out
    assert "Stage 1 is already finished" in said and "Resuming after step 3" in said
    key = "roi_head.bbox_head.fc_cls.weight"
    torch.testing.assert_close(weights("stopped", 2)[key], weights("finished", 2)[key], atol=1e-3, rtol=0)
    assert sorted(path.name for path in Path("stopped/stage2").glob("[!.]*")) == ["config.py", "final.pth"]


def test_a_run_inside_its_data_is_not_read_as_data(expected, capsys):
    for path in Path("finished").iterdir():
        path.rename(Path("data", path.name))
    main(["check", "data"])
    report = capsys.readouterr().out
    assert "12 images" in report and "3 classes" in report and report.count("warning: ") == 1


def test_todays_config_still_tests_an_older_model(expected):
    options = RunOptions(data="data", work_dir="tested", cfg_options=expected["settings"]["finished"])
    figures = build_runner("stage4_unkad_plus", options, load_from="finished/stage4/final.pth").test()
    assert figures["open_set/test/known_objects"] > 0


def test_other_data_in_an_older_runs_folder_gets_todays_recipe(expected, data):
    def recipe_for(path):
        options = RunOptions(data=path, work_dir="finished", cfg_options=expected["settings"]["finished"])
        return build_runner("stage1_unkad_plus", options).stage.cfg.model.backbone.type

    assert (recipe_for("data"), recipe_for(data)) == ("FrozenViT", "TiledViT")
