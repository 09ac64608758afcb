"""What `benchmark_detection.py` sets beside `mmunkad evaluate`: the same two files, read into MMDetection's `eval_map`.

usage: benchmark_eval_map.py ANNOTATIONS RESULTS KNOWN_CLASSES
"""

import json
import multiprocessing
import sys
from pathlib import Path

import numpy as np

from mmunkad.ops.lite import provide_mmcv_ops


def main(annotations: str, results: str, known: int) -> None:
    provide_mmcv_ops()
    multiprocessing.set_start_method("fork")  # for `eval_map`'s workers, as MMEngine's runner sets it
    from mmdet.evaluation import eval_map

    coco = json.loads(Path(annotations).read_bytes())
    labels = {category["id"]: label for label, category in enumerate(coco["categories"])}
    objects: dict[int, list] = {image["id"]: [] for image in coco["images"]}
    for box in coco["annotations"]:
        x, y, width, height = box["bbox"]
        objects[box["image_id"]].append([x, y, x + width, y + height, labels[box["category_id"]]])
    found: dict[str, list[list]] = {image["file_name"]: [[] for _ in range(known)] for image in coco["images"]}
    for entry in json.loads(Path(results).read_bytes()):
        if not entry["unknown"]:
            x, y, width, height = entry["bbox"]
            found[entry["file_name"]][entry["category_id"] - 1].append([x, y, x + width, y + height, entry["score"]])
    truth = [{"bboxes": rows[:, :4], "labels": rows[:, 4]} for rows in map(np.array, objects.values())]
    detections = [[np.array(rows).reshape(-1, 5) for rows in image] for image in found.values()]
    print(eval_map(detections, truth, logger="silent", eval_mode="11points", use_legacy_coordinate=True)[0])


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
