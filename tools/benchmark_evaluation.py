"""Time the evaluator beside MMDetection's `eval_map`, on seeded, made-up detections."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

from mmunkad.evaluation.detections import Detections
from mmunkad.evaluation.protocols import evaluate
from mmunkad.structures.records import ImageRecord, ImageSet

KNOWN, CATEGORIES, PER_IMAGE = 20, 30, 100


def made_up(count: int, seed: int = 0) -> tuple[ImageSet, Detections]:
    """`count` images with 1 to 6 objects and 100 detections each, of which a third lie near an object."""
    random = np.random.default_rng(seed)

    def boxes(number: int) -> np.ndarray:
        corners = random.uniform(0, 300, (number, 2))
        return np.hstack([corners, corners + random.uniform(20, 200, (number, 2))]).astype(np.float32)

    records, found = [], []
    for index in range(count):
        number, closed = int(random.integers(1, 7)), index % 2 == 0
        objects, labels = boxes(number), random.integers(0, KNOWN if closed else CATEGORIES, number)
        flags = (random.random(number) < 0.1, np.zeros(number, bool))
        records.append(ImageRecord(f"{index:06}.jpg", Path(), 500, 500, objects, labels, *flags, index, closed))
        near, source = random.random(PER_IMAGE) < 1 / 3, random.integers(0, number, PER_IMAGE)
        jittered = objects[source] + random.uniform(-9, 9, (PER_IMAGE, 4)).astype(np.float32)
        guesses = np.where(near, np.minimum(labels[source], KNOWN), random.integers(0, KNOWN + 1, PER_IMAGE))
        scores = random.random(PER_IMAGE, np.float32)
        found.append((np.where(near[:, None], jittered, boxes(PER_IMAGE)), scores, guesses, scores > 0.05))
    return ImageSet("made up", tuple(map(str, range(CATEGORIES))), KNOWN, tuple(records)), Detections.from_images(found)


def eval_map_call(image_set: ImageSet, detections: Detections) -> Callable[[], float]:
    """MMDetection's mAP, with its inputs converted beforehand."""
    import_module("mmunkad.register")
    from mmdet.evaluation import eval_map

    scored = np.column_stack([detections.boxes, detections.scores]).reshape(-1, PER_IMAGE, 5)
    results = [
        [rows[labels == label] for label in range(KNOWN)]
        for rows, labels in zip(scored, detections.labels.reshape(-1, PER_IMAGE), strict=True)
    ]
    annotations = [
        {"bboxes": image.boxes[~hard], "labels": image.labels[~hard]}
        | {"bboxes_ignore": image.boxes[hard], "labels_ignore": image.labels[hard]}
        for image in image_set.images
        for hard in [image.difficult]
    ]
    return lambda: eval_map(results, annotations, logger="silent", eval_mode="11points", use_legacy_coordinate=True)[0]


def timed(name: str, call: Callable[[], object], repeats: int) -> None:
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    print(f"  {name:<22}{np.median(seconds):7.2f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=5000, help="also runs ten times as many (default: 5000)")
    parser.add_argument("--repeats", type=int, default=3, help="the median is printed (default: 3)")
    args = parser.parse_args()
    for count in (args.images, 10 * args.images):
        image_set, detections = made_up(count)
        print(f"{len(detections):,} detections on {count:,} images")
        for protocol in ("unkad", "owod", "dhamija"):
            timed(f"mmunkad, {protocol}", partial(evaluate, image_set, detections, protocol), args.repeats)
        if count == args.images:
            theirs = eval_map_call(image_set, detections)
            timed("eval_map, mAP alone", theirs, args.repeats)
            print(f"  mAP {evaluate(image_set, detections).metrics['mAP_all']:.4f}, by eval_map {100 * theirs():.4f}")


if __name__ == "__main__":
    main()
