"""LabelMe's JSON, one file an image, which AnyLabeling writes too."""

import base64
import hashlib
import math
from pathlib import Path, PurePosixPath
from typing import Any

from mmunkad.cache.folder import cache_root
from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.parsing import to_flag, to_number, to_size
from mmunkad.datasets.formats.shapes import NO_AREA, OUTLINES, Corners, around_points, join_parts
from mmunkad.datasets.formats.source import Box, Entry, Source
from mmunkad.errors import UserError
from mmunkad.runtime.files import atomic_path

FORMAT = "LabelMe JSON"

_OUTLINES = ("polygon", "circle", "mask", "oriented_rectangle", "rotation")
_NO_AREA = ("point", "points", "line", "linestrip")
_RESERVED = ("__ignore__", "_background_")


def is_labelme(data: Any) -> bool:
    return isinstance(data, dict) and isinstance(data.get("shapes"), list) and "imagePath" in data


def read_labelme(source: Source, file: Path, data: dict[str, Any], export: Export) -> None:
    """Add one file's image to `source`. LabelMe shows a photo upright, and its points and sizes follow that."""
    with source.noting_errors(file):
        if not isinstance(written := data["imagePath"], str):
            raise UserError(f'"imagePath" is {written!r:.60}; write the name of the image')
        split, name = export.split_of(file), PurePosixPath(written.replace("\\", "/")).name
        size = to_size(data.get("imageWidth"), data.get("imageHeight"))
        if image := export.finder.of_label_file(file, written, split):
            name = image.name
        path = image or _embedded(data.get("imageData"), file, name) or file.parent / name
        entry = Entry(name, path, file, size, file.stem, (split,) if split else (), upright=True)
        parts = []
        for index, shape in enumerate(data["shapes"], 1):
            with source.noting_errors(f"{file}: shape {index}"):
                if box := _box(source, file, f"shape {index}", shape):
                    grouped = _kind(shape) != "rectangle" and shape.get("group_id") is not None
                    parts.append((box, str(shape["group_id"]) if grouped else None))
        entry.boxes = join_parts(parts)
        source.entries.append(entry)


def _embedded(text: Any, file: Path, name: str) -> Path | None:
    """The copy of the image that the file may hold, written to the cache."""
    if not text:
        return None
    try:
        content = base64.b64decode(text)
    except (TypeError, ValueError) as error:
        raise UserError(f'"imageData" is damaged ({error}); put the image beside this file') from error
    key = hashlib.sha256(ascii(file.name).encode() + content).hexdigest()[:32]
    path = cache_root() / "images" / key / (name or file.stem)
    if not (path.is_file() and path.read_bytes() == content):
        with atomic_path(path) as partial:
            partial.write_bytes(content)
    return path


def _kind(shape: dict[str, Any]) -> str:
    return str(shape.get("shape_type") or "polygon").strip().lower()


def _box(source: Source, file: Path, item: str, shape: Any) -> Box | None:
    label = shape.get("label") if isinstance(shape, dict) else None
    if not isinstance(label, str | int) or not (label := str(label).strip()):
        raise UserError('needs a "label"')
    kind, where = _kind(shape), f'{file}: {item}: "{label}"'
    if kind in _NO_AREA or label in _RESERVED:
        source.warn(NO_AREA if kind in _NO_AREA else "LabelMe's marks for ignored regions were left out", where)
        return None
    if kind != "rectangle" and kind not in _OUTLINES:
        raise UserError(f'"shape_type" is {kind!r:.60}; draw a rectangle, a polygon, a circle or a mask')
    if kind != "rectangle":
        source.warn(OUTLINES, where)
    flags = shape["flags"] if isinstance(shape.get("flags"), dict) else {}
    difficult = to_flag(shape.get("difficult") or flags.get("difficult"), '"difficult"')
    return Box(item, label, _corners(kind, shape.get("points")), difficult)


def _corners(kind: str, points: Any) -> Corners:
    pairs = isinstance(points, list) and all(isinstance(point, list) and len(point) == 2 for point in points)
    if not pairs or len(points) < 2:
        raise UserError(f'"points" is {points!r:.60}; write at least two, as [[x, y], [x, y]]')
    values = [to_number(value, "a coordinate") for point in points for value in point]
    if kind == "circle":  # its centre, and a point on it
        x, y, radius = *values[:2], math.dist(values[:2], values[2:4])
        return x - radius, y - radius, x + radius, y + radius
    x1, y1, x2, y2 = around_points(values)
    return (x1, y1, x2 + 1, y2 + 1) if kind == "mask" else (x1, y1, x2, y2)  # a mask names its first and last pixel
