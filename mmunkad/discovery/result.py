"""The boxes that `discover` proposes for a data set, and the COCO file that adds them to it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from mmunkad.datasets.formats.coco_writer import coco_text
from mmunkad.evaluation.detections import Detections
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import ImageSet

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Discovery:
    images: ImageSet
    boxes: Detections  # best first; a label below `images.num_known` is a likely missed box of that class
    groups: np.ndarray  # (n,) an unknown object's group, from 0 by falling size; -1 for none
    embeddings: np.ndarray  # (n, C) unit vectors

    @property
    def missed(self) -> int:
        """How many of the boxes are of the data's own classes."""
        return int((self.boxes.labels < self.images.num_known).sum())

    def categories(self) -> tuple[tuple[str, ...], np.ndarray]:
        """The data's classes, one for each group and one for ungrouped objects; and each box's place among them."""
        known, count, stem = self.images.known, int(self.groups.max(initial=-1)) + 1, "unknown"
        while any(name.startswith(stem) for name in known):
            stem = f"new {stem}"
        names = (*known, *(f"{stem} group {number}" for number in range(1, count + 1)), f"{stem} (no group)")
        in_group = len(known) + np.where(self.groups < 0, count, self.groups)
        return names, np.where(self.boxes.labels < len(known), self.boxes.labels, in_group)

    def write_coco(self, path: Path, splits: Mapping[str, set[str]]) -> None:
        """The original boxes, then the proposed ones, which have a `score` and `"proposed": true`.

        Each image has its `path` and its `splits`, so that the file can be trained on where it lies.
        """
        names, labels = self.categories()
        order = np.argsort(self.boxes.images, kind="stable")
        per_image = np.split(order, np.searchsorted(self.boxes.images[order], np.arange(1, len(self.images.images))))
        records, extras = [], []
        for record, rows in zip(self.images.images, per_image, strict=True):
            added = {"boxes": self.boxes.boxes[rows], "labels": labels[rows]}
            added |= dict.fromkeys(("difficult", "crowd"), np.zeros(len(rows), bool))
            joined: dict = {key: np.concatenate([getattr(record, key), value]) for key, value in added.items()}
            records.append(replace(record, **joined))
            original = [None] * len(record.labels)
            extras.append(
                {"score": original + self.boxes.scores[rows].tolist(), "proposed": original + [True] * len(rows)}
            )
        whole = ImageSet(self.images.name, names, self.images.num_known, tuple(records))
        places = [
            {"path": str(record.path), "splits": [split for split, own in splits.items() if record.name in own]}
            for record in records
        ]
        write_text(path, coco_text(whole, info={"mmunkad_format": FORMAT}, extras=extras, image_extras=places))
