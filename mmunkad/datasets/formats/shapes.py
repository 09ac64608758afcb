"""The upright box around another shape. Boxes are (x1, y1, x2, y2)."""

import math
from collections.abc import Hashable, Sequence

from mmunkad.datasets.formats.source import Box

Corners = tuple[float, ...]

OUTLINES = "polygons, masks and rotated boxes were read as the boxes around them"
NO_AREA = "points, lines and tags are not boxes, and were left out"


def around_points(coordinates: Sequence[float]) -> Corners:
    """`coordinates` are x, y, x, y, ..."""
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_rotated(corners: Corners, degrees: float, ellipse: bool = False) -> Corners:
    """For a box, or the ellipse inside it, turned about its centre."""
    x1, y1, x2, y2 = corners
    if x2 < x1 or y2 < y1:  # the check reports it
        return corners
    x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
    cos, sin = (round(abs(part(math.radians(degrees))), 12) for part in (math.cos, math.sin))
    across, down = (math.hypot(*pair) if ellipse else sum(pair) for pair in ((a * cos, b * sin), (a * sin, b * cos)))
    return x - across, y - down, x + across, y + down


def join_parts(parts: Sequence[tuple[Box, Hashable | None]]) -> list[Box]:
    """One box for the outlines that share a class and a group: they are the visible parts of one object."""
    objects: dict[Hashable, Box] = {}
    for index, (box, group) in enumerate(parts):
        first = objects.setdefault(key := index if group is None else (box.name, group), box)
        if first is not box:
            objects[key] = first._replace(corners=around_points(first.corners + box.corners))
    return list(objects.values())
