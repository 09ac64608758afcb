"""Writing COCO JSON, in the folders that CVAT imports."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmunkad.datasets.formats.coco_writer import coco_annotation
from mmunkad.datasets.formats.parsing import load_json
from mmunkad.datasets.writers.additions import Additions, Placed, by_split, put
from mmunkad.structures.names import plain_name


def image_folder(split: str) -> str:
    return f"images/{split}"


def start(folder: Path, images: Sequence[Placed], classes: Sequence[str]) -> None:
    categories = [{"id": key, "name": name, "supercategory": ""} for key, name in enumerate(classes, 1)]
    for split, own in by_split(images).items():
        ids = [image.record.image_id for image in own]
        usable = all(isinstance(key, int) for key in ids) and len(set(ids)) == len(ids)
        items = [
            {"id": key, "file_name": name, "width": record.width, "height": record.height}
            for key, (record, name, _) in zip(ids if usable else itertools.count(1), own, strict=False)
        ]
        content = {"info": {}, "licenses": [], "categories": categories, "images": items, "annotations": []}
        put(folder / f"annotations/instances_{split}.json", json.dumps(content))


def _next_id(items: Sequence[dict[str, Any]]) -> int:
    return 1 + max(
        (int(float(key)) for item in items if (key := str(item.get("id"))).replace(".0", "").isdecimal()), default=0
    )


def add(additions: Additions) -> None:
    """A new class gets one id in all files, and a new box an id that no file has."""
    files = [(file, entries, load_json(file)) for file, entries in additions.by_file()]
    category_ids = itertools.count(max(_next_id(data["categories"]) for *_, data in files))
    box_ids = itertools.count(max(_next_id(data.get("annotations") or ()) for *_, data in files))
    new_ids = {name: next(category_ids) for name in additions.classes[len(additions.source.classes) :]}
    for file, entries, data in files:
        ids = {plain_name(str(category["name"])): category["id"] for category in data["categories"]}
        used = (box.name for entry in entries for box in additions.of(entry))
        for name in (name for name in dict.fromkeys([*new_ids, *used]) if name not in ids):
            ids[name] = new_ids.get(name) or next(category_ids)
            data["categories"].append({"id": ids[name], "name": name, "supercategory": ""})
        data["annotations"] = (data.get("annotations") or []) + [
            coco_annotation(next(box_ids), image["id"], ids[box.name], box.corners, box.crowd, box.difficult)
            for entry, image in zip(entries, data["images"], strict=True)
            for box in additions.of(entry)
        ]
        put(file, json.dumps(data))
