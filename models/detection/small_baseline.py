"""Separates a crack from scatter that the baseline has too few scans to measure.

A change is evidence of a crack only above the thresholds multiplied by a margin for the error of their
estimate. Between the thresholds and that margin, a scan is usually neither a crack nor undamaged.
"""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import ndtr, stdtrit

from lambwatch.models.array_types import Floats
from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.calibration import AnchorCalibration, Calibration
from lambwatch.models.detection.residual_tests import ResidualTest
from lambwatch.models.detection.window_statistics import compute_usable_mean, count_windows

MIN_HELD_OUT_COUNT = 2
"""With fewer held-out scans, the anchor's scatter is mostly assumed."""
AMBIGUOUS_RMS = 0.12
"""A growing residual with this rms, beyond what its noise and conditions explain, is then a crack."""
MAX_PLAUSIBLE_RMS = math.sqrt(0.5)
"""A residual above this rms has more energy than the prediction, and is never attributed to scatter."""
SUFFICIENT_HELD_OUT_COUNT = 10
"""From this many held-out scans, the error of the estimate is within the margin that every threshold has."""

# Nor is a scan undamaged if that rms exceeds the smallest assumed scatter, or if it has this evidence,
# because the assumed scatter can be far larger than the structure's.
_MAX_UNDAMAGED_RMS, _MAX_UNDAMAGED_EVIDENCE = 0.05, 0.5
# With measured scatter, a drift within the margin for this many held-out scans is undamaged, if the scan has
# less than this evidence of a step.
_DRIFT_HELD_OUT_COUNT, _MAX_QUIET_STEP_EVIDENCE = 4, 0.75


def measure_repeatability(step: ResidualTest, scan: AlignedScan, anchor: AnchorCalibration) -> Calibration:
    """Return a calibration on the `step` residual of one monitored `scan`.

    Each path has the median power of its usable windows, which a crack's echo in a few windows hardly raises.
    """
    power = np.zeros_like(step.power)
    for path, count in enumerate(count_windows(scan.usable_counts)):
        power[path] = np.median(step.power[path, :count]) if count else step.scatter_variance[path]
    return replace(anchor.calibration, scan_count=1, power=power)


def apply_margin(test: ResidualTest, evidence: float, held_out_count: int, quantile: float) -> ResidualTest:
    """Return `test`, with evidence below 1 unless `evidence` reaches the margin for `held_out_count`."""
    margin = _compute_margin(held_out_count, quantile)
    return test if evidence >= margin else test._replace(evidence=min(test.evidence, evidence / margin))


def compute_unexplained_rms(drift: ResidualTest, scan: AlignedScan, speed_sensitivity: Floats) -> float:
    """Return the rms of `drift`'s residual that neither the noise of `scan` nor its wave speed explains."""
    speed_variance = drift.novelty.speed_spread**2 * speed_sensitivity
    excess_power = compute_usable_mean(drift.power - 2 * speed_variance, count_windows(scan.usable_counts))
    return math.sqrt(max(excess_power - 2 * scan.noise_variance.max(), 0.0))


def is_scatter_ambiguous(
    unexplained_rms: float, step: ResidualTest, max_evidence: float, anchor: AnchorCalibration
) -> bool:
    """Return whether a scan that is not evidence of a crack still differs too much to be undamaged.

    `unexplained_rms` is the result of `compute_unexplained_rms`, used only if the scatter is assumed.
    `max_evidence` is the largest undiscounted evidence of any test.
    """
    held_out_count = anchor.calibration.scan_count
    if held_out_count < MIN_HELD_OUT_COUNT:
        return max_evidence >= _MAX_UNDAMAGED_EVIDENCE or unexplained_rms >= _MAX_UNDAMAGED_RMS
    if step.evidence >= _MAX_QUIET_STEP_EVIDENCE:
        return max_evidence >= 1
    return max_evidence >= _compute_margin(max(held_out_count, _DRIFT_HELD_OUT_COUNT), anchor.quantile)


@lru_cache(maxsize=64)
def _compute_margin(held_out_count: int, quantile: float) -> float:
    """Return the ratio of Student's t quantile to the normal `quantile`, for `held_out_count` scans."""
    if held_out_count >= SUFFICIENT_HELD_OUT_COUNT:
        return 1.0
    return float(stdtrit(max(held_out_count, 1), ndtr(quantile))) / quantile
