"""Scoring a COCO results file, with no model and no torch."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mmunkad.datasets.benchmark import Benchmark
from mmunkad.datasets.splits import listed, subset
from mmunkad.datasets.task import choose_images, read_data_set
from mmunkad.errors import UserError
from mmunkad.evaluation.protocols import evaluate
from mmunkad.evaluation.result import Result
from mmunkad.evaluation.results_file import ReadingOptions, read_results
from mmunkad.runtime.files import refuse_overwriting, write_text
from mmunkad.structures.records import ImageRecord, ImageSet

# The image set to score on, a way to list the images of the data that it was cut from, and the files that were read.
Data = tuple[ImageSet, Callable[[], Iterable[ImageRecord]], Iterable[Path]]


def evaluate_file(
    detections: Path,
    *,
    data: Sequence[str | Path],
    voc_coco: str | Path | None,
    known: Sequence[str] | None,
    test_set: str | None,
    split: str | None,
    image_list: Path | None,
    protocol: str,
    options: ReadingOptions,
    json_file: Path | None,
) -> tuple[Result, list[str]]:
    """The arguments are the options of `mmunkad evaluate`. Returns the result, and notes on how the file was read."""
    if options.score_thr is not None and not math.isfinite(options.score_thr):
        raise UserError(f"--score-thr is {options.score_thr}; give a number")
    if not detections.exists():
        raise UserError(f"{detections}: no such file; give the results file, such as detect's detections.json")
    if voc_coco:
        if split:
            raise UserError("--split chooses a split of --data; with --voc-coco, use --set")
        image_set, all_images, files = _benchmark(Benchmark(voc_coco, known), test_set or "wr1", image_list)
    elif test_set:
        raise UserError("--set chooses a test set of --voc-coco; with --data, use --split or --image-list")
    else:
        image_set, all_images, files = _own_data(data, known, split, image_list)
    if json_file:
        refuse_overwriting([json_file], [detections, image_list or detections, *files], "--json")
    options = replace(options, set_is_stated=bool(voc_coco or split or image_list))
    found, notes = read_results(detections, image_set, options, all_images)
    result = evaluate(image_set, found, protocol, {"score_thr": options.score_thr})
    if json_file:
        write_text(json_file, json.dumps(result.as_dict(), indent=1) + "\n")
    return result, notes


def _own_data(
    paths: Sequence[str | Path], known: Sequence[str] | None, split: str | None, image_list: Path | None
) -> Data:
    if known is None:
        raise UserError("--data needs the known classes; add --known voc or a list such as --known cat,dog")
    data_sets = [read_data_set(path) for path in paths]
    images = [image for data_set in data_sets for image in data_set.images.images]
    files = (file for data_set in data_sets for file in data_set.source.all_files())
    return choose_images(data_sets, known, split, image_list), lambda: images, files


def _benchmark(benchmark: Benchmark, test_set: str, image_list: Path | None) -> Data:
    image_set = benchmark.test_set(test_set)
    if image_list:
        names = {name for _, name in listed([image_set], image_list)}
        image_set = subset(image_set, f"{image_list.name} ({len(names)} images) of {image_set.name}", names)
    return image_set, lambda: benchmark.all_images(test_set), (benchmark.coco / "annotations").glob("instances_*.json")
