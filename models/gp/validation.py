"""Convert caller input to validated float arrays. Every failed check raises DataError."""

import math

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError

# Variances are squares of the data, and must stay far from overflow.
MAX_MAGNITUDE = 1e100
MAX_VARIANCE = 1e250
MAX_DIMENSIONS = 16
MAX_PATHS = 1024


def to_float_array(name: str, values: ArrayLike) -> Floats:
    """Return `values` as a float array of any shape, without a range check. Errors quote `name`."""
    try:
        array = np.asarray(values)
        # A data frame whose columns differ in type, or are nullable, converts to an object array.
        if array.dtype.kind == "O" and hasattr(values, "columns"):
            array = np.asarray(array.tolist()).reshape(array.shape)
    except (TypeError, ValueError) as error:
        raise DataError(f"{name} is not a rectangular array of numbers") from error
    if array.dtype.kind not in "fiub":
        content = "text" if array.dtype.kind in "SUT" else array.dtype.name
        raise DataError(f"{name} must hold real numbers, not {content}")
    return array.astype(np.float64, copy=False)


def check_range(name: str, array: Floats, max_magnitude: float = MAX_MAGNITUDE) -> None:
    """Reject NaN, infinity and magnitudes above `max_magnitude`, naming the first invalid row."""
    # The sum of squares is one call. It is NaN if any element is, and too large if any element is.
    if math.sqrt(np.vdot(array, array)) <= max_magnitude:
        return
    array = np.atleast_1d(array)
    is_valid = np.abs(array) <= max_magnitude
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0]
        value = array[tuple(index)]
        cause = f"too large (over {max_magnitude:g})" if np.isfinite(value) else "NaN or infinite"
        raise DataError(f"{name} has a value that is {cause} in row {index[0]}: {value}")


def to_matrix(name: str, values: ArrayLike, column_count: int | None = None) -> Floats:
    """Return `values` with shape (n, column_count), n >= 1.

    A one-dimensional array is one row if its length is `column_count`, and otherwise one column.
    """
    array = to_float_array(name, values)
    shape = array.shape
    if not array.size:
        raise DataError(f"{name} is empty")
    if len(shape) > 2:
        raise DataError(f"{name} must have one or two axes, not shape {shape}")
    if len(shape) < 2:
        array = array.reshape(-1, column_count if column_count == array.size else 1)
    if column_count is not None and array.shape[1] != column_count:
        raise DataError(f"{name} has shape {shape}, but the model needs {column_count} column(s)")
    check_range(name, array)
    return array


def to_observations(
    x: ArrayLike,
    y: ArrayLike,
    dimension_count: int | None = None,
    path_count: int | None = None,
    name_suffix: str = "",
) -> tuple[Floats, Floats]:
    """Return inputs (n, d) and outputs (n, paths). Errors call them x and y, plus `name_suffix`."""
    inputs = to_matrix("x" + name_suffix, x, dimension_count)
    outputs = to_matrix("y" + name_suffix, y, path_count)
    if len(inputs) != len(outputs):
        raise DataError(f"x{name_suffix} has {len(inputs)} row(s) but y{name_suffix} has {len(outputs)}")
    return inputs, outputs


def get_column_names(values: object) -> list[str]:
    """Return the column names of a data frame, or an empty list for any other type."""
    return [str(name) for name in getattr(values, "columns", ())]


def check_level_column_order(name: str, low: object, high: object) -> None:
    """Reject data frames of the two levels that have the same column name at different indices."""
    if (column := _find_moved_column(get_column_names(low), get_column_names(high))) is not None:
        raise DataError(
            f"{name}_low and {name}_high have the column {column!r} at different indices; "
            "columns are matched by index, so reorder one of them"
        )


def check_column_names(name: str, values: object, expected: list[str]) -> None:
    """Reject a data frame that has one of the `expected` columns at another index."""
    if not expected:
        return
    actual = get_column_names(values)
    if _find_moved_column(actual, expected) is not None:
        raise DataError(f"{name} has the columns {actual}, but the model was fitted to the order {expected}")


def check_model_size(dimension_count: int, path_count: int) -> None:
    """Reject a model that is too large for memory, which usually indicates a transposed table."""
    if not 1 <= dimension_count <= MAX_DIMENSIONS:
        raise DataError(
            f"x is too large or empty: it has {dimension_count} columns, not 1 to {MAX_DIMENSIONS}"
        )
    if not 1 <= path_count <= MAX_PATHS:
        raise DataError(f"y is too large or empty: it has {path_count} paths, not 1 to {MAX_PATHS}")


def is_absent(name: str, values: ArrayLike | None) -> bool:
    """Return whether `values` is None or has no elements."""
    return values is None or not to_float_array(name, values).size


def _find_moved_column(actual: list[str], expected: list[str]) -> str | None:
    return next((a for a, b in zip(actual, expected, strict=False) if a != b and a in expected), None)
