"""Detections drawn on a photo. Pillow takes a few milliseconds, where MMDetection's visualiser outlasts the network."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.manifest import Manifest
from mmunkad.runtime.palette import open_set_meta

LONGEST_SIDE = 65_500  # what a JPEG file can hold


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", size)


def draw_detections(
    image: np.ndarray, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, known: Sequence[str]
) -> Image.Image:
    """`image` is RGB, and label `len(known)` is unknown."""
    meta, picture = open_set_meta(known), Image.fromarray(image)
    if max(picture.size) > LONGEST_SIDE:
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        boxes = boxes * np.tile(np.divide(picture.size, image.shape[1::-1]), 2)
    pen, size = ImageDraw.Draw(picture), max(11, min(max(picture.size) // 45, min(picture.size) // 10))
    order = np.argsort(scores)
    for index in order:
        pen.rectangle(boxes[index].tolist(), outline=meta["palette"][labels[index]], width=max(2, size // 6))
    for index in order:
        text = f" {meta['classes'][labels[index]]} {scores[index]:.2f} "
        width, height = pen.textlength(text, font(size)), size * 1.25
        x, y = max(min(boxes[index, 0], picture.width - width), 0), max(boxes[index, 1] - height, 0)
        pen.rectangle((x, y, x + width, y + height), meta["palette"][labels[index]])
        pen.text((x, y), text, "white", font(size))
    return picture


def save_picture(picture: Image.Image, path: Path, manifest: Manifest | None = None) -> None:
    with atomic_path(path, manifest) as partial:
        picture.save(partial, "JPEG", quality=90)
