"""Summarises what a library covers, and the smallest echo that its calibration can detect."""

import math
from collections.abc import Iterable

import numpy as np
from scipy.special import betaincinv

from lambwatch.models.detection.calibration import AnchorCalibration, Calibration
from lambwatch.models.detection.library import ScanCounts, ScanLibrary
from lambwatch.models.detection.result import BaselineSummary, PathSummary

# The mean power of a Hann-windowed five-cycle echo of unit amplitude in its window is 0.45. The regression
# removes up to half of that.
_ECHO_WINDOW_POWER = 0.225


def summarize_library(
    library: ScanLibrary,
    counts: ScanCounts,
    anchor: AnchorCalibration,
    calibration: Calibration,
    false_alarm_rate: float,
) -> BaselineSummary:
    """Return the summary of `library`, given the step test's `calibration` and the intended rate."""
    thresholds = calibration.compute_thresholds(anchor.noise_thresholds, anchor.quantile)
    trial_count = calibration.scan_count + counts.false_crack
    reference, stretches = library.reference, [scan.stretch for scan in library.scans]
    window_counts = library.window_counts
    noise_variance = np.maximum(reference.noise_variance, library.scans[-1].noise_variance)
    variance = calibration.compute_variance(noise_variance, library.environment.power, window_counts)
    summaries = []
    for index, (path, count) in enumerate(zip(counts.paths, window_counts.tolist(), strict=True)):
        ratios = [math.nan] * 3
        if count:
            echo_power = thresholds[0] ** 2 * np.median(variance[index, :count]) / _ECHO_WINDOW_POWER
            powers = [noise_variance[index], calibration.power[index, :count].mean(), echo_power]
            ratios = (np.sqrt(powers) / np.abs(reference.values[index]).max()).tolist()
        summaries.append(PathSummary(path, *ratios))
    return BaselineSummary(
        counts.labelled,
        len(library.scans) - library.count_scans(counts.last_labelled),
        calibration.scan_count,
        _find_range(scan.temperature_c for scan in library.scans),
        _find_range(scan.load_kn for scan in library.scans),
        (min(stretches), max(stretches)),
        max(false_alarm_rate, counts.false_crack / max(trial_count, 1)),
        float(betaincinv(counts.false_crack + 1, calibration.scan_count, 0.95))
        if calibration.scan_count
        else 1.0,
        tuple(summaries),
    )


def _find_range(values: Iterable[float | None]) -> tuple[float, float] | None:
    known_values = [value for value in values if value is not None]
    return (min(known_values), max(known_values)) if known_values else None
