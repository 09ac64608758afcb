"""COCO JSON, written for labelling tools to import."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmunkad.structures.records import ImageSet


def coco_text(
    image_set: ImageSet,
    *,
    info: Mapping[str, Any] | None = None,
    extras: Sequence[Mapping[str, ArrayLike]] | None = None,
) -> str:
    """`image_set` as one COCO file. Images are numbered from 1 in order; a category's id is its label plus 1.

    `extras` has one mapping for each image, from a field's name to one value for each of that image's boxes.
    A value of None leaves the field out of that box.
    """
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    extras = [{}] * len(image_set.images) if extras is None else extras
    for image_id, (image, extra) in enumerate(zip(image_set.images, extras, strict=True), 1):
        images.append({"id": image_id, "file_name": image.name, "width": image.width, "height": image.height})
        boxes = image.boxes.astype(np.float64)
        boxes[:, 2:] -= boxes[:, :2]
        columns = [boxes.round(3), image.labels, image.crowd, image.difficult, *map(np.asarray, extra.values())]
        for bbox, label, crowd, difficult, *values in zip(*(column.tolist() for column in columns), strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image_id,
                    "category_id": label + 1,
                    "bbox": bbox,
                    "area": round(bbox[2] * bbox[3], 3),
                    "iscrowd": int(crowd),
                    "segmentation": [],
                    **({"difficult": 1} if difficult else {}),
                    **{key: value for key, value in zip(extra, values, strict=True) if value is not None},
                }
            )
    categories = [{"id": key, "name": name, "supercategory": ""} for key, name in enumerate(image_set.classes, 1)]
    head = {"info": {"description": image_set.name, **(info or {})}, "licenses": [], "categories": categories}
    return json.dumps({**head, "images": images, "annotations": annotations})
