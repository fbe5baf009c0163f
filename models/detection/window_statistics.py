"""Reduces a residual to its power in overlapping time windows, and tests that power at four scales.

The scales are one window of one path, one window of all paths, one whole path, and the whole scan. An echo is
clearest at the first two, and the reverberation from a crack in a small specimen at the last two.
"""

import math
from statistics import NormalDist

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.complex_math import compute_abs_squared, multiply_conjugate, scale_complex
from lambwatch.models.waves.envelope import STEP

WINDOW_HOP = 4
"""Samples between the starts of adjacent windows."""
WINDOW_LENGTH = 2 * WINDOW_HOP
"""Samples in a window. This is four periods, the duration of an echo."""
SCALE_COUNT = 4

type Statistics = tuple[float, float, float, float]
"""The largest rms standardised residual at each scale."""

# Independent complex samples per period of a five-cycle burst's echoes.
_SAMPLES_PER_PERIOD = 0.4
# The error allowed in the standard deviation of the residual, which is itself estimated.
_CALIBRATION_MARGIN = 1.1
# Paths share their environment, so a path's fraction of its environmental variance is at most this multiple
# of the largest that another path shows or hides in its scatter. One other path may be insensitive, so this
# needs this many usable paths.
_MAX_FRACTION_RATIO, _MIN_SHARED_PATH_COUNT = 4.0, 3


