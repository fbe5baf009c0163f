"""Tracks how long the frame's load has been constant, which a single poll cannot show."""

import math

from lambwatch.daemon.safety.limits import get_load_range_kn
from lambwatch.drivers.export_frame import ExportStatus
from lambwatch.drivers.frame import FrameStatus

_EXPORT_LAG_S = 2.0
"""The maximum delay between a load and its row in an export file."""
_DEFAULT_RELATIVE_TOLERANCE = 0.02
_DEFAULT_ABSOLUTE_TOLERANCE_KN = 0.02


class LoadStabilityTracker:
    """Tracks the latest period in which the cycle count was constant and the load within `tolerance_kn`.

    The default tolerance is 0.02 kN plus 2% of the load.
    """

    def __init__(self, tolerance_kn: float | None = None) -> None:
        self._tolerance_kn = tolerance_kn
        self._stable_since_s = math.inf
        """Infinite while the load is not stable."""
        self._cycle = -1
        self._low_kn = self._high_kn = self._load_kn = math.nan

    def add_status(self, status: FrameStatus | None, now_s: float) -> None:
        """Add the result of a poll at monotonic time `now_s`. None, a failed poll, ends the stable period."""
        if status is None or not _may_be_at_rest(status):
            self._stable_since_s = math.inf
            return
        low_kn, high_kn = get_load_range_kn(status)
        tolerance_kn = self._tolerance_kn or (
            _DEFAULT_ABSOLUTE_TOLERANCE_KN + _DEFAULT_RELATIVE_TOLERANCE * abs(status.load_kn)
        )
        spread_kn = max(high_kn, self._high_kn) - min(low_kn, self._low_kn)
        if math.isfinite(self._stable_since_s) and status.cycle == self._cycle and spread_kn <= tolerance_kn:
            low_kn, high_kn = min(low_kn, self._low_kn), max(high_kn, self._high_kn)
        elif high_kn - low_kn > tolerance_kn:
            self._stable_since_s = math.inf
        elif isinstance(status, ExportStatus):
            # An export has no motion flag, so its rows must continue to agree for the duration of the lag.
            self._stable_since_s = now_s + _EXPORT_LAG_S
        else:
            self._stable_since_s = now_s
        self._low_kn, self._high_kn = low_kn, high_kn
        self._load_kn, self._cycle = status.load_kn, status.cycle

    def get_stable_load_kn(self, since_s: float) -> float | None:
        """Return the load if it was stable from monotonic time `since_s` to the latest poll, or else None."""
        return self._load_kn if self._stable_since_s <= since_s else None


def _may_be_at_rest(status: FrameStatus) -> bool:
    if isinstance(status, ExportStatus):
        return not status.stale and status.age_s < _EXPORT_LAG_S
    return not status.moving
