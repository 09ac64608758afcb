"""An image set's annotations as flat arrays."""

from dataclasses import dataclass

import numpy as np

from mmunkad.structures.records import ImageSet


@dataclass(frozen=True, eq=False)
class Truth:
    """The m boxes of I images. Every image is exactly one of closed, wild and mixed."""

    num_known: int
    images: np.ndarray  # (m,) into `ImageSet.images`
    boxes: np.ndarray  # (m, 4) float32
    categories: np.ndarray  # (m,) into `ImageSet.classes`
    labels: np.ndarray  # (m,) the same, with every unknown category as `num_known`
    difficult: np.ndarray  # (m,) bool
    crowd: np.ndarray  # (m,) bool
    closed: np.ndarray  # (I,) bool
    wild: np.ndarray  # (I,) bool
    name_rank: np.ndarray  # (I,) each image's place in the order of file names

    @classmethod
    def of(cls, image_set: ImageSet) -> "Truth":
        records, num_known = image_set.images, image_set.num_known

        def joined(field: str, empty: np.ndarray) -> np.ndarray:
            return np.concatenate([empty, *(getattr(record, field) for record in records)]).astype(empty.dtype)

        images = np.repeat(np.arange(len(records)), [len(record.labels) for record in records])
        categories = joined("labels", np.empty(0, np.int64))
        closed = np.array([record.closed for record in records], bool)
        by_name = np.array(sorted(range(len(records)), key=lambda index: records[index].name), np.int64)
        return cls(
            num_known=num_known,
            images=images,
            boxes=joined("boxes", np.empty((0, 4), np.float32)),
            categories=categories,
            labels=np.minimum(categories, num_known),
            difficult=joined("difficult", np.empty(0, bool)),
            crowd=joined("crowd", np.empty(0, bool)),
            closed=closed,
            wild=~closed & (np.bincount(images[categories < num_known], minlength=len(records)) == 0),
            name_rank=np.argsort(by_name),
        )

    def image_counts(self) -> dict[str, int]:
        total, closed, wild = len(self.closed), int(self.closed.sum()), int(self.wild.sum())
        return {"images": total, "closed_images": closed, "wild_images": wild, "mixed_images": total - closed - wild}
