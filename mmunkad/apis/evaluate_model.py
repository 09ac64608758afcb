"""Detecting and scoring in one step."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mmunkad.apis.detector import OpenSetDetector
from mmunkad.apis.evaluate import Selection, write_result
from mmunkad.checkpoints.model_file import ModelRecord
from mmunkad.datasets.builtin import builtin_folder
from mmunkad.datasets.classes import join
from mmunkad.datasets.task import load_task
from mmunkad.engine.sharing import progress_bar
from mmunkad.engine.stage import data_key
from mmunkad.errors import UserError
from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.matching import Matching
from mmunkad.evaluation.protocols import evaluate
from mmunkad.evaluation.result import Result
from mmunkad.evaluation.truth import Truth
from mmunkad.report.table import ClassTable
from mmunkad.runtime.files import refuse_overwriting
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageSet


def evaluate_model(
    selection: Selection, protocol: str, json_file: Path | None, **options: Any
) -> tuple[Result, ClassTable, list[str]]:
    """`options` are those of `OpenSetDetector`. The known classes, and the default data, are the model's."""
    if selection.known or selection.hide:
        raise UserError("with --model, the known classes are the model's; leave out --known and --hide")
    detector = OpenSetDetector(**options)
    images, files = _images(selection, detector.loaded.record)
    if json_file:
        refuse_overwriting([json_file], [detector.loaded.path, *files], "--json")
    labels = np.array([images.known.index(name) if name in images.known else -1 for name in detector.known])
    labels, found = np.append(labels, images.num_known), []
    for record in progress_bar(images.images, "detecting", len(images.images)):
        own = ImageDetections.of(detector(record.path, keep_all=True)[0].pred_instances)
        found.append(own._replace(labels=labels[own.labels]).where(labels[own.labels] >= 0))
    detections = Detections.from_images(found)
    result = evaluate(images, detections, protocol, detector.model.roi_head.operating_point())
    table = ClassTable.of(images, Matching(Truth.of(images), detections))
    write_result(result.as_dict() | table.means(), json_file)
    others = [name for name in detector.known if name not in images.known]
    return (
        result,
        table,
        [f"the data lacks these classes, whose boxes are left out: {', '.join(others)}"] * bool(others),
    )


def _images(selection: Selection, record: ModelRecord) -> tuple[ImageSet, Iterable[Path]]:
    config = json.loads(record.config)
    trained_on = config["data"]
    if not (selection.data or selection.voc_coco):
        data = [] if trained_on["voc_coco"] else [trained_on["path"] or builtin_folder()]
        selection = replace(selection, data=data, voc_coco=trained_on["voc_coco"])
    images, all_images, files = selection.read(record.known)
    by_default = len(selection.data) == 1 and not (selection.split or selection.image_list)
    trained = record.known[: config["model"]["roi_head"]["bbox_head"]["num_classes"]]  # any others were taught
    if by_default and len(images.images) == len(list(all_images())) and set(trained) <= set(images.known):
        with suppress(UserError):  # then it is not what the model was trained on
            task = load_task(path=selection.data[0], known=trained, seed=trained_on["seed"])
            if data_key(task, config) == record.data_key:  # it has no test split, so training drew one
                return join(task.tests["test"].name, [task.tests["test"]], images.known), files
    return images, files
