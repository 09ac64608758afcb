import functools
import json
import os
import shutil
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import settings

from mmunkad.datasets.builtin import builtin_folder

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

TORCH_FREE = ("tests", "cache", "data", "datasets", "evaluation", "report", "review", "runtime", "structures", "video")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMUNKAD_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("MMUNKAD_ENGINE", "torch")  # compiling each small model would take too long; see tests/export
        yield


@pytest.fixture(scope="session")
def sample():
    """A folder with a few real images in the layout that `--voc-coco` takes."""
    if "MMUNKAD_SAMPLE" not in os.environ:
        pytest.skip("MMUNKAD_SAMPLE is not set")
    return Path(os.environ["MMUNKAD_SAMPLE"])


def pytest_collect_file(file_path):
    if file_path.parent.name not in TORCH_FREE:  # the others import MMDetection, which must come second
        import_module("mmunkad.register")


@pytest.fixture(scope="session")
def data(tmp_path_factory, private_cache):
    """A part of the built-in set: an odd number of images in each split, one of them with no box."""
    folder = shutil.copytree(builtin_folder(), tmp_path_factory.mktemp("data") / "shapes")
    for path in folder.rglob("*.json"):
        coco = json.loads(path.read_text())
        count = 39 if "train" in str(path.relative_to(folder)) else 9
        for image in coco["images"][count:]:
            next(folder.rglob(Path(image["file_name"]).name)).unlink()
        coco["images"] = coco["images"][:count]
        coco["annotations"] = [box for box in coco["annotations"] if 1 < box["image_id"] <= count]
        path.write_text(json.dumps(coco))
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory, data):
    """Gives the run directory of a recipe's four small stages, trained once. Copy it to change it."""
    from support import runner

    @functools.cache
    def run_of(recipe):
        work_dir = tmp_path_factory.mktemp(recipe)
        for stage in (1, 2, 3, 4):
            runner(f"stage{stage}_{recipe}", work_dir, data).train()
        return work_dir

    return run_of
