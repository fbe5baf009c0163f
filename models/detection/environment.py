"""Bounds the residual that conditions outside the library can cause, from the scan's first arrivals.

Stress, temperature gradients and mode-dependent stretch give each ray its own small change of speed. Later
arrivals overlap, so no stretch removes this, and an rms spread e of relative speed leaves a residual of
variance

    (2 pi t e)^2 power(t)

First arrivals are single rays, and so measure e. The environment shifts their phase, usually in the same
direction on every path. A crack also changes their amplitude and shape, and leaves some paths unaffected.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.window_statistics import WINDOW_HOP, WINDOW_LENGTH, compute_window_power
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.complex_math import compute_inner_product
from lambwatch.models.waves.envelope import FIRST_ARRIVAL_LENGTH, GATE, STEP, find_first_arrival

# The speed spread per unit of stretch, since modes stretch differently, and per kN of recorded load.
_SPREAD_PER_STRETCH, _SPREAD_PER_KN = 0.045, 5e-5
# The speed spread per unit of the first arrivals' speed change: of the change that three quarters of the
# paths have in common, and of the rms change. For a change proportional to cos^2 of the direction, the latter
# is 0.35.
_SPREAD_PER_COMMON_CHANGE, _SPREAD_PER_RMS_CHANGE = 0.65, 0.35
# In aluminium, these are the spreads from a gradient of 16 K across the array, and from 200 MPa.
_MAX_GRADIENT_SPREAD, _MAX_STRESS_SPREAD = 2.8e-4, 2e-3
# With fewer paths, a crack can delay every first arrival.
_MIN_PATH_COUNT = 4
# Each pair gives the change of amplitude and shape up to which a phase change is attributed to speed, and
# from which it is not. The last two are relative to the phase change, where it has a common sign and where it
# has not.
_GRADIENT_SHAPE_CHANGES, _STRESS_SHAPE_CHANGES = (0.035, 0.055), (0.075, 0.11)
_COMMON_SHAPE_RATIOS, _MIXED_SHAPE_RATIOS = (0.9, 1.4), (0.2, 0.45)
# The same limits for the structure's scatter, which mimics a gradient and has its own allowance.
_GRADIENT_SCATTER_LIMITS = (0.01, 0.02)
# The relative change of a five-cycle burst's shape per unit of removed stretch.
_DETUNING_PER_STRETCH = 4.0
# The power profile is smoothed over this many windows and has this floor, because where wave packets cancel,
# their changes need not cancel.
_POWER_SMOOTHING_WINDOWS, _MIN_POWER = 1.5, 0.2
# Added to t, in periods, for the changes of the transducers that accompany a change of speed.
_TIME_OFFSET = 4.0
# With this many further library scans, a new condition's residual follows the root of the power profile.
_FLATTENING_SCAN_COUNT = 10


class ConditionNovelty(NamedTuple):
    """The difference between a scan's conditions and those of the nearest library scan."""

    speed_spread: float
    """The largest rms spread of relative wave speed that the environment explains."""
    arrival_change: float
    """The rms relative change of the first arrivals, except for a phase shift common to all paths."""


