"""The residuals of held-out undamaged scans, and the variances and thresholds that follow from them."""

import math
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.detection.library import ScanLibrary
from lambwatch.models.detection.window_statistics import (
    SCALE_COUNT,
    Statistics,
    compute_noise_thresholds,
    compute_usable_mean,
    compute_window_power,
    count_windows,
    evaluate_residual,
    sum_row,
)
from lambwatch.models.jit import jit_holding_gil

# The time constant of the running estimates, in scans.
_MEMORY_SCAN_COUNT = 40
# A scan contributes at most this multiple of the current variance, and this many standard deviations of the
# log statistic, so that an outlier has little effect.
_MAX_POWER_RATIO, _MAX_DEVIATION_SDS = 4.0, 3.0
_MIN_LOG_SD = 0.05
# A labelled scan with a larger held-out rms is an outlier or a permanent change, not scatter.
_MAX_SCATTER_SD = 0.45
# The weight of a path's mean in each window's variance, which few scans estimate poorly.
_PATH_MEAN_WEIGHT = 0.25

# One window's margin on the environmental variance: its limit, and the scan count that scales its excess.
_LOCAL_FACTOR, _LOCAL_FACTOR_SCAN_COUNT = 1.7, 12

# A floor on the scatter, relative to a path's strongest echo.
_PEAK_FLOOR_SD = 0.004
# A floor relative to the local amplitude, whose variance halves in this many held-out scans.
_LOCAL_FLOOR_SD, _LOCAL_FLOOR_SCAN_COUNT = 0.012, 10
# The scatter assumed of a baseline of one scan. Weak signals mean poor coupling, which also repeats poorly,
# so it is a multiple of the noise, within these limits. Its variance falls as the cube of the scan count.
_PRIOR_SCATTER_PER_NOISE, _MIN_PRIOR_SCATTER_SD, _MAX_PRIOR_SCATTER_SD = 10.0, 0.05, 0.2

# A condition that the library lacks gives a residual like the held-out ones but larger. The allowed multiple
# of their rms starts at this, and halves in this many scans, as the library covers more conditions.
_NOVELTY_FACTOR, _NOVELTY_SCAN_COUNT, _MIN_NOVELTY_FACTOR = 9.0, 45, 1.5
# Large held-out residuals already come from uncovered conditions. So the novelty's variance is limited to the
# square of this rms, less this multiple of the held-out variance.
_MAX_NOVELTY_RMS, _NOVELTY_OVERLAP = 0.25, 3.0
# Ageing is a random walk that adds the held-out variance at each scan, up to this multiple of the held-out
# rms.
_MAX_AGEING_FACTOR = 8.0
# It is also limited to a linear drift that stops at this rms after this many scans.
_MAX_AGEING_RMS, _AGEING_SCAN_COUNT = 0.4, 160
# Electronic noise says little about the sensitivity to conditions, so this fraction of it is discounted.
_NOISE_DISCOUNT = 0.9


@dataclass(frozen=True, eq=False)
class Calibration:
    """Robust estimates from held-out undamaged scans. The field names are a stored format.

    The methods take a scan's `noise_variance` (paths,), the reference's `signal_power` (paths, windows) and
    each path's number of usable windows. Variances have shape (paths, windows), and are for paths of unit
    rms.
    """

    scan_count: int
    power: Floats
    """Shape (paths, windows): the typical residual power."""
    log_mean: Floats
    """Shape (scales,): the mean of the logarithm of each statistic."""
    log_variance: Floats
    """Shape (scales,): the variance of that logarithm, estimated from the upper half of its distribution."""

    def compute_variance(self, noise_variance: Floats, signal_power: Floats, window_counts: Ints) -> Floats:
        """Return the variance of a new scan's residual under covered conditions."""
        return _compute_variance(self.power, self.scan_count, noise_variance, signal_power, window_counts)

    def compute_novelty_variance(
        self, noise_variance: Floats, signal_power: Floats, window_counts: Ints, age_count: int
    ) -> Floats:
        """Return the largest variance that an uncovered condition and `age_count` scans of ageing may add."""
        return _compute_novelty_variance(
            self.power, self.scan_count, age_count, noise_variance, signal_power, window_counts
        )

    def compute_thresholds(self, noise_thresholds: Floats, quantile: float) -> Floats:
        """Return each scale's log-normal threshold at `quantile` SDs, but at least `noise_thresholds`."""
        estimates = zip(
            noise_thresholds.tolist(), self.log_mean.tolist(), self.log_variance.tolist(), strict=True
        )
        return np.array(
            [
                max(floor, math.exp(mean + quantile * math.sqrt(variance)))
                for floor, mean, variance in estimates
            ]
        )

    def add_scan(self, power: Floats, variance: Floats, statistics: Statistics, window_counts: Ints) -> Self:
        """Return a copy that includes a scan's residual `power`, which was tested against `variance`."""
        weight = 1 / min(self.scan_count + 1, _MEMORY_SCAN_COUNT)
        new_power, log_mean, log_variance = _update_estimates(
            self.power, self.log_mean, self.log_variance, power, variance, statistics, window_counts, weight
        )
        return type(self)(self.scan_count + 1, new_power, log_mean, log_variance)


