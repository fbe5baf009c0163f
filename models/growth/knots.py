"""Reduces any number of noisy readings to a few knots, between which the growth is significant."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import scipy  # Subpackages load lazily, which keeps start-up fast.

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.growth.history import CrackHistory

MAX_SEGMENT_COUNT = 16
_MAX_READING_COUNT = 96
_UNMERGED_READING_COUNT = 4
_MIN_SEPARATION_SDS = 3.5
_PERSISTENT_VARIANCE_FRACTION = 0.8
_ERROR_CORRELATION_LENGTH = 0.7
"""The correlation length of the persistent error, in ln(size)."""
_DEFAULT_RELATIVE_NOISE = 0.02
"""The relative noise that is assumed if there are too few readings to estimate it."""
_OUTLIER_SDS = 5
_SHRINKAGE_SDS = 3
_MAD_TO_SD = 1.48


@dataclass(frozen=True, eq=False)
class Knots:
    """A reduced history and its uncertainty."""

    points: CrackHistory
    """The knots, followed by the current state, which is the mean of the newest readings."""
    error_covariance: Floats
    """The covariance of the sizes in `points`, in mm^2."""
    noise_mm: float
    """The standard deviation of one reading, stated and estimated parts combined."""
    earlier_peak_mm: float | None
    """An earlier size that is significantly above the current one, if there is one."""
    outlier_count: int
    """The number of isolated readings that were excluded."""
    last_knot_exposure: float
    """The exposure spanned by the readings of the last knot."""

    @property
    def segment_count(self) -> int:
        return len(self.points) - 2


def select_knots(history: CrackHistory) -> Knots:
    """Remove outliers from a non-empty history, and reduce it to at most `MAX_SEGMENT_COUNT` segments."""
    noise_mm = _estimate_noise_mm(history)
    is_outlier = _find_outliers(history.crack_mm, _OUTLIER_SDS * np.hypot(noise_mm, history.sd_mm))
    history = history.take(~is_outlier)
    monotonic_mm = scipy.optimize.isotonic_regression(history.crack_mm).x
    peak_mm = _find_earlier_peak_mm(history, noise_mm)
    # Decreases that the local noise estimate does not explain are measurement errors too.
    noise_mm = max(noise_mm, float(np.sqrt(np.mean((history.crack_mm - monotonic_mm) ** 2))))
    starts = _downsample_readings(monotonic_mm)
    readings, counts = history.average_runs(starts), np.diff(starts, append=len(history))
    sd, log_size = readings.sd_mm, np.log(monotonic_mm[starts])
    error_covariance = (
        _PERSISTENT_VARIANCE_FRACTION
        * np.outer(sd, sd)
        * np.exp(-np.abs(log_size[:, None] - log_size) / _ERROR_CORRELATION_LENGTH)
    )
    error_covariance += np.diag(np.maximum(noise_mm**2 / counts, (1 - _PERSISTENT_VARIANCE_FRACTION) * sd**2))
    edges = _merge_indistinct_runs(readings, error_covariance)
    runs = list(pairwise(edges))
    if len(runs) > MAX_SEGMENT_COUNT + 1:
        run_log_sizes = log_size[edges[:-1]]
        target_log_sizes = np.linspace(run_log_sizes[0], run_log_sizes[-1], MAX_SEGMENT_COUNT + 1)
        runs = [runs[k] for k in np.unique(np.abs(run_log_sizes[:, None] - target_log_sizes).argmin(axis=0))]
    last_run_start, end = runs[-1]
    averaging_matrix = np.zeros((len(runs) + 1, end))
    for row, (start, stop) in zip(
        averaging_matrix, [*runs, (end - max((end - last_run_start) // 2, 1), end)], strict=True
    ):
        row[start:stop] = 1 / (stop - start)
    return Knots(
        CrackHistory(*(averaging_matrix @ column for column in readings.columns)),
        averaging_matrix @ error_covariance @ averaging_matrix.T,
        float(np.hypot(noise_mm, sd[-1])),
        peak_mm,
        int(is_outlier.sum()),
        float(history.exposure[-1] - history.exposure[starts[last_run_start]]),
    )


def _estimate_noise_mm(history: CrackHistory) -> float:
    """Estimate the noise from third divided differences, which are insensitive to a smooth trend."""
    sizes, steps = history.crack_mm, np.diff(history.crack_mm)
    noise_mm = _DEFAULT_RELATIVE_NOISE * float(sizes[-1])
    is_new_exposure = np.diff(history.exposure, prepend=-np.inf) > 0
    if np.count_nonzero(is_new_exposure) >= 5:
        indices = np.flatnonzero(is_new_exposure)
        windows = indices[np.arange(len(indices) - 3)[:, None] + np.arange(4)]
        exposures, size_windows = history.exposure[windows], sizes[windows]
        exposures = (exposures - exposures[:, :1]) / (exposures[:, 3:] - exposures[:, :1])
        weights = 1 / (exposures[:, :, None] - exposures[:, None, :] + np.eye(4)).prod(axis=2)
        residuals = np.abs((weights * size_windows).sum(axis=1)) / np.linalg.norm(weights, axis=1)
        # Coarsely rounded sizes leave most differences at exactly 0.
        noise_mm = max(_MAD_TO_SD * _compute_quantile(residuals, 0.5), _compute_quantile(residuals, 0.8) / 2)
    if len(steps) and steps.min() > 0:
        # If the sizes strictly increase, the noise is small relative to the steps, however curved they are.
        noise_mm = min(noise_mm, _compute_quantile(steps, 0.5) / 3)
    return max(noise_mm, 1e-4 * float(sizes[-1]))


def _compute_quantile(values: Floats, level: float) -> float:
    """Return `np.quantile(values, level)`, whose overhead is ten times this for so few values."""
    return float(np.interp(level * (len(values) - 1), np.arange(len(values)), np.sort(values)))


def _find_outliers(sizes: Floats, tolerance: Floats) -> Bools:
    """Return a mask of the readings that are far from two neighbours that agree with each other."""
    before, current, after, margin = sizes[:-2], sizes[1:-1], sizes[2:], tolerance[1:-1]
    is_outlier = np.zeros(len(sizes), bool)
    is_outlier[1:-1] = (before <= after + margin) & (
        (current > after + 2 * margin) | (current < before - 2 * margin)
    )
    return is_outlier


def _find_earlier_peak_mm(history: CrackHistory, noise_mm: float) -> float | None:
    sizes, margin = history.crack_mm, _SHRINKAGE_SDS * np.hypot(noise_mm, history.sd_mm)
    peak_index = int(np.argmax(sizes - margin))
    return (
        float(sizes[peak_index]) if sizes[peak_index] - margin[peak_index] > sizes[-1] + margin[-1] else None
    )


def _downsample_readings(monotonic_mm: Floats) -> Ints:
    """Return the start indices of runs that are short in both growth and count. The newest stay unmerged."""
    count = len(monotonic_mm)
    if count <= _MAX_READING_COUNT:
        return np.arange(count)
    log_growth = np.log(monotonic_mm / monotonic_mm[0])
    progress = 0.75 * log_growth / max(log_growth[-1], 1e-12) + 0.25 * np.arange(count) / count
    starts = np.searchsorted(progress, np.linspace(0, progress[-1], _MAX_READING_COUNT, endpoint=False))
    return np.union1d(starts, np.arange(count - _UNMERGED_READING_COUNT, count))


def _merge_indistinct_runs(readings: CrackHistory, error_covariance: Floats) -> list[int]:
    """Return the edges of runs, merged until each mean is later and significantly larger than the last.

    Prefix sums give the mean and covariance of any runs [a, b) and [b, c) in constant time.
    """
    prefix_sums = np.zeros((len(readings) + 1, len(readings) + 1))
    error_covariance.cumsum(axis=0).cumsum(axis=1, out=prefix_sums[1:, 1:])
    # Lists are several times faster to index than arrays.
    covariance_sums = prefix_sums.tolist()
    size_sums, exposure_sums = (
        [0.0, *column.cumsum().tolist()] for column in (readings.crack_mm, readings.exposure)
    )

    def is_separated(a: int, b: int, c: int) -> bool:
        first_count, second_count = b - a, c - b
        step = (size_sums[c] - size_sums[b]) / second_count - (size_sums[b] - size_sums[a]) / first_count
        if step <= 0:
            return False
        row_a, row_b, row_c = covariance_sums[a], covariance_sums[b], covariance_sums[c]
        variance = (
            (row_b[b] - row_a[b] - row_b[a] + row_a[a]) / first_count**2
            + (row_c[c] - row_b[c] - row_c[b] + row_b[b]) / second_count**2
            - 2 * (row_b[c] - row_a[c] - row_b[b] + row_a[b]) / (first_count * second_count)
        )
        return bool(
            step**2 > _MIN_SEPARATION_SDS**2 * variance
            and (exposure_sums[c] - exposure_sums[b]) / second_count
            > (exposure_sums[b] - exposure_sums[a]) / first_count * (1 + 1e-12)
        )

    edges = [0]
    for end in range(1, len(readings) + 1):
        edges.append(end)
        while len(edges) > 2 and not is_separated(*edges[-3:]):
            del edges[-2]
    return edges
