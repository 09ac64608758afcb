"""The built package, away from the checkout."""

import importlib.metadata
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from mmengine.config import Config
from support import TOOLS, options, run

from mmunkad.checkpoints.zoo import find_model
from mmunkad.engine.configure import checked

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    run("-m", "hatchling", "build", "-t", "wheel", "-d", folder / "dist", cwd=TOOLS.parent)
    (wheel,) = (folder / "dist").iterdir()
    names = zipfile.ZipFile(wheel).namelist()
    assert "mmunkad/.mim/model-index.yml" in names and not any(name.endswith(".pth") for name in names)
    run("-m", "pip", "install", "--no-deps", "--no-index", "--target", folder / "packages", wheel)
    return folder / "packages"


def test_mim_by_hand_equals_the_script(site, data, tmp_path):
    env = os.environ | {"PYTHONPATH": str(site), "PYTHON": sys.executable}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    here = dict(cwd=tmp_path, env=env)
    assert run("-c", "import mmunkad; print(mmunkad.config_path('stage1_unkad'))", **here).stdout.startswith(str(site))
    arguments = options("unkad", "run", data, **{"stage.max_iters": 2})
    refused = run("-m", "mim", "train", "mmunkad", "configs/stage2_unkad.py", *arguments, check=False, **here)
    assert refused.returncode != 0 and "mim train mmunkad stage1_unkad.py" in refused.stdout
    for stage in (1, 2):
        run("-m", "mim", "train", "mmunkad", f"configs/stage{stage}_unkad.py", *arguments, **here)
    script = [site / "mmunkad/.mim/tools/run_four_step.sh", "--recipe", "unkad", *arguments]
    printed = subprocess.run(script, check=True, stdout=subprocess.PIPE, text=True, **here).stdout
    assert printed.count("is already finished") == 2 and "U_F1" in printed
    test = ["test", "mmunkad", "configs/stage4_unkad.py", "--checkpoint", "run/stage4/final.pth"]
    assert "U_F1" in run("-m", "mim", *test, *arguments, **here).stdout


def test_mim_download_gives_a_config_for_the_shipped_weights(site, tmp_path):
    here = dict(cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    run("-m", "mim", "download", "mmunkad", "--config", "unkad_plus", "--dest", tmp_path, **here)
    cfg = checked(Config.fromfile(tmp_path / "unkad_plus.py"))
    assert find_model(cfg.load_from).name == "unkad_plus.safetensors"


def test_installing_brings_no_package_that_forks_also_own_or_that_needs_numpy_2(site):
    (distribution,) = importlib.metadata.distributions(path=[str(site)])
    required = [line for line in distribution.requires if "extra ==" not in line]
    assert "torchvision" in required and not [line for line in required if line.startswith(("mm", "onnx", "openvino"))]


def test_help_and_import_need_no_torch():
    program = (
        "import sys, contextlib, mmunkad.cli.main as cli\n"
        "for command in cli.COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): cli.main([command, '--help'])\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert run("-c", program).stdout.count("usage: mmunkad") == 10
