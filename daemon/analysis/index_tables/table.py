"""The in-memory table of damage indices: one row for each scan, with its known state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lambwatch.daemon.analysis.index_tables.grouping import (
    assign_group_ids,
    assign_levels,
    assign_load_levels,
)
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.file_io.csv_dialect import normalize_name
from lambwatch.models.array_types import Bools, Floats, Ints

Target = Literal["crack_mm", "load_kn"]
Strings = NDArray[np.str_]

TARGET_UNITS = {"crack_mm": "mm", "load_kn": "kN"}
_FIRST_DATA_LINE = 2
_MAX_LISTED_NAMES = 12


@dataclass(frozen=True, eq=False)
class IndexTable:
    """Damage indices and their labels. Each array has one entry per row; unknown entries are NaN or ""."""

    title: str
    """The name of the table in messages, usually its path."""
    index_names: tuple[str, ...]
    """The name of each column of `values`."""
    values: Floats
    """The damage indices, of shape (rows, indices)."""
    crack_mm: Floats
    crack_sd_mm: Floats
    load_kn: Floats
    cycle: Floats
    specimen: Strings
    is_low_fidelity: Bools
    """Whether the row is simulated or reconstructed instead of measured."""
    line_number: Ints
    """The row's line in the source file."""
    method: Strings
    """The options with which `lambwatch indices` computed the row; see `index_method`."""
    excluded_columns: Mapping[str, str] = field(default_factory=dict)
    """The reason for each header of the source file that is neither a label nor an index."""

    @classmethod
    def from_columns(
        cls,
        title: str,
        index_names: Sequence[str],
        values: Any,
        *,
        crack_mm: Any = np.nan,
        crack_sd_mm: Any = np.nan,
        load_kn: Any = np.nan,
        cycle: Any = np.nan,
        specimen: Any = "",
        is_low_fidelity: Any = False,
        line_number: Any = None,
        method: Any = "",
    ) -> Self:
        """Create a table. Each keyword argument is a sequence with an entry per row, or a scalar.

        In a numeric argument None becomes NaN. By default, rows are numbered as if below one header line.
        """
        values = np.array(values, float).reshape(-1, len(index_names))

        def broadcast_column(column: ArrayLike, dtype: type) -> NDArray[Any]:
            return np.broadcast_to(np.asarray(column, dtype), len(values))

        if line_number is None:
            line_number = np.arange(len(values)) + _FIRST_DATA_LINE
        return cls(
            title,
            tuple(index_names),
            values,
            broadcast_column(crack_mm, float),
            broadcast_column(crack_sd_mm, float),
            broadcast_column(load_kn, float),
            broadcast_column(cycle, float),
            broadcast_column(specimen, str),
            broadcast_column(is_low_fidelity, bool),
            broadcast_column(line_number, int),
            broadcast_column(method, str),
        )

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Bools | Ints) -> Self:
        """Return the rows that a boolean mask or an array of row indices selects."""
        return replace(self, **{name: getattr(self, name)[rows] for name in _ROW_FIELDS})

    def select_indices(self, index_names: Sequence[str]) -> Self:
        """Return a table with these indices, in this order. An index that this table lacks is NaN.

        Names are matched regardless of case and spacing.
        """
        columns_by_name = {normalize_name(name): column for column, name in enumerate(self.index_names)}
        # Column -1 is the NaN padding.
        padded_values = np.column_stack([self.values, np.full(len(self), np.nan)])
        columns = [columns_by_name.get(normalize_name(name), -1) for name in index_names]
        return replace(self, index_names=tuple(index_names), values=padded_values[:, columns])

    def concatenate_rows(self, other: IndexTable) -> Self:
        """Return this table followed by the rows of `other`. Raises `InputError` if they share no index."""
        other = other.select_indices(self.index_names)
        if np.isnan(other.values).all():
            raise InputError(
                f"{other.title}: has none of the indices of {self.title}: {format_names(self.index_names)}"
            )
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in _ROW_FIELDS
        }
        return replace(self, **arrays)

    def with_low_fidelity_rows(self, other: IndexTable) -> Self:
        """Return this table followed by the rows of `other`, all marked as low-fidelity."""
        return self.concatenate_rows(replace(other, is_low_fidelity=np.ones(len(other), bool)))

    def get_default_target(self) -> Target:
        """Return "load_kn" if the load varies and the crack size does not, and otherwise "crack_mm"."""
        crack_count, load_count = (
            len(np.unique(column[np.isfinite(column)])) for column in (self.crack_mm, self.load_kn)
        )
        return "load_kn" if load_count > 1 and crack_count <= 1 else "crack_mm"

    def get_state_values(self, target: Target) -> Floats:
        """Return the column that `target` names."""
        return self.crack_mm if target == "crack_mm" else self.load_kn

    def assign_inspection_ids(self) -> Ints:
        """Return an ID for each row, shared by rows of one specimen, fidelity, cycle and state.

        IDs are in order of first appearance. A row without a cycle is an inspection of its own.
        """
        cycle_keys = np.where(np.isnan(self.cycle), -1.0 - np.arange(len(self)), self.cycle)
        crack_levels, load_levels = assign_levels(self.crack_mm), assign_load_levels(self.load_kn)
        return assign_group_ids(self.specimen, self.is_low_fidelity, cycle_keys, crack_levels, load_levels)


# The fields from `values` to `method`, which have an entry for each row.
_ROW_FIELDS = [table_field.name for table_field in fields(IndexTable)][2:-1]


def format_names(names: Sequence[str]) -> str:
    """Return `names` separated by commas. A long list is truncated, with a count of the omitted names."""
    text = ", ".join(names[:_MAX_LISTED_NAMES])
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def format_names_by_reason(reasons_by_name: Mapping[str, str]) -> dict[str, str]:
    """Return `format_names` of the names that have each distinct reason."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons_by_name.items():
        names_by_reason.setdefault(reason, []).append(name)
    return {reason: format_names(names) for reason, names in names_by_reason.items()}
