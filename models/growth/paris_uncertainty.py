"""The uncertainty of one specimen's Paris parameters (ln C, m), from its crack sizes.

Rates share readings, so their errors are correlated and their residuals understate the uncertainty. This
module fits the integrated law to disjoint increments of size instead, by generalised least squares. The
covariance is a mixture of measurement noise in the sizes, independent scatter of the rate, and scatter that
is correlated along the crack. The mixture's weights and its scale are marginalised. The stated errors of
the sizes, the short-crack effect and the error of a hole's geometry factor are systematic, and are added.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
import scipy  # Subpackages load lazily, which keeps start-up fast.

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.errors import DataError
from lambwatch.models.growth.geometry import Geometry

_MIN_INCREMENT_COUNT = 4
_MAX_INCREMENT_COUNT = 40
_MIN_INCREMENT_SDS = 4.0
"""An increment spans this many standard deviations of the size, so that its logarithm is near Gaussian."""
_CORRELATION_LENGTH = 0.6
"""Of the correlated scatter, as a fraction of the measured range of ln(size)."""
_MIXTURES = np.array([weights for weights in product((1e-3, 0.03, 0.2, 1.0), repeat=3) if max(weights) == 1])
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)
_ITERATION_COUNT = 3
_SHORT_CRACK_SD_MM, _LONG_CRACK_MM = 0.3, 5.0
"""A short crack grows as if it were longer (El Haddad), by up to a few tenths of a mm in metals."""
_HOLE_FACTOR_SD = 0.04
"""Fits to Bowie's solution differ by this much between a short crack and one as long as the hole's radius."""
_TYPICAL_EXPONENT = 3.0
MAX_EXPONENT = 25.0
"""Bounds the magnitude of m, so that powers of delta-K cannot overflow."""


@dataclass(frozen=True, eq=False)
class SpecimenReadings:
    """One specimen's sizes, at strictly increasing cycles."""

    cycle: Floats
    crack_mm: Floats
    sd_mm: Floats
    """The stated standard uncertainty of each size, or 0."""
    stress_range_mpa: Floats
    """Between consecutive readings."""
    geometry: Geometry
    is_excluded: Bools | None = None
    """Which steps between consecutive readings are not to be fitted."""


@dataclass(frozen=True, eq=False)
class ParisPosterior:
    """A Student's t distribution of (ln C, m)."""

    mean: Floats
    scale_matrix: Floats
    degrees_of_freedom: int
    unweighted_estimate: Floats
    """By ordinary least squares on the increments, so free of bias from smoothing and omitted rates."""


def estimate_posterior(readings: SpecimenReadings, initial: Floats) -> ParisPosterior:
    """Return the posterior of (ln C, m), starting from the approximate values `initial`.

    Raises `DataError` if there are too few increments.
    """
    increments = _select_increments(readings, initial)
    if len(increments) < _MIN_INCREMENT_COUNT:
        raise DataError(
            f"an interval needs {_MIN_INCREMENT_COUNT} increments of growth that exceed the scatter of the "
            f"sizes, and the {len(readings.cycle)} sizes give {len(increments)}"
        )
    posterior = _fit_linearized(readings, increments, initial[1])
    for _ in range(_ITERATION_COUNT - 1):
        posterior = _fit_linearized(readings, increments, np.clip(posterior.mean[1], 0, MAX_EXPONENT))
    return posterior


def _select_increments(readings: SpecimenReadings, initial: Floats) -> Ints:
    """Return the first and last reading of each increment that has load cycles and growth above the noise.

    The shape is (increments, 2).
    """
    size, cycle_counts = readings.crack_mm, np.diff(readings.cycle)
    delta_k = readings.geometry.compute_stress_intensity(
        (size[1:] + size[:-1]) / 2, readings.stress_range_mpa
    )
    is_excluded = np.zeros(len(delta_k), bool) if readings.is_excluded is None else readings.is_excluded
    loaded = (delta_k > 0) & ~is_excluded
    predicted = cycle_counts[loaded] * np.exp(initial[0] + initial[1] * np.log(delta_k[loaded]))
    residuals = np.abs(np.diff(size)[loaded] - predicted)
    # The median residual of quantised sizes can be near 0, so the mean is used: E|x - y| = 1.13 sd.
    noise_mm = np.minimum(residuals, np.quantile(residuals, 0.9)).mean() / 1.13
    monotonic = scipy.optimize.isotonic_regression(size).x
    min_increment_mm = max(_MIN_INCREMENT_SDS * noise_mm, 1e-9)
    min_ratio = (monotonic[-1] / monotonic[0]) ** (1 / _MAX_INCREMENT_COUNT)
    loaded_count, increments, previous = np.append(0, np.cumsum(loaded)), [], 0
    for index in range(1, len(size)):
        min_size_mm = max(monotonic[previous] + min_increment_mm, monotonic[previous] * min_ratio)
        if is_excluded[index - 1]:
            previous = index
        elif (
            monotonic[index] >= min_size_mm
            and size[index] > size[previous]
            and loaded_count[index] > loaded_count[previous]
        ):
            increments.append((previous, index))
            previous = index
    return np.array(increments, int).reshape(-1, 2)


