"""Line charts, laid out for the SVG macro in `templates/chart.html`."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: np.ndarray  # (p, 2); a point with a NaN is left out
    dot: tuple[float, float] = (np.nan, np.nan)


class Axis:
    """Round ticks that cover 0 and all of `values`."""

    def __init__(self, title: str, values: np.ndarray):
        low, high = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
        high = high if high > low else 1
        steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10((high - low) / 6))
        step = steps[np.argmax(steps >= (high - low) / 6)]
        self.title = title
        self.ticks = np.arange(np.floor(low / step + 1e-9), np.ceil(high / step - 1e-9) + 1) * step

    def share(self, values: np.ndarray) -> np.ndarray:
        """Where `values` lie, from 0 at the first tick to 1 at the last."""
        return (values - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


class Charts:
    """Panels of lines, by title, on the same two axes."""

    width, height = 320, 210

    def __init__(self, x_title: str, y_title: str, panels: dict[str, list[Line]]):
        self.panels = {title: lines for title, lines in panels.items() if lines}
        points = [np.vstack([line.points, line.dot]) for lines in panels.values() for line in lines]
        x, y = np.vstack([np.zeros((1, 2)), *points]).T
        self.x, self.y = Axis(x_title, x), Axis(y_title, y)

    def pixels(self, points: np.ndarray | tuple[float, float]) -> list[list[float]]:
        points = np.reshape(points, (-1, 2))
        x, y = points[~np.isnan(points).any(axis=1)].T
        return np.column_stack([self.width * self.x.share(x), self.height * (1 - self.y.share(y))]).round(1).tolist()
