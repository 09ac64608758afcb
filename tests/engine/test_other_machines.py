"""Other systems, simulated on this one."""

import json
import os

import pytest
import torch
from support import FP32, TOOLS, options, run, runner, same, weights

pytestmark = pytest.mark.integration


def test_a_device_that_mmengine_prefers_is_left_alone(data, tmp_path, monkeypatch):
    """As MPS is on a Mac. Nothing can be computed on `meta`, so any use of it fails."""
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "meta")
    for stage in (1, 2, 3, 4):
        runner(f"stage{stage}_unkad_plus", tmp_path, data, **{"stage.max_iters": 3}).train()
    assert runner("stage4_unkad_plus", tmp_path, data).test()["open_set/test/known_objects"] > 0


def test_asking_for_the_cpu_needs_no_environment_variable(data, tmp_path, monkeypatch):
    """Windows takes an empty CUDA_VISIBLE_DEVICES for none at all."""
    monkeypatch.setattr("mmengine.device.utils.DEVICE", "cuda")
    before = os.environ.get("CUDA_VISIBLE_DEVICES")
    assert runner("stage1_unkad", tmp_path, data, device="cpu").detector.device == torch.device("cpu")
    assert os.environ.get("CUDA_VISIBLE_DEVICES") == before


def test_spawned_loader_workers_give_the_same_stage(trained, data, tmp_path):
    workers = {f"{kind}_dataloader.num_workers": 1 for kind in ("train", "test")}
    arguments = options("plus", tmp_path, data, **workers, **{"env_cfg.mp_cfg.mp_start_method": "spawn"})
    # A script with no import of ours at its top, as a notebook is; it says when a worker starts.
    script = tmp_path / "script.py"
    script.write_text(
        f"print(__name__)\nif __name__ == '__main__':\n    exec(open({str(TOOLS / 'train.py')!r}).read())"
    )
    assert run(script, "stage1_unkad_plus", *arguments).stdout.count("__mp_main__") >= 2
    spawned, plain = weights(tmp_path, 1), weights(trained("unkad_plus"), 1)
    assert all(same(spawned[key], plain[key]) for key in plain)


RANKS = """
import sys
import torch
from mmengine.dist import all_gather_object, get_rank

from mmunkad.apis.stages import RunOptions, build_runner
from mmunkad.cli.options import add_run_options, argparse, run_options

parser = argparse.ArgumentParser()
add_run_options(parser)
options = RunOptions(**run_options(parser.parse_args()) | {"launcher": "pytorch"})
for stage in (1, 2):
    model = build_runner(f"stage{stage}_unkad_dinov2", options).train()
first, second = all_gather_object(model.roi_head.bbox_head.fc_cls.weight.detach())
assert torch.equal(first, second)
build_runner("stage2_unkad_dinov2", options, **{"model.test_cfg.rcnn.rule": "none"}).test()
"""


def test_processes_with_their_own_seeds_and_folders_agree(data, tmp_path):
    """The second works in a folder of its own, as on another node, and does not see half of the cache."""
    setup = (
        "import os, pathlib\n"
        f"os.chdir(os.path.join({str(tmp_path)!r}, os.environ['RANK']))\n"
        "exists = pathlib.Path.exists\n"
        "if os.environ['RANK'] == '1':\n"
        "    pathlib.Path.exists = lambda p: exists(p) and not (p.suffix == '.npy' and p.name < '8')\n"
    )
    (tmp_path / "ranks.py").write_text(setup + RANKS)
    for rank in "01":
        (tmp_path / rank).mkdir()
    settings = FP32 | {"stage.max_iters": 3, "randomness.diff_rank_seed": True}
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", tmp_path / "ranks.py"]
    env = os.environ | {"MMUNKAD_CACHE": str(tmp_path / "cache")}
    run(*torchrun, *options("dinov2", tmp_path / "run", data, **settings), env=env, timeout=300)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["results"][0]["images"] == 9
    assert not list(tmp_path.glob("[01]/*"))
