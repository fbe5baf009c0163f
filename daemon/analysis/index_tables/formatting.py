"""Formats the results of `lambwatch fit`, `predict` and `advise` as JSON fields and as text."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from lambwatch.daemon.analysis.index_tables.active_learning import StateSuggestion
from lambwatch.daemon.analysis.index_tables.csv_io import format_exclusions
from lambwatch.daemon.analysis.index_tables.index_columns import INDEX_PREFIX
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import Outcome, StatePrediction
from lambwatch.daemon.analysis.index_tables.table import (
    TARGET_UNITS,
    IndexTable,
    format_names,
    format_names_by_reason,
)
from lambwatch.daemon.analysis.interval_formatting import format_interval, format_narrow_interval
from lambwatch.daemon.errors import InputError
from lambwatch.models.intervals import Interval

log = logging.getLogger(__name__)

type FormattedResult = tuple[dict[str, Any], str]
"""One result as the object that `--json` prints, and as text."""

_format_state_value = "{:.2f}".format
_FAILURE_REASONS = {
    "no fit": "no state fits these indices: a sensor fault, another structure, or a state far out of range",
    "no index": "the inspection has none of the model's indices",
}
_OUT_OF_RANGE_NOTE = " (outside the calibrated range)"
# The second input may exceed its training range by these fractions of that range and of its magnitude.
_RANGE_TOLERANCE, _MAGNITUDE_TOLERANCE = 0.1, 0.02


def format_fit_summary(model: TableModel, table: IndexTable) -> FormattedResult:
    """Describe `model`, and which rows and columns of its training `table` it uses."""
    options, statistics = model.options, model.statistics
    fields: dict[str, Any] = {
        "model": options.kind,
        "inputs": model.inputs,
        "range": [model.min_target, model.max_target],
    }
    heading = (
        f"The {options.kind} model of {options.target}, from {model.min_target:g} to {model.max_target:g}"
    )
    if model.has_second_input:
        heading += f", with {options.second_input} as a second input"

    lines = []
    for fidelity, is_selected in (
        ("high", ~statistics.means.is_low_fidelity),
        ("low", statistics.means.is_low_fidelity),
    ):
        state_count, row_count = int(is_selected.sum()), int(statistics.row_counts[is_selected].sum())
        fields[fidelity] = {"states": state_count, "rows": row_count}
        lines.append(f"{fidelity}-fidelity data: {row_count} rows at {state_count} states")

    index_names = [name for name in model.index_names if name not in model.unused_indices]
    lines.append(
        f"indices: {format_names(index_names) or 'none has a clear trend, so intervals will be wide'}"
    )
    lines += [
        f"unused ({reason}): {names}"
        for reason, names in format_names_by_reason(model.unused_indices).items()
    ]
    if exclusions := format_exclusions(table):
        lines += [*exclusions, f"to use an excluded column as an index, start its name with {INDEX_PREFIX!r}"]
    if len(model.specimen_names) > 1:
        lines.append(f"specimens: {format_names(model.specimen_names)}")
    if skipped_row_count := len(table) - int(statistics.row_counts.sum()):
        lines.append(f"skipped: {skipped_row_count} rows with no {options.target} or no index")
    fields |= {
        "indices": index_names,
        "unused": model.unused_indices,
        "excluded_columns": dict(table.excluded_columns),
        "rows_passed_over": skipped_row_count,
    }
    return fields, "\n  ".join([heading, *lines])


def warn_about_table_mismatch(model: TableModel, table: IndexTable) -> None:
    """Log a warning for missing indices, new specimens, and a second input outside the training range."""
    usable_columns = table.select_indices(model.usable_index_names)
    is_missing = np.isnan(usable_columns.values).all(axis=0)
    if missing_names := [usable_columns.index_names[column] for column in np.flatnonzero(is_missing)]:
        log.warning("%s: has no values of the indices %s", table.title, format_names(missing_names))

    new_specimens = [name or "unnamed" for name in np.unique(table.specimen) if model.is_new_specimen(name)]
    if new_specimens and any(model.specimen_names):
        log.warning(
            "specimen %s is not in the training table, so its intervals are wider",
            format_names(new_specimens),
        )

    input_name = model.options.second_input
    training_values, values = (
        model.statistics.means.get_state_values(input_name),
        table.get_state_values(input_name),
    )
    min_value, max_value = training_values.min(), training_values.max()
    tolerance = (
        _RANGE_TOLERANCE * (max_value - min_value) + _MAGNITUDE_TOLERANCE * np.abs(training_values).max()
    )
    is_outside = (values < min_value - tolerance) | (values > max_value + tolerance)
    if is_outside.any():
        row = is_outside.argmax()
        log.warning(
            "%s: line %d: %s = %g is outside the training range, %g to %g",
            table.title,
            table.line_number[row],
            input_name,
            values[row],
            min_value,
            max_value,
        )


def format_prediction(model: TableModel, table: IndexTable, prediction: StatePrediction) -> FormattedResult:
    """Describe the `prediction` of one inspection of `table`."""
    target, second_input_name, row = model.options.target, model.options.second_input, prediction.first_row
    line_number, specimen = int(table.line_number[row]), str(table.specimen[row])
    cycle = None if np.isnan(table.cycle[row]) else int(table.cycle[row])
    reason = _FAILURE_REASONS.get(prediction.outcome)
    fields: dict[str, Any] = {
        "line": line_number,
        "rows": prediction.row_count,
        "specimen": specimen or None,
        "cycle": cycle,
        "outcome": prediction.outcome,
        "reason": reason,
        target: None,
        "misfit": prediction.misfit,
    }
    if reason or not prediction.state:
        text = f"unknown: {reason}"
    else:
        fields[target] = asdict(prediction.state)
        text = _format_estimate(prediction.outcome, prediction.state, TARGET_UNITS[target])
        if prediction.second_input:
            fields[second_input_name] = asdict(prediction.second_input)
            unit = TARGET_UNITS[second_input_name]
            text += f" at {format_interval(prediction.second_input, _format_state_value, unit)}"
    if np.isfinite(label := table.get_state_values(target)[row]):
        text += f"; labelled {label:g}"
    columns = [f"line {line_number:<4}", specimen, "" if cycle is None else f"cycle {cycle:<7}", text]
    return fields, "  ".join(column for column in columns if column)


def format_predicted_indices(
    model: TableModel, states: Sequence[Sequence[float]], specimen: str
) -> Iterator[FormattedResult]:
    """Describe the predicted indices of `specimen` at each state, which has a value for each model input.

    Raises `InputError`, before any result, if a state has the wrong length or is outside the model's grid.
    """
    grid_start = model.target_origin
    grid_end = grid_start + model.get_adapter(specimen).model.grid.sizes[-1]
    for state in states:
        if len(state) != len(model.inputs):
            raise InputError(f"--at: this model takes {':'.join(model.inputs).upper()} for each state")
        if not grid_start <= state[0] <= grid_end:
            raise InputError(
                f"--at {state[0]:g}: {model.options.target} must be from {grid_start:g} to {grid_end:g}"
            )
    for state in states:
        yield _format_indices_at_state(model, state, specimen)


def format_suggestion(suggestion: StateSuggestion) -> FormattedResult:
    """Describe one suggestion of `lambwatch advise`."""
    action = "simulate" if suggestion.fidelity == "low" else "measure"
    text = f"{action.title()} {_format_state(suggestion.state)}"
    if suggestion.variance_reduction is not None:
        text += f", which should remove {suggestion.variance_reduction:.0%} of the model's variance"
    return {"action": action, **suggestion.state, "variance_removed": suggestion.variance_reduction}, text


def _format_indices_at_state(model: TableModel, state: Sequence[float], specimen: str) -> FormattedResult:
    means, half_widths = model.predict_indices(np.array(state[:1]), state[-1], specimen)
    intervals = {
        name: Interval(mean, mean - half_width, mean + half_width)
        for name, mean, half_width in zip(
            model.index_names, means[0].tolist(), half_widths[0].tolist(), strict=True
        )
        if name in model.usable_index_names
    }
    inputs: dict[str, float] = dict(zip(model.inputs, state, strict=True))
    is_outside = not model.min_target <= state[0] <= model.max_target
    heading = _format_state(inputs) + (_OUT_OF_RANGE_NOTE if is_outside else "")
    name_width = max(map(len, intervals))
    lines = [
        f"{name:{name_width}}  {format_narrow_interval(interval)}" for name, interval in intervals.items()
    ]
    indices = {name: asdict(interval) for name, interval in intervals.items()}
    return {**inputs, "outside": is_outside, "indices": indices}, "\n  ".join([heading, *lines])


def _format_state(values_by_input: Mapping[str, float]) -> str:
    return " and ".join(f"{name} = {value:g}" for name, value in values_by_input.items())


def _format_estimate(outcome: Outcome, interval: Interval, unit: str) -> str:
    """Return the interval or, outside the calibrated range, only its reliable bound."""
    bound = {"at least": interval.low, "at most": interval.high}.get(outcome)
    if bound is None:
        return format_interval(interval, _format_state_value, unit)
    return f"{outcome} {_format_state_value(bound)} {unit}{_OUT_OF_RANGE_NOTE}"
