"""The options of a fit, and the selection and validation of its training rows."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from lambwatch.daemon.analysis.index_tables.grouping import assign_levels, has_multiple_levels
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.daemon.errors import InputError

ModelKind = Literal["joint", "paper"]

MAX_SPECIMENS = 120


@dataclass(frozen=True)
class FitOptions:
    """Which model is fitted to a table, and which quantity it estimates."""

    kind: ModelKind = "joint"
    target: Target = "crack_mm"
    noise_floor_factor: float = 3.0
    """The factor on the lower bound of the noise variance. Only the "paper" model uses it."""
    index_method: str = ""
    """How the training table's indices were computed, or "" if the table does not record it."""

    @property
    def second_input(self) -> Target:
        """The state variable that is not the target. It is an input of the model only if it varies."""
        return "load_kn" if self.target == "crack_mm" else "crack_mm"


def select_training_rows(table: IndexTable, options: FitOptions) -> IndexTable:
    """Return the rows that have a target value and at least one index, after `validate_training_rows`.

    If the second input is constant, every row gets its median, including the rows that lack it.
    """
    rows = table.take(
        np.isfinite(table.get_state_values(options.target)) & np.isfinite(table.values).any(axis=1)
    )
    validate_training_rows(rows, options)
    second_inputs = rows.get_state_values(options.second_input)
    if has_multiple_levels(second_inputs) or np.isnan(second_inputs).all():
        return rows
    constant_column: dict[str, Any] = {options.second_input: np.full(len(rows), np.nanmedian(second_inputs))}
    return replace(rows, **constant_column)


def validate_training_rows(rows: IndexTable, options: FitOptions) -> None:
    """Raise `InputError` if no model can be fitted to `rows`."""
    target_values, second_inputs = (
        rows.get_state_values(options.target),
        rows.get_state_values(options.second_input),
    )
    if rows.is_low_fidelity.all():
        raise InputError(f"{rows.title}: no high-fidelity row has both a {options.target} and an index")
    if assign_levels(target_values).max() < 1:
        raise InputError(
            f"{rows.title}: every row has {options.target} = {target_values[0]:g}; "
            "a fit requires at least two distinct values"
        )
    if has_multiple_levels(second_inputs) and np.isnan(second_inputs).any():
        row = np.isnan(second_inputs).argmax()
        location = f"line {rows.line_number[row]}"
        if rows.is_low_fidelity[row]:
            location = f"the low-fidelity row on {location}"
        raise InputError(
            f"{rows.title}: {location} has no {options.second_input}; it is required in every row, "
            "because it varies and is therefore an input of the model"
        )
    if (specimen_count := len(np.unique(rows.specimen))) > MAX_SPECIMENS:
        raise InputError(f"{rows.title}: has {specimen_count} specimens; the limit is {MAX_SPECIMENS}")
