"""How well `mmunkad discover --known ...` found the hidden classes: for each, the group that holds most of it.

usage: score_discovery.py DATA discovered.json

A proposed box belongs to a class if it overlaps one of its annotated boxes by IoU 0.5.
"""

import json
import sys
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np

from mmunkad.datasets.task import load_image_set
from mmunkad.evaluation.matching import paired_iou


def main(data: str, discovered: str) -> None:
    truth, coco = load_image_set([data], None, "all"), json.loads(Path(discovered).read_bytes())
    by_name = {record.name: record for record in truth.images}
    records = {image["id"]: by_name[image["file_name"]] for image in coco["images"]}
    names = {category["id"]: category["name"] for category in coco["categories"]}
    groups: dict[str, Counter] = defaultdict(Counter)
    for box in coco["annotations"]:
        if box.get("proposed") and "unknown group" in names[box["category_id"]]:
            record, (x, y, width, height) = records[box["image_id"]], box["bbox"]
            overlaps = paired_iou(np.array([[x, y, x + width, y + height]]), record.boxes)
            found = truth.classes[record.labels[overlaps.argmax()]] if overlaps.max(initial=0) >= 0.5 else None
            groups[names[box["category_id"]]][found] += 1
    for hidden in (name for name in truth.classes if name not in names.values()):
        group, members = max(groups.items(), key=lambda item: item[1][hidden])
        print(f"{hidden}: {group}, {members.total()} boxes, {members[hidden] / members.total():.0%} pure")


if __name__ == "__main__":
    main(*sys.argv[1:])
