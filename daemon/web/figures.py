"""The parts that the charts share. A figure is plotly.js's JSON, which `static/charts.js` draws.

Besides `data` and `layout`, a figure has `x`, the x values of each trace that has none of its own. A figure
of inspections also has their `seqs` and `readouts`. plotly.js interprets HTML tags in text, so users' text
goes only into `readouts`, which the page shows as plain text.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

type Figure = dict[str, Any]
type Trace = dict[str, Any]

# These have enough contrast on both the light and the dark page.
BLUE, RED, ORANGE, GREY, PURPLE, GREEN = "#1f83c6", "#dc4a26", "#d98a00", "#808b99", "#a95ccf", "#14996b"

_BAND_COLOUR = "rgba(31, 131, 198, 0.22)"
_PANEL_GAP_PX = 30
_MARGINS_PX = {"l": 54, "r": 14, "t": 52, "b": 44}


def encode_values(values: ArrayLike) -> list[float | None]:
    """Return `values` with six significant digits, and None for a value that is not finite."""
    numbers = np.asarray(values, float).tolist()
    return [float(f"{number:.6g}") if math.isfinite(number) else None for number in numbers]


def create_line(name: str, y: ArrayLike, colour: str, dash: str = "solid", **fields: object) -> Trace:
    """Create a line, which is interrupted where `y` is NaN."""
    line = {"color": colour, "width": 1.6, "dash": dash}
    return {"name": name, "mode": "lines", "y": encode_values(y), "line": line, **fields}


def create_markers(
    name: str, y: ArrayLike, colour: str, symbol: str = "circle", size_px: int = 7, **fields: object
) -> Trace:
    """Create markers at the finite values of `y`."""
    marker = {"color": colour, "symbol": symbol, "size": size_px}
    return {
        "name": name,
        "mode": "markers",
        "y": encode_values(y),
        "marker": marker,
        "cliponaxis": False,
    } | fields


def create_band(name: str, x: Sequence[object], low: ArrayLike, high: ArrayLike) -> Trace:
    """Create the area between `low` and `high`, with one polygon for each run of finite values."""
    low_values, high_values = encode_values(low), encode_values(high)
    indices = np.flatnonzero(np.isfinite(np.asarray(low, float) + np.asarray(high, float)))
    outline_x: list[object] = []
    outline_y: list[float | None] = []
    for run in np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1):
        outline_x += [*(x[index] for index in (*run, *run[::-1])), None]
        outline_y += [
            *(high_values[index] for index in run),
            *(low_values[index] for index in run[::-1]),
            None,
        ]
    style = {"fill": "toself", "fillcolor": _BAND_COLOUR, "line": {"color": _BAND_COLOUR, "width": 1}}
    return {"name": name, "mode": "lines", "x": outline_x, "y": outline_y, "hoverinfo": "skip", **style}


class FigureBuilder:
    """Builds a figure of stacked panels that share their x axis."""

    def __init__(self, x_title: str, x: Sequence[object], **x_axis: object) -> None:
        self.x = list(x)
        self.x_axis = {
            "title": {"text": x_title},
            "exponentformat": "none",
            "separatethousands": True,
        } | x_axis
        self._panels: list[tuple[str, int, dict[str, object]]] = []
        self._traces: list[Trace] = []
        self._shapes: list[dict[str, object]] = []

    def add_panel(self, title: str, height_px: int, **y_axis: object) -> None:
        """Start a panel below the previous ones. Later traces and thresholds go into it."""
        self._panels.append((title, height_px, y_axis))

    def add_traces(self, *traces: Trace) -> None:
        """Add those of `traces` that have any value."""
        self._traces += [
            trace | {"yaxis": self._get_axis_id()}
            for trace in traces
            if any(value is not None for value in trace["y"])
        ]

    def add_threshold(self, name: str, value: float, colour: str) -> None:
        """Add a labelled horizontal line."""
        label = {"text": name, "textposition": "start", "yanchor": "top", "font": {"size": 11}}
        extent = {"xref": "paper", "x0": 0, "x1": 1, "yref": self._get_axis_id(), "y0": value, "y1": value}
        line = {"color": colour, "width": 1, "dash": "dot"}
        self._shapes.append({"type": "line", "line": line, "label": label, **extent})

    def add_span(self, name: str, start: object, end: object) -> None:
        """Shade an x range in every panel. Spans with the same `name` share a legend entry."""
        is_first = all(shape.get("name") != name for shape in self._shapes)
        extent = {"xref": "x", "x0": start, "x1": end, "yref": "paper", "y0": 0, "y1": 1}
        style = {"fillcolor": GREY, "opacity": 0.2, "line": {"color": GREY, "width": 1}, "layer": "below"}
        self._shapes.append({"type": "rect", "name": name, "showlegend": is_first, **extent, **style})

    def build_figure(self) -> Figure:
        plot_height_px = sum(height_px + _PANEL_GAP_PX for _, height_px, _ in self._panels) - _PANEL_GAP_PX
        layout: dict[str, Any] = {
            "height": plot_height_px + _MARGINS_PX["t"] + _MARGINS_PX["b"],
            "margin": _MARGINS_PX,
            "xaxis": self.x_axis | {"anchor": self._get_axis_id()},
            "shapes": self._shapes,
            "annotations": [],
            "showlegend": True,
            "legend": {"orientation": "h", "x": 0, "yanchor": "bottom", "y": 1 + 20 / plot_height_px},
        }
        top_px = plot_height_px
        for panel_number, (title, height_px, y_axis) in enumerate(self._panels, 1):
            domain = [(top_px - height_px) / plot_height_px, top_px / plot_height_px]
            axis_key = "yaxis" if panel_number == 1 else f"yaxis{panel_number}"
            layout[axis_key] = {"domain": domain, "fixedrange": True, "exponentformat": "none"} | y_axis
            position = {"xref": "paper", "x": 0, "yref": "paper", "y": domain[1], "yanchor": "bottom"}
            layout["annotations"].append({"text": title, "showarrow": False, "xanchor": "left", **position})
            top_px -= height_px + _PANEL_GAP_PX
        return {"data": self._traces, "layout": layout, "x": self.x}

    def _get_axis_id(self) -> str:
        return "y" if len(self._panels) == 1 else f"y{len(self._panels)}"
