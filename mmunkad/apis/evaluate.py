"""Scoring a COCO results file, with no model and no torch."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from mmunkad.datasets.benchmark import Benchmark
from mmunkad.datasets.classes import Names, respell
from mmunkad.datasets.splits import listed, subset
from mmunkad.datasets.task import choose_images, read_data_set
from mmunkad.errors import UserError
from mmunkad.evaluation.protocols import evaluate
from mmunkad.evaluation.result import Result
from mmunkad.evaluation.results_file import ReadingOptions, read_results
from mmunkad.runtime.files import refuse_overwriting, write_text
from mmunkad.structures.records import ImageRecord, ImageSet


class Selected(NamedTuple):
    images: ImageSet
    all_images: Callable[[], Iterable[ImageRecord]]  # of the data that the set was cut from
    files: Iterable[Path]  # those that were read


@dataclass(frozen=True)
class Selection:
    """The options of `mmunkad evaluate` that choose the images and their known classes."""

    data: Sequence[str | Path] = ()
    voc_coco: str | Path | None = None
    known: Names = None
    hide: Names = None
    test_set: str | None = None
    split: str | None = None
    image_list: Path | None = None

    def read(self, model_classes: Sequence[str] | None = None) -> Selected:
        """With `model_classes`, the known classes are those of them that the data has."""
        if self.voc_coco:
            if self.split:
                raise UserError("--split chooses a split of --data; with --voc-coco, use --set")
            return self._benchmark(Benchmark(self.voc_coco, model_classes or self.known, self.hide))
        if not self.data:
            raise UserError("name the annotations to score against, with --data or --voc-coco")
        if self.test_set:
            raise UserError("--set chooses a test set of --voc-coco; with --data, use --split or --image-list")
        if self.known is None and self.hide is None and not model_classes:
            raise UserError(
                "--data needs the known classes; add --known voc, a list such as --known cat,dog, or --hide"
            )
        data_sets, known = [read_data_set(path) for path in self.data], self.known
        if model_classes:
            present = {name for data_set in data_sets for name in respell(data_set.images, model_classes).classes}
            if not (known := [name for name in model_classes if name in present]):
                raise UserError(
                    f"{self.data[0]}: has none of the model's classes, which are {', '.join(model_classes)}"
                )
        images = [image for data_set in data_sets for image in data_set.images.images]
        files = (file for data_set in data_sets for file in data_set.source.all_files())
        return Selected(choose_images(data_sets, known, self.split, self.image_list, self.hide), lambda: images, files)

    def _benchmark(self, benchmark: Benchmark) -> Selected:
        images = benchmark.test_set(name := self.test_set or "wr1")
        if self.image_list:
            names = {name for _, name in listed([images], self.image_list)}
            images = subset(images, f"{self.image_list.name} ({len(names)} images) of {images.name}", names)
        files = (benchmark.coco / "annotations").glob("instances_*.json")
        return Selected(images, lambda: benchmark.all_images(name), files)


def evaluate_file(
    detections: Path, selection: Selection, protocol: str, json_file: Path | None, options: ReadingOptions
) -> tuple[Result, list[str]]:
    """Returns the result, and notes on how the file was read."""
    if options.score_thr is not None and not math.isfinite(options.score_thr):
        raise UserError(f"--score-thr is {options.score_thr}; give a number")
    if not detections.exists():
        raise UserError(f"{detections}: no such file; give the results file, such as detect's detections.json")
    images, all_images, files = selection.read()
    if json_file:
        refuse_overwriting([json_file], [detections, selection.image_list or detections, *files], "--json")
    options = replace(options, set_is_stated=bool(selection.voc_coco or selection.split or selection.image_list))
    found, notes = read_results(detections, images, options, all_images)
    result = evaluate(images, found, protocol, {"score_thr": options.score_thr})
    write_result(result.as_dict(), json_file)
    return result, notes


def write_result(result: dict[str, Any], json_file: Path | None) -> None:
    if json_file:
        write_text(json_file, json.dumps(result, indent=1) + "\n")
