"""Plots each index against the target, with the training rows and the model's 95% prediction band."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from lambwatch.daemon.analysis.index_tables.grouping import compute_group_moments
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import StatePrediction
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.daemon.common.plotting import BLUE, GREEN, GREY, ORANGE, RED, plot_panels
from lambwatch.models.array_types import Bools, Floats

AXIS_LABELS = {"crack_mm": "crack size (mm)", "load_kn": "load (kN)"}
_MAX_PANELS = 36
_MAX_THREE_COLUMN_PANELS = 12
_MAX_POINTS = 3000
_MAX_TITLE_NAME_LENGTH = 40
_CURVE_POINT_COUNT = 200


class _PredictionBand(NamedTuple):
    """The model's prediction at one value of the second input. Arrays are (curve points, indices)."""

    mean: Floats
    half_width: Floats
    label: str
    color: str


def plot_model(
    path: Path,
    model: TableModel,
    training_rows: IndexTable | None = None,
    new_rows: IndexTable | None = None,
    predictions: Sequence[StatePrediction] = (),
    specimen: str = "",
) -> None:
    """Save a figure with one panel for each index to `path`.

    `training_rows` defaults to the model's state means. The inspections of `new_rows` are drawn at their
    `predictions`. The bands are those of the first specimen of `new_rows` if given, else of `specimen`.
    """
    rows = (training_rows or model.statistics.means).select_indices(model.index_names)
    rows = rows.take(np.random.default_rng(0).permutation(len(rows))[:_MAX_POINTS])
    row_values = model.normalization.rescale_low_fidelity(rows)
    if new_rows:
        specimen = str(new_rows.specimen[0])
    estimates, errors, inspection_values = _collect_prediction_points(model, new_rows, predictions)
    curve_x = np.linspace(
        estimates.min(initial=model.min_target), estimates.max(initial=model.max_target), _CURVE_POINT_COUNT
    )
    bands = _predict_bands(model, curve_x, specimen)
    # If there are too many indices, the unused ones are omitted first.
    is_unused = [name in model.unused_indices for name in model.index_names]
    columns = np.sort(np.argsort(is_unused, kind="stable")[:_MAX_PANELS])
    panels_per_row = 3 if len(columns) <= _MAX_THREE_COLUMN_PANELS else 6
    title = _format_figure_title(model, specimen, len(columns))
    with plot_panels(path, title, len(columns), panels_per_row) as all_axes:
        for axes, column in zip(all_axes, columns, strict=True):
            for band in bands:
                draw_band(
                    axes, curve_x, band.mean[:, column], band.half_width[:, column], band.label, band.color
                )
            draw_rows(
                axes, rows.get_state_values(model.options.target), row_values[:, column], rows.is_low_fidelity
            )
            if len(estimates):
                y = inspection_values[:, column]
                axes.errorbar(estimates, y, xerr=errors, fmt="o", ms=2.5, lw=0.7, c=RED, label="predicted")
            axes.set(title=_format_panel_title(model, column), xlabel=AXIS_LABELS[model.options.target])


def draw_band(
    axes: Axes, x: Floats, mean: Floats, half_width: Floats, label: str, color: str = GREEN
) -> None:
    """Draw `mean` as a line, and shade `half_width` on both sides of it."""
    axes.plot(x, mean, color=color, lw=1.3, label=label)
    axes.fill_between(x, mean - half_width, mean + half_width, color=color, alpha=0.2, lw=0)


def draw_rows(axes: Axes, x: Floats, y: Floats, is_low_fidelity: Bools) -> None:
    """Draw high-fidelity rows as dots and low-fidelity rows as open squares."""
    axes.plot(x[~is_low_fidelity], y[~is_low_fidelity], ".", color=GREY, ms=5, label="high-fidelity data")
    if is_low_fidelity.any():
        x, y = x[is_low_fidelity], y[is_low_fidelity]
        axes.plot(x, y, "s", color=BLUE, mfc="none", ms=4, mew=0.8, label="low-fidelity data")


def _collect_prediction_points(
    model: TableModel, table: IndexTable | None, predictions: Sequence[StatePrediction]
) -> tuple[Floats, Floats, Floats]:
    """Return the estimates (n,), the distances to their bounds (2, n) and the mean indices (n, indices)."""
    intervals_by_row = [
        (prediction.first_row, prediction.state)
        for prediction in predictions
        if prediction.state and prediction.outcome != "no fit"
    ][:_MAX_POINTS]
    if not table or not intervals_by_row:
        return np.empty(0), np.empty((2, 0)), np.empty((0, len(model.index_names)))
    first_rows, intervals = zip(*intervals_by_row, strict=True)
    estimates = np.array([interval.estimate for interval in intervals])
    bounds = np.array([(interval.low, interval.high) for interval in intervals]).T
    inspection_ids = table.assign_inspection_ids()
    means = compute_group_moments(table.select_indices(model.index_names).values, inspection_ids).mean
    return estimates, np.abs(bounds - estimates), means[inspection_ids[list(first_rows)]]


def _predict_bands(model: TableModel, target_values: Floats, specimen: str) -> list[_PredictionBand]:
    """Return one band or, if the model has a second input, a band at each end of that input's range."""
    label, input_name = "mean and 95% band", model.options.second_input
    if not model.has_second_input:
        return [_PredictionBand(*model.predict_indices(target_values, specimen=specimen), label, GREEN)]
    second_inputs = model.statistics.means.get_state_values(input_name)
    return [
        _PredictionBand(
            *model.predict_indices(target_values, value, specimen),
            f"{label} at {input_name} = {value:.3g}",
            color,
        )
        for value, color in ((second_inputs.min(), GREEN), (second_inputs.max(), ORANGE))
    ]


def _format_figure_title(model: TableModel, specimen: str, panel_count: int) -> str:
    title = f"{Path(model.statistics.means.title).name}: the {model.options.kind} model"
    if model.is_new_specimen(specimen):
        title += ", for a new specimen"
    if panel_count < len(model.index_names):
        title += f" ({panel_count} of {len(model.index_names)} indices)"
    return title


def _format_panel_title(model: TableModel, column: int) -> str:
    name = model.index_names[column]
    title = name[:_MAX_TITLE_NAME_LENGTH]
    if reason := model.unused_indices.get(name):
        title += f" ({reason})"
    if model.normalization.needs_rescaling[column]:
        title += " (low-fidelity data rescaled)"
    return title
