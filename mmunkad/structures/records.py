"""The record type that every reader fills, and that training, evaluation, `check` and `discover` share.

Boxes are float32 `(x1, y1, x2, y2)`, 0-based, in the pixels of the image as a viewer shows it (EXIF rotation applied).
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from mmunkad.errors import UserError

SPLITS = ("train", "calibration", "val", "test")  # `val` is another name for `test`


@dataclass(frozen=True, eq=False)
class ImageRecord:
    """One image and its n boxes."""

    name: str  # the file name as the annotations give it; unique in its image set
    path: Path
    width: int
    height: int
    boxes: np.ndarray  # (n, 4) float32
    labels: np.ndarray  # (n,) int64, into `ImageSet.classes`
    difficult: np.ndarray  # (n,) bool
    crowd: np.ndarray  # (n,) bool
    image_id: int | str | None = None  # the source's own id; ids of joined sources may collide
    closed: bool = True  # its source annotates no class outside the known ones, so unknown objects have no boxes


@dataclass(frozen=True, eq=False)
class ImageSet:
    """Named images. The first `num_known` classes are known; a label from `num_known` up is an unknown category."""

    name: str
    classes: tuple[str, ...]
    num_known: int
    images: tuple[ImageRecord, ...]
    category_ids: dict[int, int] = field(default_factory=dict)  # the source's own category id -> label

    @property
    def known(self) -> tuple[str, ...]:
        return self.classes[: self.num_known]

    def __deepcopy__(self, _memo: dict) -> "ImageSet":
        return self  # it never changes, and MMEngine copies whatever a config or a data set's `metainfo` holds


@dataclass(frozen=True, eq=False)
class Task:
    """What a run trains, calibrates and is scored on. `train` and `calibration` hold no trace of an unknown box."""

    train: ImageSet
    calibration: ImageSet
    tests: dict[str, ImageSet]  # `closed`, `wr1` and `coco` for the paper's benchmark; else just `test`
    notes: tuple[str, ...] = ()  # what was repaired or left out while reading, one line a kind

    def split(self, name: str) -> dict[str, ImageSet]:
        """The image sets that a config means by one of `SPLITS`."""
        if name not in SPLITS:
            raise UserError(f'there is no split "{name}"; choose one of {", ".join(SPLITS)}')
        return self.tests if name in ("val", "test") else {name: getattr(self, name)}


def each_image_once(image_sets: Mapping[str, ImageSet]) -> ImageSet:
    """The images of all the sets, to run a model on. The labels are left as they are, so do not score on it."""
    images = {record.path: record for image_set in image_sets.values() for record in image_set.images}
    return replace(next(iter(image_sets.values())), name=" + ".join(image_sets), images=tuple(images.values()))
