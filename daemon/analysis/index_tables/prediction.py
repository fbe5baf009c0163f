"""Estimates the state of each inspection in a table from its indices."""

from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from typing import Literal

import numpy as np

from lambwatch.daemon.analysis.index_tables.grouping import compute_group_moments, find_first_rows
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.sizing_adapters import SizingAdapter
from lambwatch.daemon.analysis.index_tables.table import IndexTable, format_names
from lambwatch.daemon.errors import InputError
from lambwatch.models.intervals import Interval
from lambwatch.models.sizing.posterior import SizeEstimate
from lambwatch.models.sizing.training_data import FeatureReading

Outcome = Literal["within", "at least", "at most", "no fit", "no index"]

# A load is below the calibrated range if it is in this first part of the grid's margin below that range.
_BELOW_RANGE_FRACTION = 0.6
# An unexplained reading is above the calibrated range if its coordinate along the chord exceeds this.
_ABOVE_RANGE_CHORD_COORDINATE = 1.5


@dataclass(frozen=True)
class StatePrediction:
    """The estimated state of one inspection."""

    first_row: int
    """The index of the inspection's first row in the table."""
    row_count: int
    outcome: Outcome
    state: Interval | None
    """The target, or None for "no index". For "at least" only `low` is reliable; for "at most", `high`."""
    second_input: Interval | None = None
    """The estimate of the second input, if the model has one and the inspection does not give it."""
    misfit: float | None = None


def estimate_states(model: TableModel, table: IndexTable) -> Iterator[StatePrediction]:
    """Yield a prediction for each inspection, in table order. The model never receives the target column.

    Raises `InputError` if `table` has no value of any index that the model uses.
    """
    table = table.select_indices(model.index_names)
    if np.isnan(table.values[:, model.normalization.is_usable]).all():
        raise InputError(
            f"{table.title}: has none of the model's indices: {format_names(model.usable_index_names)}"
        )
    inspection_ids = table.assign_inspection_ids()
    row_counts = np.bincount(inspection_ids).tolist()
    moments = compute_group_moments(table.values, inspection_ids)
    second_inputs = compute_group_moments(
        table.get_state_values(model.options.second_input)[:, None], inspection_ids
    ).mean[:, 0]
    for inspection, first_row in enumerate(find_first_rows(inspection_ids).tolist()):
        adapter = model.get_adapter(table.specimen[first_row])
        reading = model.build_reading(
            moments.mean[inspection], moments.value_count[inspection], second_inputs[inspection]
        )
        if (estimate := adapter.model.estimate_size(reading)) is None:
            yield StatePrediction(first_row, row_counts[inspection], "no index", None)
            continue
        outcome, size = _classify_estimate(model, adapter, reading, estimate)
        state = size.shift_by(model.target_origin)
        second_input = _convert_second_input(model, estimate)
        yield StatePrediction(
            first_row, row_counts[inspection], outcome, state, second_input, estimate.misfit
        )


def _classify_estimate(
    model: TableModel, adapter: SizingAdapter, reading: FeatureReading, estimate: SizeEstimate
) -> tuple[Outcome, Interval]:
    """Return the outcome, and the interval in grid coordinates. Only a load can be below the range."""
    size, min_size = estimate.size, model.min_target - model.target_origin
    is_load = model.options.target == "load_kn"
    if estimate.is_explained:
        if is_load and size.estimate < _BELOW_RANGE_FRACTION * min_size:
            return "at most", replace(size, high=max(size.high, min_size))
        return "at least" if estimate.is_beyond_calibration else "within", size
    # A state outside the grid matches no grid point, but its indices still change along the curve's chord.
    chord_coordinate = adapter.project_onto_chord(reading)
    if chord_coordinate > _ABOVE_RANGE_CHORD_COORDINATE:
        grid = adapter.model.grid
        return "at least", Interval(float(grid.sizes[-1]), grid.max_labelled_size, float(grid.sizes[-1]))
    if is_load and chord_coordinate < 0:
        return "at most", Interval(0.0, 0.0, min_size)
    return "no fit", size


def _convert_second_input(model: TableModel, estimate: SizeEstimate) -> Interval | None:
    """Return the sizing model's "load" estimate in the table's units. A crack size is clipped at 0."""
    if estimate.load_kn is None:
        return None
    interval = estimate.load_kn.shift_by(model.second_input_origin)
    if model.options.second_input == "crack_mm":
        return Interval(*(max(value, 0.0) for value in astuple(interval)))
    return interval
