"""The training rows of one view as a scaled matrix without missing values, and its Gram matrix.

This is the only part of `WaveformSizingModel` whose time and memory depend on the number of features. The
matrix has single precision, like the scans from which it comes. All sums have double precision.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lambwatch.models.array_types import Floats, Ints, Singles
from lambwatch.models.errors import DataError
from lambwatch.models.gp.linalg import iterate_blocks, whiten_in_place
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil
from lambwatch.models.sizing.covariance import CurveKernel, CurvePoints, compute_observed_covariances
from lambwatch.models.sizing.training_data import FeatureView


@dataclass(frozen=True, eq=False)
class ViewTrainingData:
    """The n training rows of one view: their inputs, features, and normalised label errors `size_sd` (n,)."""

    points: CurvePoints
    views: Sequence[FeatureView]
    size_sd: Floats

    def stack_values(self) -> Singles:
        """Return a new array of the features, (n, features). NaN marks a missing one."""
        return np.array([view.values for view in self.views], np.float32)


class ProjectedReading(NamedTuple):
    """The summary of a reading's scaled features y, over those that are selected and observed.

    Attributes:
        row_products: The dot product of y with each row, (n,).
        power: y . y
        noise: The mean known variance of y.
        observed_count: The number of features in y.
        missing_columns: The indices of the selected features that the reading lacks.
    """

    row_products: Floats
    power: float
    noise: float
    observed_count: int
    missing_columns: Ints


class FeatureMatrix:
    """The features of `data` that most rows have, divided by `scale` (features,).

    A missing value is replaced with its conditional mean under `kernel`.

    Attributes:
        is_selected: Whether each feature is used, (features,).
        values: The scaled rows Y, (n, features). A feature that is not selected is 0.
        noise: The mean known variance of each row's scaled features, (n,).
        whitening: L^-1 (n, n), where L L' is the covariance of the rows under `kernel`.
        gram: Y Y', (n, n).
    """

    def __init__(self, data: ViewTrainingData, kernel: CurveKernel, scale: Floats) -> None:
        self.points, self.size_sd, self.scale = data.points, data.size_sd, scale
        self.values = values = data.stack_values()
        _check_feature_count("a training row", values.shape[1], len(scale))
        row_counts, _, square_sums = sum_columns(values)
        self.is_selected = (row_counts > len(values) / 2) & (square_sums > 0)
        self.selected_count = int(np.count_nonzero(self.is_selected))
        self._inverse_scale = self.is_selected / scale
        mean_precision = self._inverse_scale.dot(self._inverse_scale) / max(self.selected_count, 1)
        self.noise = np.array([view.noise for view in data.views], float) * mean_precision
        self.whitening = whiten_in_place(
            compute_observed_covariances(kernel.parameters, self.points, self.noise, self.size_sd)
        )[0]
        values *= self._inverse_scale.astype(np.float32)
        if self.selected_count < len(scale):
            values[:, ~self.is_selected] = 0.0
        if len(incomplete_columns := np.nonzero(self.is_selected & (row_counts < len(values)))[0]):
            self._impute_columns(incomplete_columns)
        self.gram = _compute_gram(values)

    def project_reading(self, view: FeatureView) -> ProjectedReading:
        """Summarise `view`. Raises `DataError` if it has another number of features than the rows."""
        _check_feature_count("the reading", len(view.values), len(self.scale))
        row_products, power, precision_sum, missing_columns = _project_reading(
            ensure_contiguous(np.asarray(view.values, float)), self._inverse_scale, self.values
        )
        observed_count = self.selected_count - len(missing_columns)
        noise = float(view.noise) * precision_sum / max(observed_count, 1)
        return ProjectedReading(row_products, power, noise, observed_count, missing_columns)

    def compute_observed_gram(self, missing_columns: Ints) -> Floats:
        """Return the Gram matrix (n, n) without the features `missing_columns`."""
        if not len(missing_columns):
            return self.gram
        return self.gram - _compute_gram(self.values[:, missing_columns])

    def _impute_columns(self, columns: Ints) -> None:
        """Fill `columns`. With the precision P, the missing rows m of a column are -P_mm^-1 P_mo y_o."""
        precision, values = self.whitening.T @ self.whitening, self.values[:, columns]
        is_missing = ~np.isfinite(values)
        values[is_missing] = 0.0
        columns_by_mask: dict[bytes, list[int]] = {}
        for index, mask in enumerate(is_missing.T):
            columns_by_mask.setdefault(mask.tobytes(), []).append(index)
        for indices in columns_by_mask.values():
            rows = np.nonzero(is_missing[:, indices[0]])[0]
            weights = np.linalg.solve(precision[rows[:, None], rows], precision[rows])
            values[rows[:, None], indices] = -weights @ values[:, indices]
        self.values[:, columns] = values


def _compute_gram(values: Singles) -> Floats:
    """Return `values` @ `values`.T in double precision, without a double-precision copy of all of it."""
    gram = np.zeros((len(values), len(values)))
    for block in iterate_blocks(values.shape[1], len(values)):
        columns = values[:, block].astype(float)
        gram += columns @ columns.T
    return gram


def _check_feature_count(name: str, actual_count: int, expected_count: int) -> None:
    if actual_count != expected_count:
        raise DataError(f"{name} has {actual_count} features, but the model has {expected_count}")


@jit_holding_gil
def sum_columns(values: Singles) -> tuple[Floats, Floats, Floats]:
    """Return the count, the sum and the sum of squares of the finite elements in each column of `values`."""
    result = np.zeros((3, values.shape[1]))
    for i in range(len(values)):
        for j in range(values.shape[1]):
            is_finite = abs(values[i, j]) < math.inf
            value = np.float64(values[i, j]) if is_finite else 0.0
            result[0, j] += 1.0 if is_finite else 0.0
            result[1, j] += value
            result[2, j] += value * value
    return result[0], result[1], result[2]


@jit_holding_gil
def _project_reading(
    values: Floats, inverse_scale: Floats, rows: Singles
) -> tuple[Floats, float, float, Ints]:
    """Multiply `values` by `inverse_scale`, which is 0 for a feature that is not selected.

    Returns the products of the result with `rows`, its squared norm and the sum of `inverse_scale` squared,
    all over the observed features, and then the indices of the missing selected features.
    """
    scaled_values, power, precision_sum, missing_count = np.empty(len(values)), 0.0, 0.0, 0
    for j in range(len(values)):
        is_finite = abs(values[j]) < math.inf
        scaled_values[j] = value = values[j] * inverse_scale[j] if is_finite else 0.0
        power += value * value
        precision_sum += inverse_scale[j] ** 2 if is_finite else 0.0
        missing_count += (not is_finite) & (inverse_scale[j] != 0)
    missing_columns, index = np.empty(missing_count, np.int64), 0
    for j in range(len(values) if missing_count else 0):
        if not abs(values[j]) < math.inf and inverse_scale[j] != 0:
            missing_columns[index] = j
            index += 1
    row_products = np.empty(len(rows))
    for i in range(len(rows)):
        product = 0.0
        for j in range(len(values)):
            product += rows[i, j] * scaled_values[j]
        row_products[i] = product
    return row_products, power, precision_sum, missing_columns
