"""Line charts for a page, as SVG pictures."""

import base64
import io
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

_STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "mmunkad",  # the same chart gives the same file
    "text.parse_math": False,  # a name may hold dollar signs
    "font.size": 9,
}


@dataclass(frozen=True)
class Line:
    name: str
    colour: str
    points: np.ndarray  # (p, 2); a point with a NaN is left out
    dot: tuple[float, float] = (np.nan, np.nan)


class Chart(NamedTuple):
    title: str
    description: str
    uri: str  # for an `src` attribute


def charts(x_title: str, y_title: str, panels: dict[str, list[Line]]) -> list[Chart]:
    """One chart for each panel that has a line, all on the same axes, which include 0."""
    panels = {title: lines for title, lines in panels.items() if lines}
    points = np.vstack([(0, 0), *(np.vstack([line.points, line.dot]) for lines in panels.values() for line in lines)])
    extent = points[~np.isnan(points).any(axis=1)]
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")
        pictures = {title: _draw(lines, x_title, y_title, extent) for title, lines in panels.items()}
    return [Chart(title, f"{y_title} against {x_title}", uri) for title, uri in pictures.items()]


def _draw(lines: list[Line], x_title: str, y_title: str, extent: np.ndarray) -> str:
    figure, svg, drawn = Figure(figsize=(4, 3), layout="constrained"), io.BytesIO(), []
    axes = figure.add_subplot(xlabel=x_title, ylabel=y_title)
    axes.update_datalim(extent)
    for line in lines:
        drawn += axes.plot(*line.points[~np.isnan(line.points).any(axis=1)].T, color=line.colour)
        axes.plot(*line.dot, "o", color=line.colour)
    axes.grid(color="#e4e8ec")
    figure.legend(drawn, [line.name for line in lines], loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
