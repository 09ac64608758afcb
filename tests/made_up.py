"""Image sets and detections for the evaluation tests."""

from pathlib import Path

import numpy as np

from mmunkad.evaluation.detections import Detections
from mmunkad.structures.records import ImageRecord, ImageSet

CLASSES = ("cat", "dog", "zebra", "kite")
CAT, DOG, ZEBRA, KITE = range(4)
UNKNOWN = 2
A, B, C = (0, 0, 19, 19), (40, 40, 59, 59), (70, 0, 89, 19)


def image(name, objects=(), closed=False, image_id=None, path=None):
    """`objects` are `(box, label)`, or `(box, label, "difficult" or "crowd")`."""
    boxes = np.array([entry[0] for entry in objects], np.float32).reshape(-1, 4)
    labels = np.array([entry[1] for entry in objects], np.int64)
    flags = [np.array([flag in entry[2:] for entry in objects], bool) for flag in ("difficult", "crowd")]
    return ImageRecord(name, Path(path or name), 100, 100, boxes, labels, *flags, image_id, closed)


def image_set(*images, classes=CLASSES, category_ids=None):
    return ImageSet("the set", classes, 2, images, category_ids or {})


def detections(*rows):
    """`rows` are `(image, box, score, label)`, or with `kept` as a fifth."""
    images, boxes, scores, labels = ([row[index] for row in rows] for index in range(4))
    kept = np.array([row[4] if len(row) > 4 else True for row in rows], bool)
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(np.array(images, np.int64), boxes, np.array(scores, float), np.array(labels, np.int64), kept)


def random_set(seed, count=30, classes=CLASSES):
    """Closed, wild and mixed images in turn, with some difficult and crowd boxes."""
    random, images = np.random.default_rng(seed), []
    for index in range(count):
        objects = []
        for _ in range(random.integers(1, 5)):
            corner = random.integers(0, 50, 2)
            label = random.integers(*[(0, 2), (2, 4), (0, 4)][index % 3])
            flag = random.choice(["", "difficult", "crowd"], p=[0.8, 0.1, 0.1])
            objects.append(((*corner, *(corner + random.integers(10, 50, 2))), label, flag))
        images.append(image(f"{index:03}.jpg", objects, closed=index % 3 == 0, image_id=index))
    return image_set(*images, classes=classes)


def noisy_detections(images, seed, per_image=12, jitter=0.12):
    """Boxes near the objects, mostly with the right label; no two scores are equal."""
    random, found = np.random.default_rng(seed), []
    scores = (1 + random.permutation(len(images.images) * per_image)) / (len(images.images) * per_image)
    for record, own_scores in zip(images.images, scores.reshape(-1, per_image).astype(np.float32), strict=True):
        source = random.integers(0, len(record.boxes), per_image)
        boxes = record.boxes[source]
        boxes = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * random.normal(0, jitter, (per_image, 4))
        boxes[:, 2:] = np.maximum(boxes[:, 2:], boxes[:, :2] + 1)
        right, guess = (
            np.minimum(record.labels[source], images.num_known),
            random.integers(0, images.num_known + 1, per_image),
        )
        labels = np.where(random.random(per_image) < 0.3 + 0.6 * own_scores, right, guess)
        found.append((boxes.astype(np.float32), own_scores, labels, own_scores > 0.4))
    return Detections.from_images(found)
