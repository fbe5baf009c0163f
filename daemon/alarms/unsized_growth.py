"""Detects the growth of a crack that has no size, from the magnitude of the change in the waves."""

import math
from statistics import median_low
from typing import NamedTuple

from pydantic import BaseModel

from lambwatch.daemon.alarms.debounce import Confirmation
from lambwatch.models.waves.baseline import BaselineComparison

_GROWTH_FACTOR = 1.2
# In multiples of the detection threshold. A smaller rise in `change` is within an undamaged
# structure's scatter.
_MIN_STEP = 1.0


class Magnitude(NamedTuple):
    """Two measures of a scan's difference from the baseline.

    A temperature or load outside the baseline's range lowers `change` and raises `residual`. Crack growth
    raises both.
    """

    change: float
    """Relative to the threshold of detection."""
    residual: float
    """The rms over the paths of the compensated difference from the baseline."""

    @classmethod
    def from_comparison(cls, comparison: BaselineComparison) -> Magnitude | None:
        if (scan := comparison.scan) is None:
            return None
        residuals = scan.residual[scan.usable_counts > 0]
        return cls(comparison.change, math.sqrt(residuals @ residuals / len(residuals)))


class UnsizedGrowth(BaseModel):
    """Tracks the `Magnitude` since the last crack alert. Its field names are a stored format."""

    reference: Magnitude | None = None
    """The magnitude at the last crack alert. It only rises until `reset_reference`,
    which bounds the number of alerts."""
    samples: list[Magnitude] = []
    """The magnitudes of the latest inspections that exceeded `reference`."""
    confirmation: Confirmation = Confirmation()

    def add_sample(
        self, magnitude: Magnitude | None, is_unsized: bool, required_count: int, now_s: float
    ) -> None:
        """Add an inspection's `magnitude`, None if healthy. `required_count` inspections confirm growth."""
        has_grown = magnitude is not None and (
            self.reference is None
            or (
                magnitude.change
                >= max(_GROWTH_FACTOR * self.reference.change, self.reference.change + _MIN_STEP)
                and magnitude.residual >= _GROWTH_FACTOR * self.reference.residual
            )
        )
        if magnitude and has_grown:
            self.samples = [*self.samples, magnitude][-required_count:]
        self.confirmation.add_vote(has_grown and is_unsized, required_count, now_s)
        if not any(self.confirmation.votes) and not has_grown:
            self.samples = []

    def confirm_growth(self, timeout_s: float, now_s: float) -> bool:
        """Apply the confirmation timeout, and return whether growth is confirmed."""
        self.confirmation.confirm_by_timeout([timeout_s], now_s)
        return self.confirmation.level > 0

    def update_reference(self) -> None:
        """Set `reference` after a crack alert. The median keeps one outlier from masking later growth."""
        if self.samples:
            self.reference = Magnitude(*map(median_low, zip(*self.samples, strict=True)))
        self.samples, self.confirmation = [], Confirmation()

    def reset_reference(self) -> None:
        """Discard `reference` and the samples, after the alarm falls or the baseline changes."""
        self.reference, self.samples, self.confirmation = None, [], Confirmation()
