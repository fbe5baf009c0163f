"""The results of change detection."""

from dataclasses import dataclass
from typing import Literal

type DetectionStatus = Literal["undamaged", "changed", "crack"]
type TestName = Literal["step", "drift"]


@dataclass(frozen=True, eq=False)
class Detection:
    """The classification of one scan, with its evidence."""

    status: DetectionStatus
    """`changed` is a change that is not yet evidence of a crack."""
    reason: str | None
    """None if the status is `undamaged`."""
    evidence: float
    """The test statistic divided by its threshold. It can exceed 1 while a change awaits confirmation."""
    paths: tuple[str, ...]
    """The paths that changed, in descending order of change. Empty if the status is `undamaged`."""
    window_us: tuple[float, float] | None
    """The start and end of the largest change, after the burst's centre. None if `undamaged`."""
    test: TestName | None
    """`step` compares with all learned scans, and `drift` with the oldest. None if `undamaged`."""


@dataclass(frozen=True)
class PathSummary:
    """The repeatability and sensitivity of one path. Ratios are NaN if the path has no baseline."""

    path: str
    noise_ratio: float
    """The rms electronic noise, relative to the path's peak amplitude."""
    residual_ratio: float
    """The rms held-out residual, relative to the path's peak amplitude."""
    min_echo_ratio: float
    """The amplitude of the smallest detectable five-cycle echo, relative to the path's peak amplitude.

    It is the median over arrival times, for an echo that appears abruptly under covered conditions.
    """


@dataclass(frozen=True)
class BaselineSummary:
    """The conditions that a baseline covers, and the detector's expected performance."""

    labelled_scan_count: int
    learned_scan_count: int
    """The number of monitored scans in the library."""
    held_out_scan_count: int
    """The number of held-out scans on which the thresholds are calibrated."""
    temperature_range_c: tuple[float, float] | None
    """None if no temperature was recorded."""
    load_range_kn: tuple[float, float] | None
    """None if no load was recorded."""
    stretch_range: tuple[float, float]
    """The relative change of travel time from the first scan. In aluminium, 1 K gives 2.4e-4."""
    false_alarm_rate: float
    """The expected fraction of undamaged scans that are classified as a crack, under covered conditions.

    It is the intended rate, or the observed rate of crack classifications that went away again if that is
    higher.
    """
    false_alarm_rate_bound: float
    """The 95% upper confidence bound on that rate from the held-out scans alone, if they are independent."""
    paths: tuple[PathSummary, ...]
