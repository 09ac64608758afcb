"""From a user's options to the image sets that a run trains on, or that `evaluate` and `discover` read."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmunkad.datasets.benchmark import TEST_SETS, Benchmark
from mmunkad.datasets.builtin import BUILTIN_CLASSES, builtin_folder
from mmunkad.datasets.check import Splits, check, check_all
from mmunkad.datasets.classes import Names, class_names, hide_unknown, join, respell, select_known
from mmunkad.datasets.formats import read_source
from mmunkad.datasets.formats.source import Source
from mmunkad.datasets.formats.split_names import split_name
from mmunkad.datasets.splits import CALIBRATION, Division, copies_of, divide, draw, listed, scored_split, subset
from mmunkad.errors import UserError, suggestion
from mmunkad.structures.records import ImageSet, Task

logger = logging.getLogger(__name__)


class DataSet(NamedTuple):
    source: Source
    images: ImageSet
    splits: Splits


def load_task(
    voc_coco: str | Path | None = None,
    path: str | Path | None = None,
    known: Names = None,
    seed: int = 0,
    hide: Names = None,
) -> Task:
    """The benchmark under `voc_coco`, the user's data at `path`, or with neither the built-in set.

    Classes outside `known`, or in `hide`, are deleted from the training and calibration images, and are unknown in the
    tests.
    """
    if voc_coco and path:
        raise UserError("--voc-coco and --data each name the data to train on; give one of them")
    if voc_coco:
        return _benchmark_task(Benchmark(voc_coco, known, hide), seed)
    if path:
        return _own_task(path, known, seed, hide)
    return _own_task(builtin_folder(), select_known(known, BUILTIN_CLASSES, "the built-in set", hide), seed)


def _benchmark_task(benchmark: Benchmark, seed: int) -> Task:
    train = benchmark.train_set()
    tests = {name: benchmark.test_set(name) for name in (TEST_SETS if benchmark.coco.is_dir() else ("closed",))}
    for image_set in (train, *tests.values()):
        if missing := [image.path for image in image_set.images if not os.path.isfile(image.path)]:
            raise UserError(f"{missing[0]}: no such image; {image_set.name} lacks {len(missing)} in all, unpack them")
    return _task(benchmark.voc, train, tests, benchmark.notes, seed)


def check_and_divide(source: Source, seed: int) -> tuple[ImageSet, Splits, Division]:
    """What `mmunkad check` reports and training starts from. Problems are noted on the source."""
    image_set, splits = check_all(source)
    division = divide(image_set, splits, seed)
    for name, original in sorted(division.copies.items()):
        kind = "were scored, for want of any other" if name in division.test else "are not scored"
        source.warn(f"copies of training images {kind}", f"{name} is {original}")
    return image_set, splits, division


def _own_task(path: str | Path, known: Names, seed: int, hide: Names = None) -> Task:
    source = read_source(path)
    image_set, splits, (train, test, words, copies) = check_and_divide(source, seed)
    source.raise_errors()
    image_set = join(image_set.name, [image_set], select_known(known, image_set.classes, source.path, hide))
    notes = source.notes()
    if unused := len(image_set.images) - len(train | test | copies.keys()):
        notes += (f"{unused} images of the test split are not used; score them with `mmunkad evaluate --split test`",)
    if shared := len(splits.get("train", set()) & splits.get(scored_split(splits) or "", set())):
        notes += (
            f"{shared} images of the {scored_split(splits)} split are also in the train split, and count as train",
        )
    tests = {"test": subset(image_set, f"{image_set.name}, {words} ({len(test)} images)", test)}
    if not any(len(image.boxes) for image in tests["test"].images):
        notes += (f"the {words} has no boxes, so the model's scores will not be defined",)
    return _task(source.path, subset(image_set, "train", train), tests, notes, seed)


def _task(where: Path, train: ImageSet, tests: dict[str, ImageSet], notes: tuple[str, ...], seed: int) -> Task:
    train = hide_unknown(train)
    names = {image.name for image in train.images}
    held = draw(names, *CALIBRATION, f"calibration/{seed}")
    calibration, train = subset(train, "calibration", held), subset(train, "train", names - held)
    if all(image.crowd.all() for image in train.images):
        raise UserError(
            f"{where}: no box of a known class is left to train on once the test and calibration images are "
            "set aside; label more images"
        )
    return Task(train, calibration, tests, notes)


def load_image_set(
    paths: Sequence[str | Path],
    known: Names,
    split: str | None = None,
    image_list: Path | None = None,
    hide: Names = None,
) -> ImageSet:
    """Join the data sets at `paths`. Image files are needed only where the annotations give no size.

    Of each source it takes `split`; by default its own `val` or `test` split, or all of it if it has neither.
    `split="all"` takes every image, and is the default with an `image_list`. Repairs are logged as warnings.
    """
    return choose_images([read_data_set(path) for path in paths], known, split, image_list, hide)


def choose_images(
    data_sets: Sequence[DataSet], known: Names, split: str | None, image_list: Path | None, hide: Names = None
) -> ImageSet:
    """As `load_image_set`, for data sets that have been read."""
    where = ", ".join(str(data_set.source.path) for data_set in data_sets)
    parts = _take_split(data_sets, split or ("all" if image_list else None), where)
    parts = [respell(part, class_names(known)) for part in parts]
    classes = list(dict.fromkeys(name for part in parts for name in part.classes))
    title = " + ".join(part.name for part in parts)
    if image_list:
        chosen = listed(parts, Path(image_list))
        parts = [
            subset(part, part.name, {name for i, name in chosen if i == index}) for index, part in enumerate(parts)
        ]
        title = f"{Path(image_list).name} of {title}"
    image_set = join(title, parts, select_known(known, classes, where, hide))
    for name, uses in Counter(image.name for image in image_set.images).items():
        if uses > 1:
            raise UserError(f'{where}: more than one has an image "{name}"; rename it, or give each source once')
    return replace(image_set, name=f"{title} ({len(image_set.images)} images)")


def read_data_set(path: str | Path) -> DataSet:
    source = read_source(path)
    checked = check(source, images="optional")
    source.raise_errors()
    for note in source.notes():
        logger.warning("warning: %s", note)
    return DataSet(source, *checked)


def _take_split(sources: Sequence[DataSet], split: str | None, where: str) -> list[ImageSet]:
    """A source that is not divided, such as one COCO file, is taken whole beside those that have the split."""
    names = {"all"}.union(*(splits for *_, splits in sources))
    if split and split not in names:
        if split_name(split) not in names:
            raise UserError(f'{where}: has no split "{split}"; {suggestion(split, sorted(names))}')
        split = split_name(split)
    parts = []
    for _, image_set, splits in sources:
        if (name := split or scored_split(splits)) in splits:
            image_set = subset(image_set, f"{image_set.name} {name}", _held_out(image_set, splits, name, bool(split)))
        elif name not in (None, "all") and len(splits) > 1:
            raise UserError(f'{image_set.name}: has no split "{name}"; {suggestion(str(name), sorted(splits))}')
        parts.append(image_set)
    return parts


def _held_out(image_set: ImageSet, splits: Splits, split: str, whole: bool) -> set[str]:
    """A split's images. As in training, those that are also training images are left out, unless `whole`."""
    names, train = splits[split], set().union(*(splits.get(key, ()) for key in ("train", "trainval")))
    if split != scored_split(splits):
        return names
    seen = sorted((names & splits.get("train", set())) | copies_of(image_set, train - names, names).keys())
    whole = whole or len(seen) == len(names)
    if seen:
        fate = "are scored all the same" if whole else f"are left out (--split {split} keeps them)"
        logger.warning(
            "warning: %d %s images are also training images, and %s; first: %s", len(seen), split, fate, seen[0]
        )
    return names if whole else names.difference(seen)
