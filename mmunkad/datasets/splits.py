"""Which images train, calibrate and score a model. No choice here looks at a label or at the order of a file."""

import hashlib
import os
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mmunkad.datasets.check import Splits
from mmunkad.datasets.formats.parsing import read_lines
from mmunkad.errors import UserError
from mmunkad.runtime.manifest import sha256
from mmunkad.structures.records import ImageRecord, ImageSet

CALIBRATION = 0.1, 250  # a share of the images, and the most that are taken
TEST = 0.2, 5000


def subset(image_set: ImageSet, name: str, names: Collection[str]) -> ImageSet:
    return replace(image_set, name=name, images=tuple(image for image in image_set.images if image.name in names))


def draw(names: Collection[str], share: float, most: int, salt: str) -> set[str]:
    """A seeded sample of at least one. It goes by the base name, so that every format of a data set gives the same."""

    def rank(name: str) -> tuple[bytes, str]:
        return hashlib.sha256(f"{salt}/{PurePosixPath(name).stem}".encode(errors="replace")).digest(), name

    return set(sorted(names, key=rank)[: min(most, max(1, round(share * len(names))))])


def scored_split(splits: Splits) -> str | None:
    """The data's own split to score on: `val`, else `test`; but `test` where `val` is part of a VOC `trainval`."""
    order = ("test", "val") if "trainval" in splits else ("val", "test")
    return next((split for split in order if split in splits), None)


class Division(NamedTuple):
    train: set[str]
    test: set[str]
    test_name: str  # in words
    copies: dict[str, str]  # images that would have been scored, and the training image that each is a copy of


def divide(image_set: ImageSet, splits: Splits, seed: int) -> Division:
    """The images to train on and to score on. A `test` split is never trained on, and no copy of a training image is
    scored while there is any other image to score.
    """
    names, copies = {image.name for image in image_set.images}, dict[str, str]()
    if split := scored_split(splits):
        test = splits[split] - splits.get("train", set())
        train = names - test - (splits.get("test", set()) - splits.get("train", set()))
        copies = copies_of(image_set, train, test)
        if train and test - copies.keys():
            return Division(train, test - copies.keys(), f"{split} split", copies)
        names = train or names
    test = draw(names, *TEST, f"test/{seed}")
    copies |= copies_of(image_set, names - test, test)
    return Division(names - test, test - copies.keys() or test, f"test split drawn with seed {seed}", copies)


def copies_of(image_set: ImageSet, originals: set[str], others: set[str]) -> dict[str, str]:
    """Each of the images `others` that is byte for byte one of `originals`, and which."""

    def ending(path: Path) -> bytes:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 4096, 0))
            return hashlib.sha256(file.read()).digest()

    def narrowed(group: list[ImageRecord], key: Callable[[Path], Hashable]) -> list[list[ImageRecord]]:
        alike: dict[Hashable, list[ImageRecord]] = {}
        for image in group:
            alike.setdefault(key(image.path), []).append(image)
        return [images for images in alike.values() if len({image.name in others for image in images}) == 2]

    groups = [[i for i in image_set.images if (i.name in originals or i.name in others) and os.path.isfile(i.path)]]
    for key in (os.path.getsize, ending, sha256):  # the cheap tests first
        groups = [part for group in groups for part in narrowed(group, key)]
    copies: dict[str, str] = {}
    for group in groups:
        original = next(image.name for image in group if image.name not in others)
        copies |= {image.name: original for image in group if image.name in others}
    return copies


def listed(parts: Sequence[ImageSet], image_list: Path) -> set[tuple[int, str]]:
    """The (part, image name) pairs that a list's lines name, by file name, with or without its suffix, or by id."""
    by_name: dict[str, set[tuple[int, str]]] = {}
    by_id: dict[str, set[tuple[int, str]]] = {}
    for index, part in enumerate(parts):
        for image in part.images:
            file = PurePosixPath(image.name)
            for key in (image.name, image.name.removesuffix(file.suffix), file.name, file.stem):
                by_name.setdefault(key, set()).add((index, image.name))
            by_id.setdefault(str(image.image_id), set()).add((index, image.name))
    chosen: set[tuple[int, str]] = set()
    for number, line in read_lines(image_list):
        found = by_name.get(line) or by_id.get(line) or by_name.get(line.replace("\\", "/").rpartition("/")[2])
        if not found:
            raise UserError(
                f'{image_list}: line {number}: image "{line}" is not in the data; add its source with --data'
            )
        if len(found) > 1:
            names = ", ".join(sorted(name for _, name in found))
            raise UserError(f'{image_list}: line {number}: "{line}" may be any of {names}; write its whole file name')
        chosen |= found
    if not chosen:
        raise UserError(f"{image_list}: lists no images; write one id or file name on each line")
    return chosen