class AnchorCalibration(NamedTuple):
    """The calibration on the anchor's scans, with its thresholds for one false-alarm rate."""

    calibration: Calibration
    last_number: int
    """The number of the anchor's last scan."""
    noise_thresholds: Floats
    quantile: float
    thresholds: Floats
    max_evidence: float
    """The largest ratio of a held-out scan's statistic to its threshold."""
    scatter_rms: float
    """The rms held-out residual that is not electronic noise."""


def compute_local_factor(scan_count: int) -> float:
    """Return the margin on one window's environmental variance, whose profile few scans estimate poorly."""
    return _LOCAL_FACTOR * (1 + _LOCAL_FACTOR_SCAN_COUNT / (scan_count + 3))


def calibrate_on_anchor(library: ScanLibrary, last_number: int, false_alarm_rate: float) -> AnchorCalibration:
    """Calibrate by leaving out each scan of `library` in turn, up to the one numbered `last_number`."""
    calibration, statistics = _hold_out_scans(library, library.count_scans(last_number))
    noise_thresholds = compute_noise_thresholds(library.window_counts, false_alarm_rate)
    # A false alarm needs three exceedances. The four scales count as two independent tests.
    quantile = -NormalDist().inv_cdf(math.cbrt(false_alarm_rate) / 2)
    thresholds = calibration.compute_thresholds(noise_thresholds, quantile)
    noise_variance = library.reference.noise_variance[:, None] * (1 + 1 / max(calibration.scan_count, 1))
    scatter_rms = math.sqrt(
        max(compute_usable_mean(calibration.power - noise_variance, library.window_counts), 0)
    )
    max_evidence = float((statistics / thresholds).max())
    return AnchorCalibration(
        calibration, last_number, noise_thresholds, quantile, thresholds, max_evidence, scatter_rms
    )


def _hold_out_scans(library: ScanLibrary, scan_count: int) -> tuple[Calibration, Floats]:
    """Return the calibration on the first `scan_count` scans, and each one's statistics."""
    scans, features, environment = (
        library.scans[:scan_count],
        library.features[:scan_count],
        library.environment,
    )
    calibration = Calibration(
        0, np.zeros_like(environment.power), np.zeros(SCALE_COUNT), np.zeros(SCALE_COUNT)
    )
    statistics = np.zeros((scan_count, SCALE_COUNT))
    residuals = library.regression.compute_held_out_residuals(scan_count)
    powers = np.array([compute_window_power(residual) for residual in residuals])
    is_scatter = (
        np.array([compute_usable_mean(power, library.window_counts) for power in powers]) < _MAX_SCATTER_SD**2
    )
    if np.count_nonzero(is_scatter) < 2:
        return calibration, statistics
    calibration = replace(
        calibration, scan_count=int(is_scatter.sum()) - 1, power=np.median(powers[is_scatter], axis=0)
    )
    no_novelty, unit_thresholds = np.zeros_like(environment.power), np.ones(SCALE_COUNT)
    for index, (scan, residual) in enumerate(zip(scans, residuals, strict=True)):
        other_features = np.delete(features, index, axis=0)
        (novelty,) = environment.measure_novelty(features[index], other_features, [scan_count - 1], 0.0)
        statistics[index] = evaluate_residual(
            residual,
            novelty.speed_spread,
            calibration.compute_variance(scan.noise_variance, environment.power, library.window_counts),
            no_novelty,
            environment.speed_sensitivity,
            compute_local_factor(calibration.scan_count),
            unit_thresholds,
            count_windows(scan.usable_counts),
        )[1]
    median, upper_quartile = np.quantile(np.log(statistics[is_scatter] + 1e-6), [0.5, 0.75], axis=0)
    log_sd = np.maximum((upper_quartile - median) / NormalDist().inv_cdf(0.75), _MIN_LOG_SD)
    return replace(calibration, log_mean=median, log_variance=log_sd**2), statistics


