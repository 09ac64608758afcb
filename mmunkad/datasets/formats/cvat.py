"""CVAT's own XML, "CVAT for images 1.1", from a job, a task or a project."""

from pathlib import Path
from typing import Any

from mmunkad.datasets.formats.export import Export
from mmunkad.datasets.formats.parsing import to_flag, to_number, to_size
from mmunkad.datasets.formats.shapes import NO_AREA, OUTLINES, Corners, around_points, around_rotated, join_parts
from mmunkad.datasets.formats.source import Box, Entry, Source
from mmunkad.datasets.formats.split_names import splits_among
from mmunkad.errors import UserError

FORMAT = "CVAT XML"

_NO_AREA = ("points", "polyline", "skeleton", "tag")
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


def is_cvat(root: Any) -> bool:
    return root.tag == "annotations" and any(child.tag in ("meta", "image", "track") for child in root)


def read_cvat(source: Source, file: Path, root: Any, export: Export) -> None:
    """Add one file's images to `source`."""
    if root.find("track") is not None:
        source.error(f'{file}: holds the tracks of "CVAT for video"; export the task as "CVAT for images"')
    for label in root.iterfind("meta/*/labels/label"):
        name, is_part = (label.findtext("name") or "").strip(), label.find("parent") is not None
        if name and name not in source.classes and not is_part and label.findtext("type") not in _NO_AREA:
            source.classes.append(name)
    task_subset = (root.findtext("meta/*/subset") or "").strip()
    splits = splits_among({task_subset, file.stem, *(image.get("subset", "") for image in root.iterfind("image"))})
    for index, image in enumerate(root.iterfind("image"), 1):
        name = image.get("name", "").replace("\\", "/")
        with source.noting_errors(f'{file}: image "{name}"' if name else f"{file}: image {index}"):
            if not name:
                raise UserError('needs a "name"')
            subset, number = image.get("subset", task_subset), image.get("id", "")
            split = splits.get(subset) or splits.get(file.stem) or export.split_of(file)
            path = export.finder.named(name, file, (subset, file.stem), split) or file.parent / subset / name
            size, image_id = (
                to_size(image.get("width"), image.get("height")),
                int(number) if number.isdecimal() else None,
            )
            source.entries.append(Entry(name, path, file, size, image_id, (split,) if split else ()))
            source.entries[-1].boxes = _boxes(source, file, name, image)


def _boxes(source: Source, file: Path, name: str, image: Any) -> list[Box]:
    parts = []
    for index, shape in enumerate(image, 1):
        item, label = f'image "{name}", shape {index}', shape.get("label", "").strip()
        with source.noting_errors(f"{file}: {item}"):
            if not label:
                raise UserError('needs a "label"')
            if shape.tag in _NO_AREA:
                source.warn(NO_AREA, f'{file}: {item}: "{label}"')
                continue
            corners = _corners(shape)
            if degrees := to_number(shape.get("rotation", 0), '"rotation"'):
                corners = around_rotated(corners, degrees, shape.tag == "ellipse")
            if degrees or shape.tag != "box":
                source.warn(OUTLINES, f"{file}: {item}")
            difficult = to_flag(shape.findtext("attribute[@name='difficult']"), '"difficult"')
            group = shape.get("group_id", "0")
            parts.append((Box(item, label, corners, difficult), None if shape.tag == "box" or group == "0" else group))
    return join_parts(parts)


def _corners(shape: Any) -> Corners:
    def numbers(*keys: str) -> list[float]:
        return [to_number(shape.get(key), f'"{key}"') for key in keys]

    if shape.tag == "box":
        return tuple(numbers("xtl", "ytl", "xbr", "ybr"))
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        return around_points([x - across, y - down, x + across, y + down])
    if shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        return x, y, x + width, y + height
    if shape.tag == "cuboid":
        return around_points(numbers(*_CUBOID))
    if shape.tag != "polygon":
        raise UserError(f"<{shape.tag}> is not one of CVAT's shapes; remove it")
    points = [point.split(",") for point in shape.get("points", "").split(";")]
    if any(len(point) != 2 for point in points):
        raise UserError(f'"points" is {shape.get("points")!r:.60}; write x,y;x,y;x,y')
    return around_points([to_number(value, "a coordinate") for point in points for value in point])
