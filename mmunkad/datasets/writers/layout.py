"""The files that a written data set starts from: a copy of the export, or its images in another format's folders."""

import itertools
import os
import shutil
from pathlib import Path
from typing import Any

from mmunkad.cache.folder import cache_root
from mmunkad.datasets.check import Splits
from mmunkad.datasets.formats.accounting import LABEL_SUFFIXES
from mmunkad.datasets.formats.source import Source
from mmunkad.datasets.writers.additions import NO_SPLIT, Placed
from mmunkad.datasets.writers.voc import LABEL_MAP
from mmunkad.runtime.listing import list_files
from mmunkad.structures.records import ImageSet


def _copy(file: Path, to: Path) -> None:
    to.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, to)


def copy_export(source: Source, path: Path, folder: Path) -> list[Path]:
    """Copy the data set at `path`, with whatever else its folder holds, such as masks.

    Returns the label files that are no part of it. They are not copied, since they would lack the new boxes.
    """
    files = {file for file in source.all_files() if file.is_file() and not file.is_relative_to(cache_root() / "images")}
    others = set(list_files(path).files if path.is_dir() else ()) - files
    notes = ("readme", "license", LABEL_MAP)
    stale = {
        file for file in others if file.suffix.lower() in LABEL_SUFFIXES and not file.name.lower().startswith(notes)
    }
    files |= others - stale
    root = os.path.commonpath([file.parent for file in files])
    for file in files:
        _copy(file, folder / file.relative_to(root))
    return sorted(stale)


def lay_out(images: ImageSet, splits: Splits, writer: Any, folder: Path) -> dict[str, Placed]:
    """Write the images, and annotation files with no boxes. Returns each image's place, by its former name."""
    usual = [split for split in ("train", "val", "test") if split in splits]
    placed, taken = {}, set[str]()
    for record in images.images:
        split = next((split for split in usual if record.name in splits[split]), "train" if usual else NO_SPLIT)
        numbered = (f"{record.path.stem}-{number}" for number in itertools.count(2))
        stem = next(stem for stem in itertools.chain([record.path.stem], numbered) if stem.casefold() not in taken)
        taken.add(stem.casefold())
        placed[record.name] = Placed(record, stem + record.path.suffix, split)
        _copy(record.path, folder / writer.image_folder(split) / placed[record.name].name)
    writer.start(folder, list(placed.values()), images.classes)
    return placed
