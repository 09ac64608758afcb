"""Faults and distributed runs, against real processes."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time

import numpy as np
import pytest
from support import FP32, TOOLS, options, run, runner, same, weights

from mmunkad.apis.stages import score_and_report
from mmunkad.checkpoints.run_directory import RunDirectory
from mmunkad.engine.hooks.labelling import PseudoLabelHook
from mmunkad.errors import UserError
from mmunkad.models.pretrained import PINNED, pretrained_model

pytestmark = pytest.mark.integration
RECIPE = "unkad_plus"


def train(work_dir, data, **overrides):
    return ["-m", "mmunkad", "train", "--recipe", RECIPE, *options(RECIPE, work_dir, data, **overrides)]


def kill_when(command, folder, pattern, env):
    with subprocess.Popen([sys.executable, *command], env=env, stdout=subprocess.DEVNULL) as process:
        while not any(folder.glob(pattern)):
            assert process.poll() is None, f"it ended before writing {pattern}"
            time.sleep(0.002)
        process.kill()


def test_killed_again_and_again_it_ends_with_the_same_model(trained, data, tmp_path):
    env = os.environ | {"MMUNKAD_CACHE": str(tmp_path / "cache")}
    command = train(tmp_path / "run", data, **{"default_hooks.checkpoint.seconds": 0.05})
    for moment in (
        "cache/features/*/*.npy",
        "run/stage1.partial/progress.pth",
        "run/stage1.partial/proposals.*",
        "run/stage2.partial/.*.partial",  # a checkpoint is being written
        "run/stage3.partial/pseudo_labels.json",
        "run/stage4.partial/progress.pth",
    ):
        kill_when(command, tmp_path, moment, env)
    assert "Resuming after step" in run(*command, env=env).stdout
    resumed, whole = weights(tmp_path / "run", 4), weights(trained(RECIPE), 4)
    assert [key for key in whole if not same(whole[key], resumed[key])] == []
    assert not list((tmp_path / "run").rglob("*.partial"))


def test_a_failed_write_is_named_and_keeps_the_finished_stages(trained, data, tmp_path):
    shutil.copytree(trained(RECIPE) / "stage1", tmp_path / "stage1")
    limit = (20_000_000,) * 2  # as on a full disk, no file can grow past this
    done = run(*train(tmp_path, data), check=False, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert done.returncode == 1 and "cannot be written" in done.stdout and "Traceback" not in done.stdout
    assert [path.parent.name for path in tmp_path.rglob("final.pth")] == ["stage1"]


def test_a_second_run_in_the_same_directory_is_refused(data, tmp_path):
    with RunDirectory(tmp_path).locked():
        done = run(*train(tmp_path, data), check=False)
    assert done.returncode == 1 and "another run is training here" in done.stdout


def test_two_runs_share_one_cold_cache(data, tmp_path):
    env = os.environ | {"MMUNKAD_CACHE": str(tmp_path / "cache"), "OMP_NUM_THREADS": "1"}
    commands = [[TOOLS / "train.py", f"stage1_{RECIPE}", *options(RECIPE, tmp_path / name, data)] for name in "ab"]
    processes = [subprocess.Popen([sys.executable, *command], env=env) for command in commands]
    assert [process.wait() for process in processes] == [0, 0]
    a, b = weights(tmp_path / "a", 1), weights(tmp_path / "b", 1)
    assert all(same(a[key], b[key]) for key in a)
    assert "features" in run("-m", "mmunkad", "cache", "--clear", env=env).stdout
    assert not list((tmp_path / "cache").rglob("*.npy"))


def test_a_nan_loss_stops_the_stage(data, tmp_path):
    with pytest.raises(UserError, match="NaN"):
        runner(f"stage1_{RECIPE}", tmp_path, data, **{"optim_wrapper.optimizer.lr": 1e30}).train()
    assert not (tmp_path / "stage1").exists()


def test_an_unreadable_image_is_named(data, tmp_path):
    broken = next((shutil.copytree(data, tmp_path / "shapes") / "train").glob("*.jpg"))
    os.truncate(broken, 900)
    with pytest.raises(UserError, match=broken.name):
        runner(f"stage1_{RECIPE}", tmp_path / "run", tmp_path / "shapes").train()


def test_with_no_network_the_error_says_how_to_bring_the_weights(data, tmp_path):
    from huggingface_hub import hf_hub_download

    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    command = [TOOLS / "train.py", f"stage1_{RECIPE}", *options(RECIPE, tmp_path / "run", data)]
    done = run(*command, check=False, env=env)
    assert done.returncode == 1 and "MMUNKAD_WEIGHTS=FOLDER" in done.stdout and "Traceback" not in done.stdout
    trunk = "vit_small_patch14_reg4_dinov2.lvd142m"
    for name, revision in ((trunk, PINNED[trunk][0]), ("resnet18.a1_in1k", "main")):
        (tmp_path / name).mkdir()
        pretrained_model(name)
        file = hf_hub_download(f"timm/{name}", "model.safetensors", revision=revision, local_files_only=True)
        shutil.copy(file, tmp_path / name / "model.safetensors")
    run(*command, env=env | {"MMUNKAD_WEIGHTS": str(tmp_path)})
    assert (tmp_path / "run/stage1/final.pth").is_file()


@pytest.mark.parametrize("recipe", ["unkad", RECIPE])
def test_two_processes_label_and_score_as_one_does(recipe, data, tmp_path):
    two, one, env = tmp_path / "two", tmp_path / "one", os.environ | {"MMUNKAD_CACHE": str(tmp_path / "cache")}
    command = ["-m", "mmunkad", "train", "--recipe", recipe, "--gpus", 2, "--device", "cpu"]
    assert "Scaling the original LR" in run(*command, *options(recipe, two, data, **FP32), env=env).stdout

    third = runner(f"stage3_{recipe}", two, data, **FP32)
    third.detector.load_state_dict(weights(two, 3))
    facts = PseudoLabelHook().close_stage(third.stage, third.loader)
    assert facts["tau_obj"] == pytest.approx(float(weights(two, 3)["rpn_head.tau_obj"]), abs=1e-4)
    folders = third.stage.partial, two / "stage3"
    labels = [json.loads((folder / "pseudo_labels.json").read_text())["annotations"] for folder in folders]
    rows = [[[box["image_id"], *box["bbox"]] for box in found] for found in labels]
    np.testing.assert_allclose(*rows, atol=0.1)

    score_and_report(runner(f"stage4_{recipe}", one, data, load_from=str(two / "stage4/final.pth"), **FP32))
    ours, theirs = (json.loads((work / "metrics.json").read_text())["results"][0] for work in (one, two))
    assert ours["images"] == 9 and ours == pytest.approx(theirs, abs=1e-3)
