"""The even-id and odd-id halves of a test set: choose designs on one, and confirm them on the other."""

from dataclasses import replace

import numpy as np

from mmunkad.structures.records import ImageSet

PARITY = {"even": 0, "odd": 1}


def half_indices(image_set: ImageSet, which: str) -> np.ndarray:
    """The rising indices of the wild and mixed images with "even" or "odd" ids, and of as many closed images.

    The even half takes closed images from the start of the name order and the odd half from its end, so the halves of
    a set with a wilderness ratio of 1 keep that ratio and share no image.
    """
    records, parity = image_set.images, PARITY[which]
    chosen = [i for i, record in enumerate(records) if not record.closed and int(record.image_id or 0) % 2 == parity]
    closed = [i for i, record in enumerate(records) if record.closed]
    closed.sort(key=lambda i: records[i].name, reverse=bool(parity))
    return np.sort(np.array(chosen + closed[: len(chosen)], np.int64))


def half(image_set: ImageSet, which: str) -> ImageSet:
    """That half as an image set. `detections.on_images(half_indices(image_set, which))` gives its detections."""
    images = tuple(image_set.images[index] for index in half_indices(image_set, which))
    return replace(image_set, name=f"{image_set.name}, {which} half", images=images)
