"""From photos and a model's name to a folder of results."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmunkad import __version__
from mmunkad.apis.custom import import_custom
from mmunkad.cache.digests import digest
from mmunkad.runtime.detect_job import RESULTS, DetectJob, Summary, picture_name
from mmunkad.runtime.files import refuse_overwriting
from mmunkad.runtime.manifest import sha256
from mmunkad.runtime.photos import find_photos
from mmunkad.structures.detections import ImageDetections

logger = logging.getLogger(__name__)


def detect_photos(
    inputs: Sequence[Path], out: Path, keep_all: bool, pictures: bool, custom_imports: Sequence[str], **options: Any
) -> Summary:
    """`mmunkad detect`. `options` are those of `OpenSetDetector`."""
    photos = find_photos(inputs)
    for note in photos.notes:
        logger.warning("note: %s", note)
    outputs = [RESULTS, *(map(picture_name, photos.paths) if pictures else ())]
    refuse_overwriting((out / name for name in outputs), photos.paths.values(), "--out")
    modules = import_custom(custom_imports)
    from mmunkad.apis.detector import OpenSetDetector  # brings torch, so only once the inputs are known to be sound

    detector = OpenSetDetector(**options)
    code = [sha256(Path(module.__file__)) for module in modules if module.__file__ and os.path.isfile(module.__file__)]
    settings = digest(__version__, detector.loaded.digest(), keep_all, code)

    def detect(image: np.ndarray) -> ImageDetections:
        return ImageDetections.of(detector(image, keep_all)[0].pred_instances)

    return DetectJob(photos.paths, out, detect, detector.known, settings, pictures).run()
