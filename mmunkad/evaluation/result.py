"""What a protocol found, and what it was measured on."""

import textwrap
from dataclasses import dataclass, field
from typing import Any

import numpy as np


def plain(figure: Any) -> Any:
    """One number, or an array that holds one, as a Python number; None for NaN."""
    number = np.asarray(figure).item()
    return None if number != number else number


@dataclass(frozen=True)
class Figures:
    """A protocol's own part of a result. Counts are ints; other metrics are times 100, and NaN if not defined."""

    metrics: dict[str, Any]
    class_ap: np.ndarray | None = None  # (K,) or (K, 1)
    short_classes: dict[float, list[int]] = field(default_factory=dict)  # recall level -> labels that never reach it
    curves: dict[str, np.ndarray] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    """Counts are ints; other metrics are times 100, and None if not defined."""

    protocol: str
    image_set: str
    image_counts: dict[str, int]
    thresholds: dict[str, float | None]
    metrics: dict[str, float | int | None]
    class_ap: dict[str, float | None]
    short_classes: dict[float, list[str]]  # recall level -> classes that never reach it
    curves: dict[str, list[float | None]]

    def as_dict(self) -> dict[str, Any]:
        return {
            "protocol": self.protocol,
            "image_set": self.image_set,
            **self.image_counts,
            **self.thresholds,
            **self.metrics,
            **{f"AP/{name}": ap for name, ap in self.class_ap.items()},
            **{f"short_of_recall_{level}": names for level, names in self.short_classes.items()},
            **self.curves,
        }

    def __str__(self) -> str:
        counts = "{images} images ({closed_images} closed, {wild_images} wild, {mixed_images} mixed)"
        counts += ", {images_with_no_detection} with no detection"
        thresholds = ", ".join(f"{name} {value:.4g}" for name, value in self.thresholds.items() if value is not None)
        lines = [f"{self.image_set}: {counts.format(**self.image_counts)}", f"protocol {self.protocol}; {thresholds}"]
        width = max(map(len, [*self.metrics, *self.curves]))
        lines += [f"  {name:<{width}} {_text(value):>12}" for name, value in self.metrics.items()]
        lines += [f"  {name:<{width}}  {' '.join(map(_text, curve))}" for name, curve in self.curves.items() if curve]
        for level, names in self.short_classes.items():
            if names:
                lines.append(textwrap.fill(f"never reach recall {level}: {', '.join(names)}", 100))
        return "\n".join(lines)


def _text(value: float | int | None) -> str:
    return "not defined" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
