"""Predicts the undamaged structure's envelopes from the conditions, by ordinary kriging.

Stretch compensation leaves a residual, because transducers, wave modes and directions respond differently.
Each envelope sample is therefore modelled as a Gaussian process over (stretch, load), with one kernel for all
samples. It interpolates between the baseline's conditions, and away from them its variance gives the
difference that an undamaged scan may show.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Singles
from lambwatch.models.gp.kernels import compute_matern52_jit
from lambwatch.models.jit import jit_holding_gil

# The residual stretch after compensation: per unit of stretch, and per kN of load.
_RESIDUAL_SLOPES = np.array([0.06, 5e-5])
# The kernel's length scales in stretch and in kN, beyond which the residual is not linear.
_LENGTH_SCALES = np.array([0.04, 120.0])
_AMPLITUDE_FACTORS = np.array([0.25, 0.5, 1.0, 2.0, 4.0])
# Candidate scatter SDs. The minimum prevents a slope from being fitted to tiny effects when the conditions
# cover a narrow range.
_SCATTER_SDS = np.geomspace(0.01, 0.5, 25)
# Envelope samples are strongly correlated; the likelihood counts this many as independent.
_EFFECTIVE_SAMPLE_COUNT = 10
_MAX_DIRECTION_COUNT = 3


@dataclass(frozen=True, eq=False)
class KrigingPrediction:
    """The predicted envelopes, shape (paths, samples), and their uncertainty."""

    values: Complexes
    variance_ratio: float
    """The variance of `values` due to scatter, relative to that of one inspection."""
    stretch_variance: float
    """The variance of the uncompensated stretch."""


@jit_holding_gil
def compute_semivariance(a: Floats, b: Floats) -> Floats:
    """Return the residual's semivariance between conditions `a` (m, 2) and `b` (n, 2), shape (m, n, 2).

        gamma = (1 - matern52(|a - b| / length)) (slope length)^2 3 / 5

    The factor 3/5 cancels the kernel's curvature at 0. An unknown (NaN) load has semivariance 0.
    """
    semivariance = np.zeros((len(a), len(b), 2))
    for i in range(len(a)):
        for j in range(len(b)):
            for k in range(2):
                distance = abs(a[i, k] - b[j, k]) / _LENGTH_SCALES[k]
                if distance > 0:
                    correlation = compute_matern52_jit(distance)
                    semivariance[i, j, k] = (
                        (1 - correlation) * (_RESIDUAL_SLOPES[k] * _LENGTH_SCALES[k]) ** 2 * 3 / 5
                    )
    return semivariance


class ConditionModel:
    """An ordinary kriging model of `values`, shape (entries, paths, samples).

    `conditions` has shape (entries, 2), and `counts` gives the inspections averaged in each entry.
    `sample_count` is the number of nonzero samples per entry. `stretch_sensitivity` converts a variance of
    stretch to a variance of the envelopes, and `noise_variance` is the lower bound of the scatter's variance.
    """

    scatter_sd: float
    """The rms difference between undamaged inspections that conditions and `directions` do not explain."""
    directions: Complexes
    """Shape (k, paths, samples): principal components of the variation that has no recorded cause, such as an
    unmeasured load. Each has a length of one standard deviation.
    """

    def __init__(
        self,
        values: Complexes,
        conditions: Floats,
        counts: Floats,
        *,
        sample_count: int,
        stretch_sensitivity: float,
        noise_variance: float,
    ) -> None:
        entry_count, loads = len(counts), conditions[:, 1]
        self._shape, self._counts = values.shape[1:], counts
        flat_values = values.reshape(entry_count, -1).view(np.float64)
        # A prediction reads every entry, so memory bandwidth limits it. Scans have single precision anyway.
        self._flat_values = flat_values.astype(np.float32)
        self._mean_load_kn = float(np.nanmean(loads)) if np.isfinite(loads).any() else np.nan
        self._points = np.column_stack(
            [conditions[:, 0], np.where(np.isnan(loads), self._mean_load_kn, loads)]
        )
        semivariance = compute_semivariance(self._points, self._points)
        self._scales, total_variance = np.ones(2), max(noise_variance, _SCATTER_SDS[0] ** 2)
        self.scatter_sd, self.directions = noise_variance**0.5, np.zeros((0, *self._shape), complex)
        if entry_count > 1:
            total_variance = self._fit_hyperparameters(
                flat_values, semivariance * stretch_sensitivity, sample_count, noise_variance
            )
        self._semivariance = semivariance @ self._scales
        system = np.ones((entry_count + 1, entry_count + 1))
        system[:entry_count, :entry_count] = (
            np.diag(total_variance / stretch_sensitivity / counts) - self._semivariance
        )
        system[entry_count, entry_count] = 0
        self._inverse = np.asarray(np.linalg.inv(system)[:entry_count], np.float64)

    def predict_reference(self, stretch: float, load_kn: float | None) -> KrigingPrediction:
        """Predict the undamaged envelopes. If `load_kn` is None, the baseline's mean load is used."""
        point = np.array([[stretch, self._mean_load_kn if load_kn is None else load_kn]], float)
        cross_parts = compute_semivariance(point, self._points)
        values, variance_ratio, stretch_variance = _krige(
            cross_parts, self._scales, self._inverse, self._semivariance, self._counts, self._flat_values
        )
        return KrigingPrediction(
            values.view(np.complex128).reshape(self._shape), variance_ratio, max(stretch_variance, 0.0)
        )

    def _fit_hyperparameters(
        self, flat_values: Floats, semivariance: Floats, sample_count: int, noise_variance: float
    ) -> float:
        """Fit the kernel amplitudes, scatter and directions by restricted maximum likelihood on a grid.

        Returns the total variance of the scatter, including that along the directions.
        """
        # These contrasts remove the mean and keep the scatter white.
        sqrt_counts = np.sqrt(self._counts)
        contrast = np.linalg.svd(sqrt_counts[None])[2][1:] * sqrt_counts
        contrast_values = contrast @ flat_values / np.sqrt(sample_count)
        gram, scatter_variances = (
            contrast_values @ contrast_values.T,
            np.maximum(_SCATTER_SDS**2, noise_variance),
        )
        min_cost, loads_differ = np.inf, semivariance[..., 1].any()

        @cache
        def compute_modes(ratio: float) -> tuple[Floats, Floats, Floats]:
            """Return the eigendecomposition, which depends only on the ratio of load to stretch variance."""
            eigenvalues, eigenvectors = np.linalg.eigh(-contrast @ (semivariance @ [1, ratio]) @ contrast.T)
            return (
                np.maximum(eigenvalues, 0),
                eigenvectors,
                (eigenvectors * (gram @ eigenvectors)).sum(axis=0),
            )

        for factors in product(_AMPLITUDE_FACTORS, _AMPLITUDE_FACTORS if loads_differ else [1.0]):
            scales = np.square(factors)
            eigenvalues, eigenvectors, power = compute_modes(scales[1] / scales[0] * loads_differ)
            variance = scales[0] * eigenvalues + scatter_variances[:, None]
            costs = _EFFECTIVE_SAMPLE_COUNT * (np.log(variance) + power / variance).sum(axis=1)
            costs += np.square(np.log2(factors)).sum()
            if costs.min() < min_cost:
                min_cost, self._scales, total_variance = (
                    costs.min(),
                    scales,
                    float(scatter_variances[costs.argmin()]),
                )
                whitening = eigenvectors.T * np.sqrt(total_variance / variance[costs.argmin()])[:, None]
        power, eigenvectors = np.linalg.eigh(whitening @ gram @ whitening.T)
        count = min(int(np.sum(power > 5 * np.median(power))), _MAX_DIRECTION_COUNT, len(power) // 3)
        weak_count = len(power) - count
        principal_components = (
            eigenvectors[:, weak_count:].T @ whitening @ contrast_values * np.sqrt(sample_count / len(power))
        )
        self.directions = (
            np.ascontiguousarray(principal_components).view(np.complex128).reshape(count, *self._shape)
        )
        self.scatter_sd = float(np.sqrt(max(power[:weak_count].mean(), noise_variance)))
        return total_variance


@jit_holding_gil
def _krige(
    cross_parts: Floats,
    scales: Floats,
    inverse: Floats,
    semivariance: Floats,
    counts: Floats,
    flat_values: Singles,
) -> tuple[Floats, float, float]:
    """Return the fields of a `KrigingPrediction`, with the values flattened to real numbers.

    `cross_parts`, shape (1, entries, 2), is the unscaled semivariance between the scan and each entry.
    """
    entry_count = len(counts)
    cross_semivariance, weights = np.empty(entry_count), np.empty(entry_count)
    values, variance_ratio, stretch_variance = np.zeros(flat_values.shape[1]), 0.0, 0.0
    for i in range(entry_count):
        cross_semivariance[i] = cross_parts[0, i, 0] * scales[0] + cross_parts[0, i, 1] * scales[1]
    for i in range(entry_count):
        weights[i] = inverse[i, entry_count]
        for j in range(entry_count):
            weights[i] -= inverse[i, j] * cross_semivariance[j]
    for i in range(entry_count):
        weight = weights[i]
        variance_ratio, stretch_variance = (
            variance_ratio + weight**2 / counts[i],
            stretch_variance + 2 * weight * cross_semivariance[i],
        )
        for j in range(entry_count):
            stretch_variance -= weight * semivariance[i, j] * weights[j]
        for n in range(len(values)):
            values[n] += weight * flat_values[i, n]
    return values, variance_ratio, stretch_variance