class EnvironmentModel:
    """The first arrivals and the power profile of a `reference` scan."""

    power: Floats
    """Shape (paths, windows): the reference's smoothed power."""
    speed_sensitivity: Floats
    """Shape (paths, windows): the residual's variance per unit variance of relative speed."""

    def __init__(self, reference: AlignedScan) -> None:
        is_arrival = find_first_arrival(reference.values, reference.noise_variance)
        self._arrival_starts = is_arrival.argmax(axis=1)
        self._arrival_ends = self._arrival_starts + is_arrival.sum(axis=1)
        centres = GATE + STEP * (self._arrival_starts + (FIRST_ARRIVAL_LENGTH - 1) / 2)
        self._carrier_phases = 2 * np.pi * centres
        power = compute_window_power(reference.values)
        windows = np.arange(power.shape[1])
        weights = np.exp(-0.5 * ((windows[:, None] - windows) / _POWER_SMOOTHING_WINDOWS) ** 2)
        self.power = power @ (weights / weights.sum(axis=0)) + _MIN_POWER
        t = GATE + STEP * (WINDOW_HOP * windows + (WINDOW_LENGTH - 1) / 2)
        self.speed_sensitivity = (2 * np.pi * (t + _TIME_OFFSET)) ** 2 * self.power
        self._novelty_profiles: dict[int, Floats] = {}

    def get_novelty_profile(self, scan_count: int) -> Floats:
        """Return how a new condition's residual from `scan_count` library scans is distributed over windows.

        It follows `power` for one scan and then flattens, because the regression removes the changes of the
        strongest echoes first. The shape is (paths, windows), and each path has the mean of `power`.
        """
        if scan_count not in self._novelty_profiles:
            profile = self.power ** (1 / (1 + (scan_count - 1) / _FLATTENING_SCAN_COUNT))
            self._novelty_profiles[scan_count] = profile * (self.power.sum(1) / profile.sum(1))[:, None]
        return self._novelty_profiles[scan_count]

    def extract_features(self, scan: AlignedScan) -> Floats:
        """Return the stretch, the load (NaN if unknown) and each first arrival's samples, as one vector."""
        load_kn = math.nan if scan.load_kn is None else scan.load_kn
        return _extract_features(
            scan.values, scan.usable_counts, self._arrival_starts, self._arrival_ends, scan.stretch, load_kn
        )

    def measure_novelty(
        self, features: Floats, library_features: Floats, row_counts: Sequence[int], scatter_rms: float
    ) -> list[ConditionNovelty]:
        """Compare `features` with the nearest of the first k `library_features`, for each k of `row_counts`.

        `row_counts` ascends. `scatter_rms` is the structure's usual residual, without electronic noise.
        """
        results = _measure_novelty(
            features, library_features, np.array(row_counts), self._carrier_phases, scatter_rms
        )
        return list(map(ConditionNovelty._make, results.tolist()))


@jit_holding_gil
def _extract_features(
    values: Complexes, usable_counts: Ints, starts: Ints, ends: Ints, stretch: float, load_kn: float
) -> Floats:
    features = np.zeros(1 + len(values) * FIRST_ARRIVAL_LENGTH, np.complex128)
    features[0] = complex(stretch, load_kn)
    for path in range(len(values)):
        if ends[path] <= usable_counts[path]:
            for t in range(min(ends[path] - starts[path], FIRST_ARRIVAL_LENGTH)):
                features[1 + path * FIRST_ARRIVAL_LENGTH + t] = values[path, starts[path] + t]
    return features.view(np.float64)


@jit_holding_gil
def _measure_novelty(
    features: Floats, library_features: Floats, row_counts: Ints, carrier_phases: Floats, scatter_rms: float
) -> Floats:
    """Return the fields of a `ConditionNovelty` for each of `row_counts`, shape (len(row_counts), 2)."""
    results, nearest, min_distance = np.empty((len(row_counts), 2)), 0, math.inf
    start, compared_row, novelty = 0, -1, (0.0, 0.0)
    for index in range(len(row_counts)):
        for row in range(start, row_counts[index]):
            distance = _compute_distance(features, library_features[row], carrier_phases)
            if distance < min_distance:
                nearest, min_distance = row, distance
        if nearest != compared_row:
            novelty = _compare_features(features, library_features[nearest], carrier_phases, scatter_rms)
        start, compared_row = row_counts[index], nearest
        results[index, 0], results[index, 1] = novelty
    return results


