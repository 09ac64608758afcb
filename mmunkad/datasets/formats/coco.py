"""COCO JSON, as COCO, CVAT, Label Studio and Roboflow write it."""

import re
from pathlib import Path, PurePosixPath
from typing import Any

from pycocotools import mask as masks

from mmunkad.datasets.formats import discovered
from mmunkad.datasets.formats.export import Export, subset_names
from mmunkad.datasets.formats.parsing import to_flag, to_number, to_size
from mmunkad.datasets.formats.shapes import OUTLINES, Corners, around_points, around_rotated
from mmunkad.datasets.formats.source import Box, Entry, Source
from mmunkad.errors import UserError
from mmunkad.structures.names import plain_name

FORMAT = "COCO JSON"

_OTHER_TASK = re.compile("(?:captions|person_keypoints|panoptic|stuff)_(.*)")


def is_coco(data: Any) -> bool:
    return isinstance(data, dict) and all(isinstance(data.get(key), list) for key in ("images", "categories"))


def is_for_another_task(file: Path) -> bool:
    """Whether this is one of the files that COCO ships beside its `instances_` file, for the same images."""
    match = _OTHER_TASK.fullmatch(file.name)
    return match is not None and file.with_name(f"instances_{match[1]}").is_file()


def without_masks(item: dict[str, Any]) -> dict[str, Any]:
    """For the JSON parser: drop each mask that its box makes needless. They are most of a large file's memory."""
    if "segmentation" in item and _has_box(item):
        item["segmentation"] = isinstance(item["segmentation"], dict)  # whether it was run-length encoded
    return item


def _has_box(item: dict[str, Any]) -> bool:
    return item.get("bbox") not in (None, [], [0, 0, 0, 0]) or not item.get("segmentation")


def read_coco(source: Source, file: Path, data: dict[str, Any], export: Export | None = None) -> None:
    """Add one file's images to `source`. With no `export`, they are not looked for."""
    if discovered.is_ours(data):
        data = discovered.without_unnamed_groups(source, file, data)
    categories = _read_categories(source, file, data)
    for key, name in categories.items():
        # Splits may number their classes differently; such an id stands for no one class.
        if isinstance(key, int) and source.category_ids.setdefault(key, name) != name:
            source.category_ids[key] = ""
    entries = _read_images(source, file, data, export)
    if not isinstance(data.get("annotations"), list):
        source.warn("files with no annotations list gave images with no boxes", str(file))
    for index, item in enumerate(_annotations(data)):
        where = f"annotation {item['id']}" if isinstance(item, dict) and "id" in item else f"annotations[{index}]"
        try:
            image, category = _id(item, "image_id"), _id(item, "category_id")
            if image not in entries:
                raise UserError(f'image_id {image} is not in "images"; add the image or remove the annotation')
            if category not in categories:
                raise UserError(f'category_id {category} is not in "categories"; add it or correct the id')
            entries[image].boxes.append(_box(source, file, where, item, categories[category]))
        except UserError as error:
            source.error(f"{file}: {where}: {error}")
    source.entries += entries.values()


def _field(item: Any, key: str) -> int | str:
    value = item.get(key) if isinstance(item, dict) else None
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, (int, str)) or not str(value).strip():
        raise UserError(f'needs a text or a whole number as "{key}"')
    return value


def _id(item: Any, key: str) -> int | str:
    """7, 7.0 and "7" are one id."""
    value = _field(item, key)
    return int(value) if isinstance(value, str) and re.fullmatch("0|[1-9][0-9]{0,17}", value) else value


def _read_categories(source: Source, file: Path, data: dict[str, Any]) -> dict[int | str, str]:
    categories: dict[int | str, str] = {}
    items = [item for item in data["categories"] if isinstance(item, dict)]
    for index, item in enumerate(data["categories"]):
        with source.noting_errors(f"{file}: categories[{index}]"):
            key, name = _id(item, "id"), str(_field(item, "name")).strip()
            if key in categories:
                raise UserError(f"id {key} is used twice; give each category its own")
            heading = item.get("supercategory") == "none" and any(
                other is not item and other.get("supercategory") == name for other in items
            )
            if heading and not any(isinstance(a, dict) and a.get("category_id") == key for a in _annotations(data)):
                source.warn("empty parent categories are not classes", f'{file}: category {key}, "{name}"')
                continue
            if name in categories.values():
                source.warn("categories with the same name were joined", f'{file}: category {key}, "{name}"')
            categories[key] = name
    in_order = sorted(categories, key=lambda key: (isinstance(key, str), key))
    source.classes = list(dict.fromkeys([*source.classes, *(categories[key] for key in in_order)]))
    return categories


