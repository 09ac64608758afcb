"""The images and boxes that a model is taught from."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmunkad.datasets.check import check
from mmunkad.datasets.classes import join, refuse_look_alikes, respell
from mmunkad.datasets.formats import read_source
from mmunkad.datasets.splits import subset
from mmunkad.errors import UserError, counted
from mmunkad.structures.records import ImageSet

MOST_IMAGES = 2000

logger = logging.getLogger(__name__)


def read_examples(path: str | Path) -> ImageSet:
    """An export's images, less those that it keeps for validation and testing."""
    source = read_source(path)
    images, splits = check(source, images="required")
    source.raise_errors()
    for note in source.notes():
        logger.warning("warning: %s", note)
    names = {image.name for image in images.images}
    held_out = (splits.get("val", set()) | splits.get("test", set())) - splits.get("train", set())
    if held_out and held_out != names:
        logger.warning("note: left out %s of the val and test splits", counted(len(held_out), "image"))
        names -= held_out
    return subset(images, str(path), names)


def with_model_classes(examples: ImageSet, known: Sequence[str]) -> ImageSet:
    """The images that have a box. Their classes are the model's `known` ones, and then the new ones that have a box."""
    examples = respell(examples, known)
    images = tuple(image for image in examples.images if not image.crowd.all())
    if not images:
        raise UserError(f"{examples.name}: has no box to learn from; draw some, about 10 for each new class")
    if len(images) > MOST_IMAGES:
        raise UserError(
            f"{examples.name}: has boxes in {len(images)} images, and teaching takes at most {MOST_IMAGES}; "
            "with so many, use `mmunkad train --from MODEL`"
        )
    used = [examples.classes[label] for label in np.unique(np.concatenate([i.labels[~i.crowd] for i in images]))]
    refuse_look_alikes(used, known, examples.name)
    if "unknown" in (name.casefold() for name in used if name not in known):
        raise UserError(
            f'{examples.name}: "unknown" is the model\'s own word for objects of no class; name those boxes'
        )
    if empty := [name for name in examples.classes if name not in (*used, *known)]:
        logger.warning("note: these classes have no box, and are not taught: %s", ", ".join(empty))
    return join(examples.name, [replace(examples, images=images)], list(dict.fromkeys([*known, *used])))
