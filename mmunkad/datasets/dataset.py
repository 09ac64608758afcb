"""An `ImageSet` as an MMDetection data set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmunkad.datasets.stored_boxes import StoredBoxes
from mmunkad.datasets.task import load_task
from mmunkad.runtime.palette import open_set_meta
from mmunkad.structures.records import ImageSet


def all_test_images(tests: Mapping[str, ImageSet]) -> ImageSet:
    """Each image of the test sets once, to run a model on. The labels are left as they are, so do not score on it."""
    images = {record.path: record for image_set in tests.values() for record in image_set.images}
    return replace(next(iter(tests.values())), name="test", images=tuple(images.values()))


@DATASETS.register_module()
class OpenSetDataset(BaseDetDataset):
    """Every image of a split, also those with no box. Items come with their boxes, so need no `LoadAnnotations`.

    Args:
        data: the arguments of `load_task`.
        split: `train`, or `test` for the images of all test sets.
        learn_difficult: train on `difficult` boxes too. Crowd boxes are never trained on.
        image_set: the images themselves, in place of `data` and `split`.
        features: each image's file in the feature cache.
        stored: what the last labelling pass left for these images.
    """

    def __init__(
        self,
        data: dict[str, Any] | None = None,
        split: str = "train",
        learn_difficult: bool = False,
        image_set: ImageSet | None = None,
        features: Sequence[Path] | None = None,
        stored: StoredBoxes | None = None,
        **dataset: Any,
    ) -> None:
        self.data, self.split, self.image_set, self.features, self.stored = data, split, image_set, features, stored
        self.learn_difficult = learn_difficult
        super().__init__(**dataset, serialize_data=False)

    def load_data_list(self) -> list[dict[str, Any]]:
        if self.image_set is None:
            task = load_task(**(self.data or {}))
            self.image_set = task.train if self.split == "train" else all_test_images(task.tests)
        self._metainfo.update(open_set_meta(self.image_set.known))
        return [
            {"img_id": index, "img_path": str(record.path), "width": record.width, "height": record.height}
            for index, record in enumerate(self.image_set.images)
        ]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        item = super().get_data_info(idx)
        assert self.image_set is not None
        index, record = item["img_id"], self.image_set.images[item["img_id"]]
        if self.features is not None:
            item["features_path"] = self.features[index]
        if self.test_mode:
            return item
        unknown = np.empty((0, 4), np.float32) if self.stored is None else self.stored.pseudo_labels[index]
        item["gt_bboxes"] = np.concatenate([record.boxes, unknown])
        item["gt_bboxes_labels"] = np.append(record.labels, np.full(len(unknown), self.image_set.num_known))
        ignored = record.crowd if self.learn_difficult else record.crowd | record.difficult
        item["gt_ignore_flags"] = np.append(ignored, np.zeros(len(unknown), bool))
        if self.stored is not None and self.stored.with_proposals:
            item["stored_proposals"] = self.stored.proposals(index)
        return item
