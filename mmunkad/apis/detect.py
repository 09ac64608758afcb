"""From photos, videos and a model's name to a folder of results."""

import logging
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from mmunkad import __version__
from mmunkad.apis.custom import import_custom
from mmunkad.apis.detect_job import RESULTS, DetectJob, Summary, picture_name
from mmunkad.apis.finder import open_finder
from mmunkad.apis.more_outputs import FORMS, save_more
from mmunkad.cache.digests import digest
from mmunkad.errors import UserError
from mmunkad.runtime.files import refuse_overwriting
from mmunkad.runtime.manifest import sha256
from mmunkad.runtime.photos import find_photos

THREADS = 3  # photos in hand at a time, so that reading and drawing go on beside the network

logger = logging.getLogger(__name__)


def detect_files(
    inputs: Sequence[Path],
    out: Path,
    keep_all: bool,
    pictures: bool,
    save: Collection[str],
    stride: int,
    custom_imports: Sequence[str],
    **options: Any,
) -> Summary:
    """`mmunkad detect`. `options` are those of `OpenSetDetector`."""
    if other := sorted(set(save) - set(FORMS)):
        raise UserError(f'--save has "{other[0]}"; give any of {",".join(FORMS)}')
    if stride < 1:
        raise UserError(f"--stride is {stride}; give 1 for every frame, 2 for every second one, and so on")
    files = find_photos(inputs, with_videos=True)
    for note in files.notes:
        logger.warning("note: %s", note)
    outputs = [RESULTS, *(map(picture_name, files.paths) if pictures else ())]
    refuse_overwriting((out / name for name in outputs), files.paths.values(), "--out")
    modules = import_custom(custom_imports) if custom_imports else []  # that brings PyTorch
    finder = open_finder(**options)
    code = [sha256(Path(module.__file__)) for module in modules if module.__file__ and os.path.isfile(module.__file__)]
    settings = digest(__version__, finder.digest(), keep_all, code, stride)
    job = DetectJob(files.paths, out, finder.find, finder.known, settings, pictures, keep_all, stride, THREADS)
    model = os.path.abspath(options["model"]) if os.path.exists(options["model"]) else options["model"]
    return job.run(lambda: save_more(job, save, model))
