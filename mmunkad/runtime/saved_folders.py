"""The folders that `detect --save` adds: a YOLO data set, and crops by class. Both hold the kept detections."""

import re
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import yaml
from PIL import Image

from mmunkad.runtime.images import image_size
from mmunkad.runtime.results import Result

_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)", re.IGNORECASE)  # Windows allows no folder of such a name


def with_unknown(known: Sequence[str]) -> list[str]:
    """The names of all labels, even if a class is itself called "unknown"."""
    unknown = "unknown"
    while unknown in (name.casefold() for name in known):
        unknown = f"new {unknown}"
    return [*known, unknown]


def write_yolo(photos: Sequence[str], results: Iterable[Result], known: Sequence[str], folder: Path) -> None:
    """`photos` names all that `results` may hold."""
    stems = Counter(PurePosixPath(name).with_suffix("").as_posix().casefold() for name in photos)
    for result in results:
        name = PurePosixPath(result.name)
        if stems[name.with_suffix("").as_posix().casefold()] > 1:  # a.jpg and a.png would share a.txt
            name = name.with_name(name.name + name.suffix)
        found, size = result.found.where(result.found.kept), np.array(image_size(result.path))
        low, high = found.boxes[:, :2] / size, found.boxes[:, 2:] / size
        rows = zip(found.labels, np.hstack([(low + high) / 2, high - low]), strict=True)
        lines = (f"{label} {' '.join(f'{value:.6f}' for value in box)}\n" for label, box in rows if box[2:].min() > 0)
        image, labels = folder / "images" / name, folder / "labels" / name.with_suffix(".txt")
        for path in (image, labels):
            path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(result.path, image)
        labels.write_text("".join(lines), "utf-8")
    config = {"train": "images", "names": dict(enumerate(with_unknown(known)))}
    (folder / "data.yaml").write_text(yaml.safe_dump(config, allow_unicode=True, sort_keys=False), "utf-8")


def class_folders(known: Sequence[str]) -> list[str]:
    """For each label, a name of its own that any file system takes."""
    names = [re.sub(r"[^\w -]", "_", name)[:60].strip() for name in with_unknown(known)]
    counts = Counter(name.casefold() for name in names)
    return [
        name if name and counts[name.casefold()] == 1 and not _DEVICE.fullmatch(name) else f"{name}.{label}".lstrip(".")
        for label, name in enumerate(names)
    ]


def save_crop(image: np.ndarray, box: np.ndarray, path: Path) -> None:
    limit = np.array(image.shape[1::-1])
    low = np.floor(box[:2]).astype(int).clip(0, limit - 1)
    (left, top), (right, bottom) = low, np.ceil(box[2:]).astype(int).clip(low + 1, limit)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image[top:bottom, left:right]).save(path, "JPEG", quality=95)
