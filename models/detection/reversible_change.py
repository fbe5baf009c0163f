"""Measures how much of a difference from the anchor has appeared and gone away again.

A crack does not heal, so such a difference is environmental. For an anchor of one or two scans, it is the
only estimate of the structure's variation that a crack cannot raise.
"""

import math
from dataclasses import dataclass, field
from typing import Self

MIN_HISTORY_COUNT = 20
"""The held-out scans that must precede any use of the estimate."""
# A level counts once this many consecutive scans have reached it, so that an outlier does not.
_SUSTAINED_SCAN_COUNT = 3
# An undamaged scan may differ from the anchor by this multiple of the measured variation.
_VARIATION_MARGIN = 1.5


@dataclass(frozen=True)
class ReversibleChange:
    """The history of the rms residual from the anchor. The field names are a stored format."""

    recent_rms: list[float] = field(default_factory=list)
    peak_rms: float = 0.0
    """The largest sustained level."""
    variance: float = 0.0
    """The largest sustained decrease of the residual's power from that of `peak_rms`."""

    def add_scan(self, rms: float) -> Self:
        """Return the history after a scan that is not a crack, whose residual from the anchor has `rms`."""
        recent_rms = [*self.recent_rms, rms][-_SUSTAINED_SCAN_COUNT:]
        if len(recent_rms) < _SUSTAINED_SCAN_COUNT:
            return type(self)(recent_rms)
        peak_rms = max(self.peak_rms, min(recent_rms))
        return type(self)(recent_rms, peak_rms, max(self.variance, peak_rms**2 - max(recent_rms) ** 2))

    def compute_max_rms(self, scatter_variance: float) -> float:
        """Return the largest rms residual of an undamaged scan, given one scan's `scatter_variance`."""
        return _VARIATION_MARGIN * math.sqrt(self.variance + 2 * scatter_variance)
