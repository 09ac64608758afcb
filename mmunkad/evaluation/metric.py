"""`evaluate` as an MMEngine metric."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.registry import METRICS
from mmengine.evaluator import BaseMetric

from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import evaluate
from mmunkad.evaluation.result import Result
from mmunkad.structures.detections import ImageDetections
from mmunkad.structures.records import ImageRecord, ImageSet


def annotated_record(sample: Mapping[str, Any]) -> ImageRecord:
    parts = [sample[key] for key in ("gt_instances", "ignored_instances") if "labels" in sample.get(key, ())]
    boxes = np.concatenate([np.empty((0, 4), np.float32), *(part["bboxes"].cpu().numpy() for part in parts)])
    labels = np.concatenate([np.empty(0, np.int64), *(part["labels"].cpu().numpy() for part in parts)])
    ignored = np.arange(len(labels)) >= len(sample["gt_instances"].get("labels", ()))
    height, width = sample["ori_shape"]
    return ImageRecord(
        sample["img_path"], Path(sample["img_path"]), width, height, boxes, labels, ignored, ignored & False
    )


@METRICS.register_module()
class OpenSetMetric(BaseMetric):
    """Scores detections whose label `K` means unknown. Figures that are not defined are left out of the result.

    Each image set of an `OpenSetDataset` is scored under its own prefix. With any other data set, the boxes
    come from the samples: its first `num_known` classes (by default all) are known, and the rest unknown.
    """

    default_prefix = "open_set"

    def __init__(self, protocol: str = "unkad", num_known: int | None = None, **metric: Any) -> None:
        super().__init__(**{"collect_device": "gpu"} | metric)  # by the process group, also on CPUs, and not by files
        self.protocol, self.num_known = protocol, num_known
        self.thresholds: dict[str, float | None] = {}
        self.scored: dict[str, Result] = {}
        self.detections: dict[str, tuple[ImageSet, Detections]] = {}  # what each result is from

    @property
    def image_sets(self) -> Mapping[str, ImageSet]:
        return (self.dataset_meta or {}).get("image_sets", {})

    def process(self, data_batch: Any, data_samples: Sequence[Mapping[str, Any]]) -> None:
        for sample in data_samples:
            record = None if self.image_sets else annotated_record(sample)
            self.results.append((Path(sample["img_path"]), ImageDetections.of(sample["pred_instances"]), record))

    def _annotated_set(self, records: Sequence[ImageRecord]) -> ImageSet:
        classes = tuple(self.dataset_meta["classes"])
        num_known = len(classes) if self.num_known is None else self.num_known
        unique = {record.path: replace(record, closed=num_known == len(classes)) for record in records}
        return ImageSet("the test set", classes, num_known, tuple(unique.values()))

    def compute_metrics(self, results: list) -> dict[str, float]:
        found = {path: arrays for path, arrays, _ in results}
        image_sets = self.image_sets or {"test": self._annotated_set([record for *_, record in results])}
        for key, image_set in image_sets.items():
            image_set = replace(image_set, images=tuple(image for image in image_set.images if image.path in found))
            detections = Detections.from_images([found[record.path] for record in image_set.images])
            self.detections[key] = image_set, detections
            self.scored[key] = evaluate(image_set, detections, self.protocol, self.thresholds)
        return {
            f"{key}/{name}": value
            for key in image_sets
            for name, value in self.scored[key].metrics.items()
            if value is not None
        }