def _compute_intensity_errors(geometry: Geometry, crack_mm: Floats) -> Floats:
    """Return one standard deviation of the systematic error in ln K at each size.

    The correlation of its two parts is unknown, so they are added with the same trend.
    """
    flaw_mm = crack_mm + geometry.notch_mm
    short_crack = (np.log1p(_SHORT_CRACK_SD_MM / flaw_mm) - np.log1p(_SHORT_CRACK_SD_MM / _LONG_CRACK_MM)) / 2
    hole_radius_mm = (geometry.hole_diameter_mm or np.inf) / 2
    hole = _HOLE_FACTOR_SD * np.minimum(flaw_mm / hole_radius_mm, 1)
    return np.asarray(np.maximum(short_crack, 0) - hole)


def _fit_linearized(readings: SpecimenReadings, increments: Ints, exponent: float) -> ParisPosterior:
    """Fit ln C = ln(integral of K^-m da) - ln(sum of S^m dN), linearised in m at `exponent`."""
    indices = np.unique(increments)
    size, geometry = readings.crack_mm[indices], readings.geometry
    start, end = np.searchsorted(indices, increments).T
    half_increment = (size[end] - size[start])[:, None] / 2
    intensity = geometry.compute_stress_intensity(size[start, None] + half_increment * (1 + _NODES))
    integrand = half_increment * _WEIGHTS * intensity**-exponent
    integral = integrand.sum(axis=1)
    stress = readings.stress_range_mpa
    log_stress = np.log(np.where(stress > 0, stress, 1))
    step_exposure = np.diff(readings.cycle) * np.exp(exponent * log_stress) * (stress > 0)
    exposure, moment = np.transpose(
        [
            (step_exposure[first:last].sum(), step_exposure[first:last] @ log_stress[first:last])
            for first, last in increments
        ]
    )
    log_delta_k = (integrand * np.log(intensity)).sum(axis=1) / integral
    log_delta_k += moment / exposure
    log_rate = np.log(integral / exposure) + exponent * log_delta_k
    design = np.column_stack([np.ones_like(log_rate), log_delta_k])
    inverse_rates = np.diag(geometry.compute_stress_intensity(size) ** -exponent)
    size_jacobian = (inverse_rates[end] - inverse_rates[start]) / integral[:, None]

    log_size = np.log(size)
    position = (log_size[end] + log_size[start]) / (2 * np.ptp(log_size))
    components = np.array(
        [
            size_jacobian @ size_jacobian.T,
            np.eye(len(log_rate)),
            np.exp(-np.abs(position[:, None] - position) / _CORRELATION_LENGTH),
        ]
    )
    components /= np.trace(components, axis1=1, axis2=2)[:, None, None]
    covariances = np.tensordot(_MIXTURES, components, 1)
    precisions = np.linalg.inv(covariances)
    information = design.T @ precisions @ design
    unit_covariances = np.linalg.pinv(information, hermitian=True)
    estimators = unit_covariances @ design.T @ precisions
    means, degrees_of_freedom = estimators @ log_rate, len(log_rate) - 2
    residuals = log_rate - means @ design.T
    variances = np.einsum("ki,kij,kj->k", residuals, precisions, residuals) / degrees_of_freedom + 1e-20
    deviance = degrees_of_freedom * np.log(variances) + np.linalg.slogdet(covariances)[1]
    weights = scipy.special.softmax(-(deviance + np.linalg.slogdet(information)[1]) / 2)
    mean = weights @ means
    scale_matrix = np.tensordot(weights * variances, unit_covariances, 1)
    scale_matrix += (weights * (means - mean).T) @ (means - mean)
    # A stated uncertainty mostly persists between readings, so the residuals do not reveal it.
    sensitivity = np.tensordot(weights, estimators, 1) @ size_jacobian * readings.sd_mm[indices]
    scale_matrix += sensitivity @ np.exp(-np.square(log_size[:, None] - log_size) / 2) @ sensitivity.T
    # An error in K that flattens the line also lowers the fitted exponent, which would understate its effect.
    errors = max(exponent, _TYPICAL_EXPONENT) * _compute_intensity_errors(
        geometry, (size[start] + size[end]) / 2
    )
    sensitivity = np.tensordot(weights, estimators, 1) @ errors
    scale_matrix += np.outer(sensitivity, sensitivity)
    return ParisPosterior(mean, scale_matrix, degrees_of_freedom, np.linalg.lstsq(design, log_rate)[0])
