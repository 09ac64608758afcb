"""From a model's name and some examples to a folder with the taught model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmunkad.apis.detector import OpenSetDetector
from mmunkad.checkpoints.saving import check_place
from mmunkad.structures.records import ImageSet
from mmunkad.teaching.lesson import Lesson


def teach_model(
    model: str | Path, examples: ImageSet, out: Path, progress: Callable[[int, int], None] | None = None, **options: Any
) -> Lesson:
    """`mmunkad teach`. `options` are those of `OpenSetDetector`."""
    detector = OpenSetDetector(model, **options)
    check_place(out, detector.loaded.path)
    taught = detector.teach(examples, progress)
    taught.save(out)
    assert taught.lesson
    return taught.lesson
