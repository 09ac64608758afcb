"""Names and colours of a detector's labels."""

import colorsys
from collections.abc import Sequence
from typing import Any


def open_set_meta(known: Sequence[str]) -> dict[str, Any]:
    """MMDetection's `dataset_meta` for a detector of these classes. Unknown is red, which no known class is."""
    hues = (0.1 + 0.75 * (index * 0.618 % 1) for index in range(len(known)))
    palette = [tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.85, 0.7)) for hue in hues]
    return {"classes": (*known, "unknown"), "palette": [*palette, (230, 25, 45)]}
