import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MMUNKAD_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def sample():
    """A folder with a few real images in the layout that `--voc-coco` takes."""
    if "MMUNKAD_SAMPLE" not in os.environ:
        pytest.skip("MMUNKAD_SAMPLE is not set")
    return Path(os.environ["MMUNKAD_SAMPLE"])