@jit_helper
def _compare_features(
    features: Floats, other_features: Floats, carrier_phases: Floats, scatter_rms: float
) -> tuple[float, float]:
    """Return the fields of the `ConditionNovelty` between two scans."""
    arrivals, other_arrivals = features[2:].view(np.complex128), other_features[2:].view(np.complex128)
    path_count = len(carrier_phases)
    phases, speeds, count, shape_power = np.empty(path_count), np.empty(path_count), 0, 0.0
    for path in range(path_count):
        a = arrivals[path * FIRST_ARRIVAL_LENGTH : (path + 1) * FIRST_ARRIVAL_LENGTH]
        b = other_arrivals[path * FIRST_ARRIVAL_LENGTH : (path + 1) * FIRST_ARRIVAL_LENGTH]
        product = compute_inner_product(a, b)
        if product != 0:
            phases[count] = math.atan2(product.imag, product.real)
            speeds[count] = phases[count] / carrier_phases[path]
            shape_power += (compute_inner_product(a, a).real - 2 * abs(product)) / compute_inner_product(
                b, b
            ).real + 1
            count += 1
    known_variance = _compute_known_variance(features, other_features)
    if count == 0:
        return math.sqrt(known_variance), 0.0
    detuning = _DETUNING_PER_STRETCH * (features[0] - other_features[0])
    shape_change = math.sqrt(max(shape_power / count - detuning**2, 0.0))
    phase_power = float((phases[:count] ** 2).sum()) / count
    spread = _attribute_to_speed(
        speeds[:count], shape_change, shape_change / math.sqrt(phase_power + 1e-12), scatter_rms
    )
    if count >= _MIN_PATH_COUNT:
        phase_power = max(phase_power - float(phases[:count].sum() / count) ** 2, 0.0)
    return math.sqrt(known_variance + spread**2), math.sqrt(shape_change**2 + phase_power)


@jit_helper
def _compute_known_variance(features: Floats, other_features: Floats) -> float:
    """Return the variance of relative speed that the differences of stretch and recorded load imply."""
    variance, load_change = (
        (_SPREAD_PER_STRETCH * (features[0] - other_features[0])) ** 2,
        features[1] - other_features[1],
    )
    return float(variance if math.isnan(load_change) else variance + (_SPREAD_PER_KN * load_change) ** 2)


@jit_helper
def _compute_distance(features: Floats, other_features: Floats, carrier_phases: Floats) -> float:
    """Return the variance of relative speed between two scans, if it caused every change of an arrival."""
    total = 0.0
    for path in range(len(carrier_phases)):
        start, difference, energy = 2 + 2 * FIRST_ARRIVAL_LENGTH * path, 0.0, 1e-30
        for offset in range(2 * FIRST_ARRIVAL_LENGTH):
            a, b = features[np.uint64(start + offset)], other_features[np.uint64(start + offset)]
            difference += (a - b) ** 2
            energy += a * a + b * b
        total += 2 * difference / (energy * carrier_phases[path] ** 2)
    arrival_variance = _SPREAD_PER_RMS_CHANGE**2 * total / len(carrier_phases)
    return arrival_variance + _compute_known_variance(features, other_features)


@jit_helper
def _attribute_to_speed(speeds: Floats, shape_change: float, shape_ratio: float, scatter_rms: float) -> float:
    """Return the spread of speed that a gradient or stress with these first-arrival `speeds` would cause."""
    spread = _SPREAD_PER_RMS_CHANGE * math.sqrt((speeds**2).sum() / len(speeds))
    gradient_spread = min(spread, _MAX_GRADIENT_SPREAD) * _taper(shape_change, _GRADIENT_SHAPE_CHANGES)
    gradient_spread *= _taper(scatter_rms, _GRADIENT_SCATTER_LIMITS)
    if len(speeds) < _MIN_PATH_COUNT:
        return float(gradient_spread)
    ordered, quartile = np.sort(speeds), (len(speeds) - 1) // 4
    common_spread = _SPREAD_PER_COMMON_CHANGE * max(ordered[quartile], -ordered[len(speeds) - 1 - quartile])
    stress_spread = max(
        spread * _taper(shape_ratio, _MIXED_SHAPE_RATIOS),
        common_spread * _taper(shape_ratio, _COMMON_SHAPE_RATIOS),
    )
    stress_spread = min(stress_spread, _MAX_STRESS_SPREAD) * _taper(shape_change, _STRESS_SHAPE_CHANGES)
    return float(max(gradient_spread, stress_spread))


@jit_helper
def _taper(value: float, limits: tuple[float, float]) -> float:
    """Return 1 up to the first limit and 0 from the second, and interpolate linearly between them."""
    return min(max((limits[1] - value) / (limits[1] - limits[0]), 0.0), 1.0)
