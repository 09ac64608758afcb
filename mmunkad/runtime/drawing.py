"""Detections drawn on a photo. Pillow takes a few milliseconds, where MMDetection's visualiser outlasts the network."""

from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmunkad.runtime.files import atomic_path
from mmunkad.runtime.manifest import Manifest
from mmunkad.runtime.palette import open_set_meta
from mmunkad.structures.view import View

LONGEST_SIDE = 65_500  # what a JPEG file can hold


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    matplotlib: Any = find_spec("matplotlib")  # importing it would take as long as a photo does
    return ImageFont.truetype(Path(matplotlib.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def draw_detections(
    image: np.ndarray,
    boxes: np.ndarray,
    scores: np.ndarray,
    labels: np.ndarray,
    known: Sequence[str],
    track_ids: np.ndarray | None = None,
) -> Image.Image:
    """`image` is RGB, and label `len(known)` is unknown. `track_ids` are shown in place of the scores."""
    meta, picture = open_set_meta(known), Image.fromarray(image)
    if max(picture.size) > LONGEST_SIDE:
        picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        boxes = View.resized(image.shape[1::-1], picture.size).to_input(boxes)
    pen, size = ImageDraw.Draw(picture), max(11, min(max(picture.size) // 45, min(picture.size) // 10))
    order = np.argsort(scores)
    for index in order:
        pen.rectangle(boxes[index].tolist(), outline=meta["palette"][labels[index]], width=max(2, size // 6))
    for index in order:
        detail = f"{scores[index]:.2f}" if track_ids is None else f"#{track_ids[index]}"
        text = f" {meta['classes'][labels[index]]} {detail} "
        width, height = pen.textlength(text, font(size)), size * 1.25
        x, y = max(min(boxes[index, 0], picture.width - width), 0), max(boxes[index, 1] - height, 0)
        pen.rectangle((x, y, x + width, y + height), meta["palette"][labels[index]])
        pen.text((x, y), text, "white", font(size))
    return picture


def draw_crop(
    image: np.ndarray, outlines: Sequence[tuple[np.ndarray, str]], side: int, margin: float = 0.15
) -> Image.Image:
    """Some boxes, each in its colour, and a `margin` of that share of their size, scaled to `side` pixels."""
    corners = np.array([box for box, _ in outlines]).reshape(-1, 2)
    low, high = corners.min(0), corners.max(0)
    reach, limit = margin * max(high - low) + 2, np.array(image.shape[1::-1])
    low, high = (low - reach).clip(0, limit - 1), (high + reach).clip(1, limit)
    scale = float(side / max(high - low))
    width, height = np.ceil((high - low) * scale).astype(int).tolist()
    view = View((scale, scale), (width, height), (width, height), (float(low[0]), float(low[1])))
    picture = Image.fromarray(image).resize(view.size, box=(*low.tolist(), *high.tolist()), reducing_gap=2)
    for box, colour in outlines:
        ImageDraw.Draw(picture).rectangle(view.to_input(box).tolist(), outline=colour, width=2)
    return picture


def save_picture(picture: Image.Image, path: Path, manifest: Manifest | None = None) -> None:
    with atomic_path(path, manifest) as partial:
        picture.save(partial, "JPEG", quality=90)
