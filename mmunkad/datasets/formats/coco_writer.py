"""COCO JSON, written for labelling tools to import."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmunkad.structures.records import ImageSet


def coco_annotation(
    key: int, image_id: Any, category_id: Any, corners: Sequence[float], crowd: bool, difficult: bool
) -> dict[str, Any]:
    x1, y1, x2, y2 = corners
    bbox = [round(value, 3) for value in (x1, y1, x2 - x1, y2 - y1)]
    ids = {"id": key, "image_id": image_id, "category_id": category_id}
    shape = {"bbox": bbox, "area": round(bbox[2] * bbox[3], 3), "iscrowd": int(crowd), "segmentation": []}
    return ids | shape | ({"difficult": 1} if difficult else {})


def coco_text(
    image_set: ImageSet,
    *,
    info: Mapping[str, Any] | None = None,
    extras: Sequence[Mapping[str, ArrayLike]] | None = None,
    image_extras: Sequence[Mapping[str, Any]] | None = None,
) -> str:
    """`image_set` as one COCO file. Images are numbered from 1 in order; a category's id is its label plus 1.

    `extras` has one mapping for each image, from a field's name to one value for each of that image's boxes.
    A value of None leaves the field out of that box. `image_extras` has more fields for each image itself.
    """
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    extras = [{}] * len(image_set.images) if extras is None else extras
    for image_id, (image, extra) in enumerate(zip(image_set.images, extras, strict=True), 1):
        images.append({"id": image_id, "file_name": image.name, "width": image.width, "height": image.height})
        columns = [image.labels + 1, image.boxes, image.crowd, image.difficult, *map(np.asarray, extra.values())]
        for row in zip(*(column.tolist() for column in columns), strict=True):
            more = {key: value for key, value in zip(extra, row[4:], strict=True) if value is not None}
            annotations.append(coco_annotation(len(annotations) + 1, image_id, *row[:4]) | more)
    for item, fields in zip(images, image_extras or (), strict=False):
        item.update(fields)
    categories = [{"id": key, "name": name, "supercategory": ""} for key, name in enumerate(image_set.classes, 1)]
    head = {"info": {"description": image_set.name, **(info or {})}, "licenses": [], "categories": categories}
    return json.dumps({**head, "images": images, "annotations": annotations})
