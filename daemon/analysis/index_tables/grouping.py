"""Assigns group IDs to the rows of a table, and computes statistics for each group."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Floats, Ints

# Repeated readings of a microscope or a load cell differ slightly. These are fractions of the range.
_STATE_TOLERANCE = 0.004
_LOAD_TOLERANCE = 0.02


class GroupMoments(NamedTuple):
    """Statistics of the finite values in each group. Every array has shape (groups, columns)."""

    mean: Floats
    """NaN where a group has no finite value."""
    value_count: Floats
    sum_of_squares: Floats
    """The sum of squared deviations from `mean`."""


def assign_levels(values: Floats, tolerance: float = _STATE_TOLERANCE) -> Ints:
    """Return a level for each value: 0, 1, ... in increasing order of value, or -1 for NaN.

    A level contains the values within `tolerance`, a fraction of the range, of its smallest value.
    """
    distinct_values = np.unique(values[np.isfinite(values)])
    level_width = tolerance * np.ptp(distinct_values) if len(distinct_values) else 0.0
    level_starts, start_index = [], 0
    while start_index < len(distinct_values):
        level_starts.append(distinct_values[start_index])
        start_index = int(np.searchsorted(distinct_values, level_starts[-1] + level_width, "right"))
    return np.where(np.isfinite(values), np.searchsorted(level_starts, values, "right") - 1, -1)


def assign_load_levels(loads_kn: Floats) -> Ints:
    """Apply `assign_levels` to loads that are not the target. Readings of one constant load share a level."""
    finite_loads = loads_kn[np.isfinite(loads_kn)]
    is_constant = len(finite_loads) and np.ptp(finite_loads) <= _LOAD_TOLERANCE * np.abs(finite_loads).max()
    return assign_levels(loads_kn, 1.0 if is_constant else _LOAD_TOLERANCE)


def has_multiple_levels(values: Floats) -> bool:
    """Return whether `values` vary by more than the tolerance of `assign_load_levels`."""
    return bool(assign_load_levels(values).max() > 0)


def assign_group_ids(*columns: NDArray[Any]) -> Ints:
    """Return an ID for each row, shared by rows that are equal in all `columns`, in order of appearance."""
    ids_by_row: dict[tuple[Any, ...], int] = {}
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return np.array([ids_by_row.setdefault(row, len(ids_by_row)) for row in rows], np.int64)


def find_first_rows(group_ids: Ints) -> Ints:
    """Return the index of the first row of each group."""
    return np.unique(group_ids, return_index=True)[1]


def compute_group_moments(values: Floats, group_ids: Ints) -> GroupMoments:
    """Return the moments of `values` (rows, columns) for each group, ignoring NaN."""

    def sum_by_group(terms: Floats) -> Floats:
        return np.column_stack([np.bincount(group_ids, column) for column in terms.T])

    # Averaging the differences from a group's first row makes the mean of equal values exact.
    offset = np.nan_to_num(values[find_first_rows(group_ids)])
    value_count = sum_by_group(np.isfinite(values).astype(float))
    difference_sum = sum_by_group(np.nan_to_num(values - offset[group_ids]))
    mean = offset + difference_sum / np.where(value_count > 0, value_count, np.nan)
    return GroupMoments(mean, value_count, sum_by_group(np.nan_to_num(values - mean[group_ids]) ** 2))
