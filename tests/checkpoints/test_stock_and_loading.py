import ctypes
import json
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import timm
import torch
from mmengine.logging import MessageHub
from safetensors.torch import save_file
from support import runner, same, stock_model, weights

import mmunkad
from mmunkad.checkpoints.model_file import load_model, save_model
from mmunkad.checkpoints.pth import load_pth
from mmunkad.checkpoints.zoo import WEIGHTS
from mmunkad.errors import UserError
from mmunkad.models.pretrained import PINNED

pytestmark = pytest.mark.integration
CLS = "roi_head.bbox_head.fc_cls.weight"


@pytest.fixture(scope="module")
def stock(tmp_path_factory, trained):
    """A stock model's checkpoint as MMEngine writes it, with its classes in another order than the data's."""
    state, ours = stock_model().state_dict(), weights(trained("standard"), 4)
    state = {key: ours[key] for key in state}
    for name, rows in (("fc_cls", [2, 0, 1, 3]), ("fc_reg", [8, 9, 10, 11, *range(8)])):
        for kind in ("weight", "bias"):
            state[f"roi_head.bbox_head.{name}.{kind}"] = state[f"roi_head.bbox_head.{name}.{kind}"][rows]
    hub = MessageHub("stock")
    hub.update_scalar("train/loss", 1.0)
    path = tmp_path_factory.mktemp("stock") / "epoch_12.pth"
    meta = {"dataset_meta": {"classes": ("tent", "ball", "crate")}, "cfg": "raise SystemExit"}
    torch.save({"meta": meta, "state_dict": state, "message_hub": hub.state_dict()}, path)
    return path


def test_rules_apply_to_a_stock_checkpoint(stock, trained, data, tmp_path):
    overrides = {"stage.stock_checkpoint": stock, "stage.max_iters": 0}
    runner("rules_for_stock", tmp_path, data, **overrides).train()
    ours, original = weights(tmp_path, 4), weights(trained("standard"), 4)
    assert all(same(ours[key], original[key]) for key in original if "tau_obj" not in key)  # thresholds too
    figures = runner("rules_for_stock", tmp_path, data, **overrides, **{"model.test_cfg.rcnn.rule": "energy"}).test()
    assert figures["open_set/test/FP_u"] > 0


def test_a_stock_checkpoint_enters_at_step_3_and_gains_the_unknown_class(stock, trained, data, tmp_path):
    runner("stage3_from_stock", tmp_path, data, **{"stage.stock_checkpoint": stock}).train()
    assert torch.equal(weights(tmp_path, 3)[CLS][[0, 1, 2, 4]], weights(trained("standard"), 4)[CLS])
    runner("stage4_unkad", tmp_path, data).train()
    assert not torch.equal(weights(tmp_path, 4)[CLS][3], weights(tmp_path, 3)[CLS][3])
    assert "open_set/test/U_F1" in runner("stage4_unkad", tmp_path, data).test()


def test_other_labelling_settings_train_a_stock_checkpoint_again(stock, data, tmp_path):
    settings = {"stage.stock_checkpoint": stock, "stage.max_iters": 4}
    runner("stage3_from_stock", tmp_path, data, **settings).train()
    before = weights(tmp_path, 3)["rpn_head.rpn_cls.weight"]
    runner("stage3_from_stock", tmp_path, data, **settings, **{"stage.labelling.deviations": -3}).train()
    assert not torch.equal(weights(tmp_path, 3)["rpn_head.rpn_cls.weight"], before)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mappings from /proc")
def test_no_file_of_a_stage_is_mapped_when_its_folder_is_renamed(stock, data, tmp_path, monkeypatch):
    """Windows would refuse the rename."""
    rename, mapped = Path.rename, []

    def watched(path, target):
        mapped.append([line for line in Path("/proc/self/maps").read_text().splitlines() if str(tmp_path) in line])
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", watched)
    for steps in (1, 2):
        runner(
            "stage3_from_stock", tmp_path, data, **{"stage.stock_checkpoint": stock, "stage.max_iters": steps}
        ).train()
    assert mapped == [[], [], []]


@pytest.mark.parametrize("zoo", [False, True])
def test_a_model_with_zeroed_bytes_is_refused(trained, tmp_path, zoo):
    path = shutil.copy(
        WEIGHTS / "unkad_plus.safetensors" if zoo else trained("unkad_plus") / "stage4/final.pth", tmp_path
    )
    with open(path, "r+b") as file:
        file.seek(5_000_000)
        file.write(bytes(4_000_000))
    for use in (mmunkad.OpenSetDetector, mmunkad.checkpoint_path):
        with pytest.raises(UserError, match="is damaged"):
            use(path)


def test_the_zoo_refuses_another_trunk_of_the_same_shape(tmp_path, monkeypatch):
    (name,) = PINNED
    (tmp_path / name).mkdir()
    save_file(timm.create_model(name).state_dict(), tmp_path / name / "model.safetensors")
    monkeypatch.setenv("MMUNKAD_WEIGHTS", str(tmp_path))
    with pytest.raises(UserError, match="holds other weights"):
        mmunkad.OpenSetDetector()


def test_a_model_from_before_a_stopped_retraining_is_not_used_unasked(trained, data, tmp_path):
    run = shutil.copytree(trained("unkad_dinov2"), tmp_path / "run")
    runner("stage2_unkad_dinov2", run, data, **{"stage.max_iters": 2}).train()
    with pytest.raises(UserError, match="a new training was stopped halfway"):
        mmunkad.OpenSetDetector(run)
    with pytest.raises(UserError, match="a new training was stopped halfway"):
        runner("stage4_unkad_dinov2", run, data).test()
    assert mmunkad.OpenSetDetector(run / "stage4/final.pth").known == ("ball", "crate", "tent")


def test_a_stock_checkpoint_of_other_classes_is_refused(stock, data, tmp_path, monkeypatch):
    monkeypatch.setattr("support.KNOWN", "ball,crate")
    with pytest.raises(UserError, match="differ in tent"):
        runner("rules_for_stock", tmp_path, data, **{"stage.stock_checkpoint": stock}).train()


def test_loading_weights_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesAFolder()}, tmp_path / "model.pth")
    with pytest.raises(UserError, match="refused"):
        load_pth(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_a_stored_config_names_only_registered_modules(trained, tmp_path):
    state, record = load_model(trained("unkad") / "stage4/final.pth")
    config = json.loads(record.config)
    config["model"]["neck"] = {"type": "os.mkdir", "path": str(tmp_path / "ran")}
    save_model(tmp_path / "model.pth", state, replace(record, config=json.dumps(config)))
    with pytest.raises(UserError, match="not a registered module"):
        mmunkad.OpenSetDetector(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_half_a_checkpoint_and_a_later_format_are_named(trained, tmp_path):
    path = shutil.copy(trained("unkad") / "stage4/final.pth", tmp_path / "model.pth")
    content = torch.load(path, weights_only=True)
    os.truncate(path, 100_000)
    with pytest.raises(UserError, match=r"model\.pth: not a whole"):
        load_model(path)
    content["meta"]["mmunkad"]["format"] = 99
    torch.save(content, path)
    with pytest.raises(UserError, match="upgrade mmunkad"):
        load_model(path)


@pytest.mark.skipif(sys.platform != "linux", reason="OpenMP is found through the process's own symbols")
def test_training_gets_all_its_threads_whatever_opencv_asked_for(tmp_path, data):
    openmp = ctypes.CDLL(None)
    openmp.omp_set_dynamic(1)
    runner("stage1_unkad", tmp_path, data)
    assert openmp.omp_get_dynamic() == 0
