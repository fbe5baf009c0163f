"""Compares a scan with the oldest scans of the library, and tests the residual."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.calibration import AnchorCalibration, Calibration, compute_local_factor
from lambwatch.models.detection.environment import ConditionNovelty
from lambwatch.models.detection.library import ScanLibrary
from lambwatch.models.detection.result import TestName
from lambwatch.models.detection.window_statistics import Statistics, compute_window_power, evaluate_residual


class LibraryComparison(NamedTuple):
    """The difference between a scan and the first `scan_count` scans of the library."""

    scan_count: int
    residual: Complexes
    novelty: ConditionNovelty


class Allowance(NamedTuple):
    """The residual power that an undamaged structure may have. Arrays are (paths, windows) or (scales,)."""

    scatter_variance: Floats
    novelty_variance: Floats
    speed_sensitivity: Floats
    local_factor: float
    thresholds: Floats


class ResidualTest(NamedTuple):
    """The comparison of a scan with the first scans of the library. 2-D real arrays are (paths, windows)."""

    name: TestName
    evidence: float
    """The largest ratio of a statistic to its threshold."""
    statistics: Statistics
    residual: Complexes
    power: Floats
    ratios: Floats
    """`power` divided by its variance on an undamaged structure."""
    scatter_variance: Floats
    environment_variance: Floats
    novelty: ConditionNovelty


def compare_with_library(
    scan: AlignedScan, library: ScanLibrary, anchor: AnchorCalibration, ages: Sequence[int]
) -> list[LibraryComparison]:
    """Compare `scan` with `library` as it was at each of `ages`, in scans after the anchor's last."""
    scan_counts = [library.count_scans(anchor.last_number + age) for age in ages]
    distinct_counts, environment = sorted(set(scan_counts)), library.environment
    residuals = library.regression.compute_residuals(scan.values, distinct_counts)
    novelties = environment.measure_novelty(
        environment.extract_features(scan), library.features, distinct_counts, anchor.scatter_rms
    )
    indices = map(distinct_counts.index, scan_counts)
    return [LibraryComparison(distinct_counts[i], residuals[i], novelties[i]) for i in indices]


def compute_allowance(
    scan: AlignedScan,
    library: ScanLibrary,
    scan_count: int,
    calibration: Calibration,
    thresholds: Floats,
    age_count: int = 0,
) -> Allowance:
    """Return the allowance for `scan`'s residual from `scan_count` library scans of age `age_count` scans."""
    environment = library.environment
    profile = environment.get_novelty_profile(scan_count)
    return Allowance(
        calibration.compute_variance(scan.noise_variance, environment.power, library.window_counts),
        calibration.compute_novelty_variance(scan.noise_variance, profile, library.window_counts, age_count),
        environment.speed_sensitivity,
        compute_local_factor(calibration.scan_count),
        thresholds,
    )


def run_residual_test(
    name: TestName, comparison: LibraryComparison, allowance: Allowance, window_counts: Ints
) -> ResidualTest:
    """Test the first `window_counts[path]` windows of the residual in `comparison` against `allowance`."""
    _, residual, novelty = comparison
    evidence, statistics, windows = evaluate_residual(
        residual, novelty.speed_spread, *allowance, window_counts
    )
    power, ratios, scatter_variance, variance = windows[0], windows[1], allowance.scatter_variance, windows[2]
    return ResidualTest(
        name, evidence, statistics, residual, power, ratios, scatter_variance, variance, novelty
    )


def build_loss_test(step: ResidualTest, scan: AlignedScan, path_index: int, evidence: float) -> ResidualTest:
    """Return a result for one path's loss of amplitude, which the regression's complex weights remove."""
    power = compute_window_power(scan.values)
    ratios = np.where(np.arange(len(power))[:, None] == path_index, power, 0.0)
    novelty = step.novelty._replace(arrival_change=1.0)
    return step._replace(evidence=evidence, residual=scan.values, power=power, ratios=ratios, novelty=novelty)
