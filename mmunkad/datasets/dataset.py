"""An `ImageSet` as an MMDetection data set."""

from mmunkad.ops.lite import provide_mmcv_ops

provide_mmcv_ops()  # a spawned loader worker imports this module before any other

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import BaseDetDataset
from mmdet.registry import DATASETS

from mmunkad.datasets.stored_boxes import StoredBoxes
from mmunkad.datasets.task import load_task
from mmunkad.datasets.transforms import with_our_reader
from mmunkad.runtime.palette import open_set_meta
from mmunkad.structures.records import ImageSet, each_image_once


@DATASETS.register_module()
class OpenSetDataset(BaseDetDataset):
    """Every image of a split, also those with no box. Items come with their boxes, so need no `LoadAnnotations`.

    A set that is not for training has its annotations in `metainfo["image_sets"]`, where `OpenSetMetric` finds them.

    Args:
        data: the arguments of `load_task`.
        split: `train`, `calibration`, or `test` for the images of all test sets.
        learn_difficult: train on `difficult` boxes too. Crowd boxes are never trained on.
        image_sets: the images themselves, in place of `data`.
        features: each image's file in the feature cache.
        stored: what the last labelling pass left for these images.
    """

    def __init__(
        self,
        data: dict[str, Any] | None = None,
        split: str = "train",
        learn_difficult: bool = False,
        image_sets: Mapping[str, ImageSet] | None = None,
        features: Sequence[Path] | None = None,
        stored: StoredBoxes | None = None,
        pipeline: Sequence[Any] = (),
        **dataset: Any,
    ) -> None:
        self.data, self.split, self.image_sets = data or {}, split, dict(image_sets or {})
        self.learn_difficult, self.features, self.stored = learn_difficult, features, stored
        super().__init__(**dataset | {"serialize_data": False}, pipeline=with_our_reader(pipeline))

    def full_init(self) -> None:
        """Only this reads the data. With `lazy_init`, MMDetection's inference tools open a model without it."""
        if not self._fully_initialized:
            self.image_sets = self.image_sets or dict(load_task(**self.data).split(self.split))
            self.images = each_image_once(self.image_sets)
            self._metainfo.update(open_set_meta(self.images.known))
            if self.test_mode or self.split != "train":
                self._metainfo["image_sets"] = self.image_sets
        super().full_init()

    def load_data_list(self) -> list[dict[str, Any]]:
        return [
            {"img_id": index, "img_path": str(record.path), "width": record.width, "height": record.height}
            for index, record in enumerate(self.images.images)
        ]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        item = super().get_data_info(idx)
        index, record = item["img_id"], self.images.images[item["img_id"]]
        if self.features is not None:
            item["features_path"] = self.features[index]
        if self.test_mode:
            return item
        unknown = np.empty((0, 4), np.float32) if self.stored is None else self.stored.pseudo_labels[index]
        item["gt_bboxes"] = np.concatenate([record.boxes, unknown])
        item["gt_bboxes_labels"] = np.append(record.labels, np.full(len(unknown), self.images.num_known))
        ignored = record.crowd if self.learn_difficult else record.crowd | record.difficult
        item["gt_ignore_flags"] = np.append(ignored, np.zeros(len(unknown), bool))
        if self.stored is not None and self.stored.proposals:
            item["stored_proposals"] = self.stored.proposals[index]
        return item
