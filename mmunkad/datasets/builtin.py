"""A small generated data set, for trying the four steps with no download.

Three kinds of object are known. Objects of other kinds appear without a box in some training images, and with one
in the test images.
"""

import colorsys
import itertools
import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mmunkad.cache.folder import cache_root
from mmunkad.datasets.formats.coco_writer import coco_text
from mmunkad.errors import UserError
from mmunkad.runtime.files import unfinished_path
from mmunkad.structures.records import ImageRecord, ImageSet

_FOLDER = "built-in-1"  # a change to the pictures needs a new name
_SIZE = 224
_IMAGES = {"train": 160, "test": 40}
_WITH_UNKNOWN = {"train": 0.25, "test": 0.7}


def _ring(corners: int, *radii: float) -> np.ndarray:
    """A polygon around the origin whose corners take the `radii` in turn."""
    angles = np.arange(corners) * 2 * np.pi / corners
    return np.resize(radii, corners)[:, None] * np.stack([np.sin(angles), -np.cos(angles)], 1)


_TURN = np.linspace(0, 2 * np.pi, 60)
_HALF_CROSS = np.array([(-1, -1), (-1, -3), (1, -3), (1, -1), (3, -1), (3, 1)])
_KNOWN = {  # outline, pattern, hue
    "ball": (_ring(48, 1), "stripes", 0.0),
    "crate": (np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]), "checks", 0.6),
    "tent": (_ring(3, 1), "dots", 0.33),
}
_OTHER = {
    "star": _ring(10, 1, 0.5),
    "sun": _ring(24, 1, 0.65),
    "gear": _ring(32, 1, 1, 0.7, 0.7),
    "flower": _ring(48, 1, 0.95, 0.78, 0.5, 0.78, 0.95),
    "cross": np.array([*_HALF_CROSS, *-_HALF_CROSS]),
    "arrow": np.array([(-3, -1), (0, -1), (0, -3), (3, 0), (0, 3), (0, 1), (-3, 1)]),
    "hourglass": np.array([(-3, -3), (3, -3), (1, 0), (3, 3), (-3, 3), (-1, 0)]),
    "crown": np.array([(-3, -3), (-1.5, 0), (0, -3), (1.5, 0), (3, -3), (2.5, 3), (-2.5, 3)]),
    "bolt": np.array([(0, -3), (3, -3), (1, -1), (3, -1), (-2, 3), (-1, 0.5), (-3, 0.5)]),
    "heart": np.stack([np.sin(_TURN) ** 3, -np.cos(np.outer(_TURN, [1, 2, 3])) @ [13, -5, -2] / 16], 1),
}
BUILTIN_CLASSES = tuple(_KNOWN)


def builtin_folder() -> Path:
    """The set as a COCO export under the cache folder, written on first use."""
    folder = cache_root() / _FOLDER
    if not folder.is_dir():
        partial = unfinished_path(folder)
        try:
            for seed, split in enumerate(_IMAGES):
                _write_split(partial, split, np.random.RandomState(seed))  # a stream that NumPy never changes
            partial.rename(folder)
        except OSError as error:
            if not folder.is_dir():  # else another process has just written the same files
                raise UserError(f"{folder}: cannot be written: {error.strerror or error}") from error
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return folder


def _write_split(folder: Path, split: str, rng: np.random.RandomState) -> None:
    classes = BUILTIN_CLASSES if split == "train" else (*_KNOWN, *_OTHER)
    (folder / split).mkdir(parents=True)
    records, others = [], itertools.cycle(_OTHER)
    for index in range(_IMAGES[split]):
        kinds = [str(kind) for kind in rng.choice(BUILTIN_CLASSES, rng.randint(1, 4))]
        if rng.rand() < _WITH_UNKNOWN[split]:
            kinds = [*kinds[:2], next(others)]
        picture, boxes = _background(rng), _layout(len(kinds), rng)
        for kind, (x1, y1, x2, y2) in zip(kinds, boxes.tolist(), strict=True):
            sprite = _sprite(kind, x2 - x1, y2 - y1, rng)
            picture.paste(sprite, (x1, y1), sprite)
        path = folder / split / f"{split}_{index:03}.jpg"
        picture.save(path, quality=92)
        labels = np.array([classes.index(kind) for kind in kinds if kind in classes])
        boxes, flags = boxes[: len(labels)].astype(np.float32), np.zeros(len(labels), bool)
        records.append(ImageRecord(path.name, path, _SIZE, _SIZE, boxes, labels, flags, flags))
    images = ImageSet(f"built-in {split}", classes, len(_KNOWN), tuple(records))
    (folder / f"{split}.json").write_text(coco_text(images))  # not on record as an output, since it is data to be read