def _annotations(data: dict[str, Any]) -> list[Any]:
    annotations = data.get("annotations")
    return annotations if isinstance(annotations, list) else []


def _read_images(source: Source, file: Path, data: dict[str, Any], export: Export | None) -> dict[int | str, Entry]:
    # Label Studio's boxes are on the upright image, but its sizes are from before EXIF rotation.
    stale_sizes = isinstance(data.get("info"), dict) and data["info"].get("contributor") == "Label Studio"
    split, subsets = export.split_of(file, file.stem) if export else None, subset_names(file)
    if_missing = file.parent / split if split and export and not export.split_of(file) else file.parent
    entries: dict[int | str, Entry] = {}
    for index, item in enumerate(data["images"]):
        with source.noting_errors(f"{file}: images[{index}]"):
            key, name = _id(item, "id"), str(_field(item, "file_name")).replace("\\", "/")
            if key in entries:
                raise UserError(f"id {key} is used twice; give each image its own")
            if export and len(data["images"]) == 1 and PurePosixPath(name).stem == file.stem:
                split = export.split_of(file)  # the file is named after its image
            entry = entries[key] = Entry(name, if_missing / name, file, None, key, (split,) if split else ())
            entry.size, entry.upright = to_size(item.get("width"), item.get("height")), stale_sizes
            if discovered.is_ours(data) and discovered.take_place_and_splits(entry, item):
                continue
            if export and (image := export.finder.named(name, file, subsets, split)):
                entry.name, entry.path = name if name.endswith(image.name) else plain_name(name), image
    return entries


def _box(source: Source, file: Path, where: str, item: dict[str, Any], name: str) -> Box:
    attributes = item["attributes"] if isinstance(item.get("attributes"), dict) else {}
    if _has_box(item):
        if not isinstance(bbox := item.get("bbox"), list) or len(bbox) != 4:
            raise UserError(f'"bbox" is {bbox!r:.60}; write [x, y, width, height]')
        x, y, width, height = [to_number(value, 'a value of "bbox"') for value in bbox]
        corners: Corners = x, y, x + width, y + height
        if attributes and (degrees := to_number(attributes.get("rotation") or 0, '"rotation"')):
            source.warn(OUTLINES, f"{file}: {where}")
            corners = around_rotated(corners, degrees)
    else:
        source.warn(OUTLINES, f"{file}: {where}")
        corners = _around_mask(item["segmentation"])
    crowd = to_flag(item.get("iscrowd"), '"iscrowd"')
    encoded = item.get("segmentation") is True or isinstance(item.get("segmentation"), dict)
    if crowd and encoded and "occluded" in attributes and not attributes.get("is_crowd"):
        source.warn("CVAT marks every mask as a crowd; they were read as single objects", f"{file}: {where}")
        crowd = False
    difficult = item.get("difficult") or item.get("ignore") or attributes.get("difficult")
    return Box(where, name, corners, to_flag(difficult, '"difficult" or "ignore"'), crowd)


def _around_mask(mask: Any) -> Corners:
    try:
        if isinstance(mask, list):
            polygons = mask if isinstance(mask[0], list) else [mask]
            if any(len(polygon) % 2 for polygon in polygons):
                raise ValueError
            return around_points([to_number(value, "a coordinate") for polygon in polygons for value in polygon])
        rows, columns = map(int, mask["size"])
        if min(rows, columns) <= 0 or not mask["counts"]:
            raise ValueError
        encoded = masks.frPyObjects(mask, rows, columns) if isinstance(mask["counts"], list) else mask
        x, y, width, height = masks.toBbox(encoded).tolist()
    except (KeyError, TypeError, ValueError, OverflowError):
        raise UserError('has no "bbox", and its "segmentation" is neither polygons nor a mask; add a box') from None
    return x, y, x + width, y + height
