"""Writing LabelMe's JSON, beside each image."""

import json
from collections.abc import Sequence
from pathlib import Path

from mmunkad.datasets.formats.parsing import load_json
from mmunkad.datasets.writers.additions import Additions, Placed, put


def image_folder(split: str) -> str:
    return split


def start(folder: Path, images: Sequence[Placed], classes: Sequence[str]) -> None:
    for record, name, split in images:
        content: dict = {"version": "5.4.1", "flags": {}, "shapes": [], "imagePath": name, "imageData": None}
        content |= {"imageHeight": record.height, "imageWidth": record.width}
        put(folder / split / f"{Path(name).stem}.json", json.dumps(content, indent=2))


def add(additions: Additions) -> None:
    for file, (entry,) in additions.by_file():
        if boxes := additions.of(entry):
            data = load_json(file)
            for box in boxes:
                x1, y1, x2, y2 = (round(value, 2) for value in box.corners)
                shape = {"label": box.name, "points": [[x1, y1], [x2, y2]], "group_id": None, "shape_type": "rectangle"}
                data["shapes"].append(shape | {"flags": {"difficult": True} if box.difficult else {}})
            put(file, json.dumps(data, indent=2))
