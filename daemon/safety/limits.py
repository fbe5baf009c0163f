"""Checks a frame status against the load and travel limits, and detects a broken specimen."""

from dataclasses import dataclass

from lambwatch.daemon.config.acquisition import LimitsConfig
from lambwatch.daemon.safety.stop_reason import StopCause, StopReason
from lambwatch.drivers.export_frame import ExportStatus
from lambwatch.drivers.frame import FrameStatus

_NEGLIGIBLE_LOAD_FRACTION = 0.05
"""A load below this fraction of the test's peak load is indistinguishable from zero."""
_BROKEN_LOAD_FRACTION = 0.25
"""A load below this fraction of the minimum expected load indicates a broken specimen."""


def get_load_range_kn(status: FrameStatus) -> tuple[float, float]:
    """Return the minimum and maximum load in `status`. They differ only for an export file."""
    return status.load_range_kn if isinstance(status, ExportStatus) else (status.load_kn, status.load_kn)


@dataclass
class LimitChecker:
    """Checks frame statuses against `config` and against the commanded load."""

    config: LimitsConfig
    origin_mm: float
    """The actuator position from which travel is measured."""
    peak_kn: float = 0.0
    """The peak load of the armed test, or 0 if the frame is only observed."""
    expected_range_kn: tuple[float, float] = (0.0, 0.0)
    """The commanded load range. A range that includes 0 disables the check for a loss of load."""

    def find_violation(self, status: FrameStatus) -> StopReason | None:
        """Return the stop that `status` requires, or None if it is within all limits."""
        config = self.config
        low_kn, high_kn = get_load_range_kn(status)
        travel_mm = abs(status.position_mm - self.origin_mm)
        negligible_kn = _NEGLIGIBLE_LOAD_FRACTION * self.peak_kn
        min_magnitude_kn = max(min(self.expected_range_kn), -max(self.expected_range_kn), 0)
        if (
            min_magnitude_kn > negligible_kn
            and abs(status.load_kn) < _BROKEN_LOAD_FRACTION * min_magnitude_kn
        ):
            return StopReason(
                StopCause.BROKEN,
                f"the load is {status.load_kn:z.2f} kN, but at least {min_magnitude_kn:g} kN is expected",
            )
        if travel_mm > config.travel_mm:
            if abs(status.load_kn) < negligible_kn:
                return StopReason(
                    StopCause.BROKEN, f"the actuator has moved {travel_mm:.2f} mm and carries no load"
                )
            return StopReason(
                StopCause.LIMIT, f"{travel_mm:.2f} mm is past limits.travel_mm ({config.travel_mm:g})"
            )
        if high_kn > config.max_load_kn:
            return StopReason(
                StopCause.LIMIT, f"{high_kn:.2f} kN is past limits.max_load_kn ({config.max_load_kn:g})"
            )
        if low_kn < config.min_load_kn:
            return StopReason(
                StopCause.LIMIT, f"{low_kn:.2f} kN is past limits.min_load_kn ({config.min_load_kn:g})"
            )
        return None
