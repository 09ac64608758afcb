"""COCO JSON, read as COCO, CVAT, Label Studio and Roboflow write it, and written for them to import."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmunkad.datasets.formats.source import (
    MAX_JSON_BYTES,
    Box,
    Entry,
    Source,
    read_bytes,
    split_name,
    to_flag,
    to_number,
    to_size,
)
from mmunkad.errors import UserError
from mmunkad.runtime.files import write_text
from mmunkad.structures.records import ImageSet

_OTHER_TASKS = ("captions", "person_keypoints", "panoptic", "stuff", "image_info", "notes.json", ".")


def coco_files(folder: Path) -> list[Path]:
    """The JSON files of an export that may hold boxes."""
    files = sorted([*folder.glob("*.json"), *folder.glob("*/*.json")])
    return [file for file in files if not file.name.startswith(_OTHER_TASKS) and file.parent.name != "__MACOSX"]


def read_coco(path: Path) -> Source:
    """Read one file, or every COCO file of an export's folder, each as a split."""
    source = Source(path, "COCO JSON")
    names: dict[int, set[str]] = {}
    for file in coco_files(path) if path.is_dir() else [path]:
        data = _load(file)
        if not isinstance(data, dict) or not all(isinstance(data.get(key), list) for key in ("images", "categories")):
            if file == path:
                raise UserError(f'{file}: has no "images" and "categories" lists; export the data set as COCO JSON')
            source.warn("JSON files that are not COCO were not read", str(file))
            continue
        categories = _read_categories(source, file, data)
        source.entries += _read_entries(source, file, data, categories)
        for key, name in categories.items():
            if isinstance(key, int):
                names.setdefault(key, set()).add(name)
    # Splits may number their classes differently; such an id stands for no one class.
    source.category_ids = {key: min(found) for key, found in names.items() if len(found) == 1}
    return source


def _load(file: Path) -> Any:
    def without_masks(item: dict[str, Any]) -> dict[str, Any]:  # they are most of a large file's memory
        item.pop("segmentation", None)
        return item

    try:
        return json.loads(read_bytes(file, MAX_JSON_BYTES), object_hook=without_masks)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file}: is not valid UTF-8 JSON ({error}); export it again") from error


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


def _read_entries(source: Source, file: Path, data: dict[str, Any], categories: dict[int | str, str]) -> list[Entry]:
    split = split_name(file.stem) or (split_name(file.parent.name) if file.parent != source.path else None)
    folders = _image_folders(file)
    # Label Studio's boxes are on the upright image, but its sizes are from before EXIF rotation.
    stale_sizes = isinstance(data.get("info"), dict) and data["info"].get("contributor") == "Label Studio"
    entries: dict[int | str, Entry] = {}
    for index, item in enumerate(data["images"]):
        with source.noting_errors(f"{file}: images[{index}]"):
            key, name = _id(item, "id"), str(_field(item, "file_name")).replace("\\", "/")
            if key in entries:
                raise UserError(f"id {key} is used twice; give each image its own")
            path, size = _locate(name, folders), to_size(item.get("width"), item.get("height"))
            entries[key] = Entry(name, path, file, size, key, (split,) if split else (), upright=stale_sizes)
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
    return list(entries.values())


def _box(source: Source, file: Path, where: str, item: dict[str, Any], name: str) -> Box:
    bbox, attributes = item.get("bbox"), item.get("attributes")
    if not isinstance(bbox, list) or len(bbox) != 4:
        raise UserError(f'"bbox" is {bbox!r:.60}; write [x, y, width, height]')
    x, y, width, height = [to_number(value, 'a value of "bbox"') for value in bbox]
    attributes = attributes if isinstance(attributes, dict) else {}
    if attributes.get("rotation"):  # CVAT
        source.warn("rotated boxes were read without their rotation", f"{file}: {where}")
    difficult = item.get("difficult") or item.get("ignore") or attributes.get("difficult")
    flags = to_flag(difficult, '"difficult" or "ignore"'), to_flag(item.get("iscrowd"), '"iscrowd"')
    return Box(where, name, (x, y, x + width, y + height), *flags)


def _image_folders(file: Path) -> list[Path]:
    """Where tools put the images of `file`, the folders named after its split first."""
    subsets = dict.fromkeys([file.stem.removeprefix("instances_"), file.stem.rpartition("_")[2]])
    places = [f"{prefix}{subset}" for subset in subsets for prefix in ("images/", "")]
    places += [f"{subset}/images" for subset in subsets]
    bases = file.parent, file.parent.parent
    folders = [base / place for base in bases for place in places]
    folders += [base / place for base in bases for place in ("", "images", "JPEGImages", "data")]
    return [folder for folder in folders if folder.is_dir()]


def _locate(name: str, folders: list[Path]) -> Path:
    # Label Studio writes the path that an image had on its server, so the base name is tried too.
    for tail in (name, name.rpartition("/")[2]):
        for folder in folders:
            if os.path.isfile(candidate := os.path.join(folder, tail)):
                return Path(os.path.normpath(candidate))
    return folders[0] / name


def write_coco(
    image_set: ImageSet,
    path: Path,
    *,
    info: Mapping[str, Any] | None = None,
    extras: Sequence[Mapping[str, ArrayLike]] | None = None,
) -> None:
    """Write `image_set` as one COCO file. Images are numbered from 1 in order; a category's id is its label plus 1.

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
    write_text(Path(path), json.dumps({**head, "images": images, "annotations": annotations}))
