"""The data sets of a calibration. A parameter is an unknown to estimate; an input is a known condition."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.errors import DataError


def to_matrix(values: ArrayLike, description: str, *, allow_nan: bool = False) -> Floats:
    """Convert `values` to a finite two-dimensional array, or raise `DataError`. A 1-D array is one column."""
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise DataError(f"{description} must be a rectangular array of numbers") from error
    array = array[:, None] if array.ndim == 1 else array
    if (
        array.ndim != 2
        or not len(array)
        or not ((np.abs(array) < 1e100) | (allow_nan & np.isnan(array))).all()
    ):
        raise DataError(f"{description} must be one or more rows of finite numbers")
    return array


def _to_input_matrix(inputs: ArrayLike | None, row_count: int) -> Floats:
    return np.empty((row_count, 0)) if inputs is None else to_matrix(inputs, "the inputs")


@dataclass(frozen=True, eq=False)
class ModelRuns:
    """Evaluations of a model. Each array has one row per run."""

    parameters: Floats
    """A column of NaN marks a parameter that this model does not have."""
    inputs: Floats
    outputs: Floats

    @classmethod
    def from_arrays(cls, parameters: ArrayLike, inputs: ArrayLike | None, outputs: ArrayLike) -> Self:
        """Validate and convert the arrays. `inputs` is None if the model has none."""
        y = to_matrix(outputs, "the outputs")
        runs = cls(
            to_matrix(parameters, "the parameters", allow_nan=True), _to_input_matrix(inputs, len(y)), y
        )
        is_missing = np.isnan(runs.parameters)
        if not len(runs.parameters) == len(runs.inputs) == len(y) or (is_missing != is_missing[0]).any():
            raise DataError("every run must have the same parameters, inputs and outputs")
        return runs

    @property
    def variables(self) -> Floats:
        return np.hstack([self.parameters, self.inputs])

    @property
    def column_counts(self) -> tuple[int, int, int]:
        """The numbers of parameters, inputs and outputs."""
        return self.parameters.shape[1], self.inputs.shape[1], self.outputs.shape[1]


@dataclass(frozen=True, eq=False)
class Measurements:
    """Measured outputs at known inputs. Each array has one row per measurement."""

    inputs: Floats
    outputs: Floats
    """NaN where an output was not measured."""
    sd: Floats
    """Each value's error standard deviation. If an output has a NaN here, its noise is estimated."""

    @classmethod
    def from_arrays(cls, inputs: ArrayLike | None, outputs: ArrayLike, sd: ArrayLike = np.nan) -> Self:
        """Validate and convert the arrays. `sd` is a scalar, one value per output, or one per value."""
        y, sd = to_matrix(outputs, "the measurements", allow_nan=True), np.asarray(sd, float)
        try:
            sd = np.broadcast_to(sd[:, None] if sd.shape == (y.size,) == (len(y),) else sd, y.shape)
        except ValueError:
            raise DataError(
                "give one standard deviation, one for each output, or one for each value"
            ) from None
        x = _to_input_matrix(inputs, len(y))
        if len(x) != len(y) or np.isnan(y).all() or (sd <= 0).any():
            raise DataError(
                "the measurements need inputs for each row, at least one value, and every sd above 0"
            )
        return cls(x, y, sd)

    def concatenate(self, other: Self) -> Self:
        return type(self)(
            *(np.vstack(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def find_conditions(self) -> tuple[Floats, Ints]:
        """Return the distinct rows of `inputs`, and each measurement's index into them."""
        if not self.inputs.size:
            return self.inputs[:1], np.zeros(len(self.inputs), np.int64)
        distinct_inputs, condition_indices = np.unique(self.inputs, axis=0, return_inverse=True)
        return distinct_inputs, condition_indices.ravel()