@jit_holding_gil
def _compute_variance(
    power: Floats, scan_count: int, noise_variance: Floats, signal_power: Floats, window_counts: Ints
) -> Floats:
    variance = np.empty(power.shape)
    for path in range(len(power)):
        prior_sd = _PRIOR_SCATTER_PER_NOISE * math.sqrt(noise_variance[path])
        prior_sd = min(max(prior_sd, _MIN_PRIOR_SCATTER_SD), _MAX_PRIOR_SCATTER_SD)
        assumed_variance = _LOCAL_FLOOR_SD**2 / (1 + scan_count / _LOCAL_FLOOR_SCAN_COUNT)
        assumed_variance += prior_sd**2 / (scan_count + 1.0) ** 3
        # Half of the assumed variance is uniform, and half follows the signal.
        floor = _PEAK_FLOOR_SD**2 * signal_power[path].max() + assumed_variance / 2
        path_mean = sum_row(power, path, window_counts[path]) / max(window_counts[path], 1)
        for window in range(power.shape[1]):
            measured = power[path, window] + _PATH_MEAN_WEIGHT * (path_mean - power[path, window])
            assumed = floor + assumed_variance / 2 * signal_power[path, window]
            variance[path, window] = max(measured, noise_variance[path]) + assumed
    return variance


@jit_holding_gil
def _compute_novelty_variance(
    power: Floats,
    scan_count: int,
    age_count: int,
    noise_variance: Floats,
    signal_power: Floats,
    window_counts: Ints,
) -> Floats:
    variance = np.empty(power.shape)
    factor = max(_NOVELTY_FACTOR / (1 + scan_count / _NOVELTY_SCAN_COUNT), _MIN_NOVELTY_FACTOR)
    # A prediction from n scans adds 1 / n of their noise variance to the residual.
    noise_weight = _NOISE_DISCOUNT * (1 + 1 / max(scan_count, 1))
    max_ageing = (_MAX_AGEING_RMS * min(age_count / _AGEING_SCAN_COUNT, 1.0)) ** 2
    for path in range(len(power)):
        path_mean = sum_row(power, path, window_counts[path]) / max(window_counts[path], 1) + 1e-12
        scatter = max(path_mean - noise_weight * noise_variance[path], 0.0)
        novelty = min(factor**2 * scatter, max(_MAX_NOVELTY_RMS**2 - _NOVELTY_OVERLAP * path_mean, 0.0))
        ageing = min(min(age_count, _MAX_AGEING_FACTOR**2) * scatter, max_ageing)
        for window in range(power.shape[1]):
            profile = (power[path, window] / path_mean + signal_power[path, window]) / 2
            variance[path, window] = (novelty + ageing) * profile
    return variance


@jit_holding_gil
def _update_estimates(
    mean_power: Floats,
    log_mean: Floats,
    log_variance: Floats,
    power: Floats,
    variance: Floats,
    statistics: Statistics,
    window_counts: Ints,
    weight: float,
) -> tuple[Floats, Floats, Floats]:
    new_power, new_mean, new_variance = mean_power.copy(), log_mean.copy(), log_variance.copy()
    for path in range(len(power)):
        for window in range(window_counts[path]):
            limited_power = min(power[path, window], _MAX_POWER_RATIO * variance[path, window])
            new_power[path, window] += weight * (limited_power - mean_power[path, window])
    for scale in range(SCALE_COUNT):
        limit = _MAX_DEVIATION_SDS * max(math.sqrt(log_variance[scale]), _MIN_LOG_SD)
        deviation = min(max(math.log(statistics[scale] + 1e-6) - log_mean[scale], -limit), limit)
        new_mean[scale] += weight * deviation
        new_variance[scale] += weight * (2 * max(deviation, 0.0) ** 2 - log_variance[scale])
    return new_power, new_mean, new_variance