def _layout(count: int, rng: np.random.RandomState) -> np.ndarray:
    """Boxes of 50 to 130 pixels a side that do not touch."""
    while True:
        sizes = (rng.uniform(50, 130, (count, 1)) * rng.uniform(0.9, 1.1, (count, 2))).clip(50, 130).astype(int)
        low = rng.randint(2, _SIZE - 1 - sizes)
        high = low + sizes
        reaches = (high[:, None] + 4 > low).all(2)
        if (reaches & reaches.T).sum() == count:  # each box meets only itself
            return np.hstack([low, high])


def _colour(hue: float, saturation: float, value: float) -> np.ndarray:
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _background(rng: np.random.RandomState) -> Image.Image:
    tint = _colour(rng.rand(), rng.uniform(0, 0.25), rng.uniform(0.5, 0.9))
    coarse = (tint + rng.normal(0, 9, (3, 3, 1)) + rng.normal(0, 3, (3, 3, 3))).clip(0, 255).astype(np.uint8)
    smooth = np.asarray(Image.fromarray(coarse).resize((_SIZE, _SIZE), Image.Resampling.BICUBIC))
    return Image.fromarray((smooth + rng.normal(0, 2, (_SIZE, _SIZE, 1))).clip(0, 255).astype(np.uint8))


def _sprite(kind: str, width: int, height: int, rng: np.random.RandomState) -> Image.Image:
    """An RGBA object that fills its box, drawn at twice the size for smooth edges."""
    if kind in _KNOWN:
        outline, pattern, hue = _KNOWN[kind]
    else:
        outline, pattern, hue = _OTHER[kind], rng.choice(["rings", "rays", "waves", "spiral", "plain"]), rng.rand()
    y, x = np.meshgrid(np.linspace(-1, 1, 2 * height), np.linspace(-1, 1, 2 * width), indexing="ij")
    pace, tilt = rng.uniform(8, 11), rng.uniform(-1, 1)
    wave = {
        "stripes": lambda: np.sin(pace * (y + tilt * x)),
        "checks": lambda: np.sin(pace * x) * np.sin(pace * y),
        "dots": lambda: np.cos(1.6 * pace * x) + np.cos(1.6 * pace * y) - 0.9,
        "rings": lambda: np.sin(2 * pace * np.hypot(x, y)),
        "rays": lambda: np.sin(round(pace) * np.arctan2(y, x)),
        "waves": lambda: np.sin(1.5 * pace * x + 2 * np.sin(pace * y)),
        "spiral": lambda: np.sin(pace * np.hypot(x, y) + 2 * np.arctan2(y, x)),
        "plain": lambda: np.zeros_like(x),
    }[pattern]()
    base = _colour(hue + rng.uniform(-0.04, 0.04), rng.uniform(0.7, 1), rng.uniform(0.65, 0.95))
    trim = _colour(hue + (0 if kind in _KNOWN else rng.rand()), 0.15 if kind in _KNOWN else 0.6, 1)
    light = 1 - 0.12 * np.hypot(x + 0.4, y + 0.4)
    sprite = Image.fromarray((np.where(wave[..., None] > 0, trim, base) * light[..., None]).astype(np.uint8))
    points = (outline - outline.min(0)) / np.ptp(outline, axis=0) * (2 * width - 1, 2 * height - 1)
    corners = [(float(px), float(py)) for px, py in points]
    ImageDraw.Draw(sprite).line([*corners, corners[0]], fill=(30, 30, 30), width=7, joint="curve")
    mask = Image.new("L", sprite.size)
    ImageDraw.Draw(mask).polygon(corners, fill=255)
    sprite.putalpha(mask)
    return sprite.resize((width, height), Image.Resampling.LANCZOS)