@jit_holding_gil
def count_windows(sample_counts: Ints) -> Ints:
    """Return the number of whole windows in each count of samples."""
    return np.maximum(sample_counts // WINDOW_HOP - 1, 0)


@jit_holding_gil
def compute_usable_mean(values: Floats, window_counts: Ints) -> float:
    """Return the mean of the first `window_counts[path]` values of each path, or 0 if there are none."""
    total, count = 0.0, 0
    for path in range(len(values)):
        total, count = total + sum_row(values, path, window_counts[path]), count + window_counts[path]
    return total / max(count, 1)


@jit_helper
def sum_row(values: Floats, row: int, count: int) -> float:
    """Return the sum of `values[row, :count]`. Numba's `sum` of a slice is not vectorised."""
    total = 0.0
    for column in range(count):
        total += values[row, column]
    return total


@jit_holding_gil
def compute_window_power(values: Complexes) -> Floats:
    """Return the mean of |values|^2 in each window. Shape (rows, samples) becomes (rows, windows)."""
    power = np.empty((len(values), values.shape[1] // WINDOW_HOP - 1))
    for row in range(len(values)):
        previous_sum = 0.0
        for block in range(power.shape[1] + 1):
            block_sum = 0.0
            for t in range(WINDOW_HOP):
                block_sum += compute_abs_squared(values[row, block * WINDOW_HOP + t])
            if block:
                power[row, block - 1] = (previous_sum + block_sum) / WINDOW_LENGTH
            previous_sum = block_sum
    return power


def compute_noise_thresholds(window_counts: Ints, false_alarm_rate: float) -> Floats:
    """Return the statistic that Gaussian scatter exceeds at each scale with probability `false_alarm_rate`.

    The rms of n complex Gaussian samples has a relative standard deviation of 1 / (2 sqrt(n)). Paths share
    their environment, so p paths count as sqrt(p) independent ones.
    """
    path_count = max(int(np.count_nonzero(window_counts)), 1)
    window_count = max(int(window_counts.sum()) / path_count, 1.0)
    per_window = _SAMPLES_PER_PERIOD * STEP * WINDOW_LENGTH
    per_path = per_window * (window_count + 1) / 2
    sample_counts = np.array([per_window, per_window, per_path, per_path]) * np.sqrt(
        [1, path_count, 1, path_count]
    )
    test_counts = (path_count * window_count, window_count, path_count, 1)
    quantiles = [-NormalDist().inv_cdf(false_alarm_rate / SCALE_COUNT / count) for count in test_counts]
    return np.asarray(_CALIBRATION_MARGIN * (1 + quantiles / (2 * np.sqrt(sample_counts))))


@jit_holding_gil
def evaluate_residual(
    residual: Complexes,
    speed_spread: float,
    scatter_variance: Floats,
    novelty_variance: Floats,
    speed_sensitivity: Floats,
    local_factor: float,
    thresholds: Floats,
    window_counts: Ints,
) -> tuple[float, Statistics, Floats]:
    """Return the evidence, the statistics, and an array of shape (3, paths, windows).

    The evidence is the largest ratio of a statistic to its threshold. The array has each window's power, its
    standardised power and its environmental variance, `speed_spread`^2 `speed_sensitivity` +
    `novelty_variance`. They share one array because numba takes microseconds to return each.
    """
    windows, evidence = np.zeros((3, *novelty_variance.shape)), 0.0
    power, ratios, variance = compute_window_power(residual), windows[1], windows[2]
    for path in range(len(power)):
        for window in range(power.shape[1]):
            speed_variance = speed_spread * speed_spread * speed_sensitivity[path, window]
            variance[path, window] = speed_variance + novelty_variance[path, window]
            windows[0, path, window] = power[path, window]
    statistics = _compute_statistics(power, scatter_variance, variance, local_factor, window_counts, ratios)
    for scale in range(SCALE_COUNT):
        evidence = max(evidence, statistics[scale] / thresholds[scale])
    return evidence, statistics, windows


@jit_helper
def _compute_statistics(
    power: Floats,
    scatter_variance: Floats,
    environment_variance: Floats,
    local_factor: float,
    window_counts: Ints,
    ratios: Floats,
) -> Statistics:
    """Return the statistics, and write each usable window's standardised power to `ratios`.

    The first three arguments have shape (paths, windows). `environment_variance` is an upper bound. A single
    window is allowed `local_factor` times the fraction of it that the rest of its path shows, so that an echo
    is detected even where the bound is loose. The regression spreads part of an echo over its whole path, so
    the other paths limit that fraction; otherwise the allowance would grow with the echo.
    """
    window_sums, total, path_count, window_count = np.zeros(power.shape[1]), 0.0, 0, 0
    fractions = _estimate_fractions(power, scatter_variance, environment_variance, window_counts)
    max_ratio, max_window_sum, max_path_mean = 0.0, 0.0, 0.0
    for path in range(len(power)):
        count, fraction, path_sum = window_counts[path], local_factor * fractions[path], 0.0
        for window in range(count):
            scatter, environment = scatter_variance[path, window], environment_variance[path, window]
            ratios[path, window] = power[path, window] / (scatter + fraction * environment)
            path_sum += power[path, window] / (scatter + environment)
        for window in range(count):
            window_sums[window] += ratios[path, window]
            max_ratio = max(max_ratio, ratios[path, window])
        max_path_mean = max(max_path_mean, path_sum / max(count, 1))
        total, path_count, window_count = total + path_sum, path_count + (count > 0), window_count + count
    for window in range(len(window_sums)):
        max_window_sum = max(max_window_sum, window_sums[window])
    return (
        math.sqrt(max_ratio),
        math.sqrt(max_window_sum / max(path_count, 1)),
        math.sqrt(max_path_mean),
        math.sqrt(total / max(window_count, 1)),
    )


@jit_helper
def _estimate_fractions(power: Floats, scatter: Floats, environment: Floats, window_counts: Ints) -> Floats:
    """Return each path's fraction of `environment`, limited by the fractions of the other paths."""
    fractions, largest_path, other_bound = np.zeros(len(power)), 0, 0.0
    for path in range(len(power)):
        if window_counts[path] > 0:
            fractions[path] = _estimate_fraction(power, scatter, environment, path, window_counts[path])
        if fractions[path] > fractions[largest_path]:
            largest_path = path
    path_count = 0
    for path in range(len(power)):
        count = window_counts[path]
        path_count += count > 0
        if count > 0 and path != largest_path:
            resolution = sum_row(scatter, path, count) / (sum_row(environment, path, count) + 1e-30)
            other_bound = max(other_bound, fractions[path], resolution)
    if path_count >= _MIN_SHARED_PATH_COUNT:
        fractions[largest_path] = min(fractions[largest_path], _MAX_FRACTION_RATIO * other_bound)
    return fractions


@jit_helper
def _estimate_fraction(power: Floats, scatter: Floats, environment: Floats, path: int, count: int) -> float:
    """Return the upper quartile of (power - scatter) / environment, at most 1, by geometric bisection."""
    fraction, factor = math.exp(-4.0), math.exp(2.0)
    for _ in range(6):
        excess_count = 0
        for window in range(count):
            excess_count += power[path, window] > scatter[path, window] + fraction * environment[path, window]
        fraction = fraction * factor if 4 * excess_count >= count else fraction / factor
        factor = math.sqrt(factor)
    return fraction


def compute_coherence_weights(power: Floats, ratios: Floats) -> Floats:
    """Return weights that emphasise the windows where a residual of this `power` has large `ratios`."""
    return ratios**2 / (power + 1e-30)


@jit_holding_gil
def compute_coherence(residual: Complexes, previous: Complexes, weights: Floats) -> float:
    """Return the correlation, 0 to 1, of two residuals whose windows have `weights`, shape (paths, windows).

    Each path may have its own phase.
    """
    product_sum, energy, previous_energy = 0.0, 1e-30, 1e-30
    for path in range(len(residual)):
        product = 0j
        for window in range(weights.shape[1]):
            weight = weights[path, window]
            for offset in range(WINDOW_LENGTH):
                t = np.uint64(window * WINDOW_HOP + offset)
                a, b = residual[path, t], previous[path, t]
                product += scale_complex(multiply_conjugate(a, b), weight)
                energy += weight * compute_abs_squared(a)
                previous_energy += weight * compute_abs_squared(b)
        product_sum += abs(product)
    return product_sum / math.sqrt(energy * previous_energy)
