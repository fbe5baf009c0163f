"""Tracks a step that is below the threshold, so that learning does not hide it.

The step is localised, or shows in the mean residual, or was confirmed as a crack. Once such a scan is in the
library, the step test predicts its change. Later scans are therefore also compared with the library as it was
before the step, until the change goes away or a scan is labelled undamaged.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.detection.confirmation import MIN_COHERENCE
from lambwatch.models.detection.library import ScanLibrary
from lambwatch.models.detection.residual_tests import ResidualTest
from lambwatch.models.detection.window_statistics import (
    compute_coherence,
    compute_coherence_weights,
    compute_window_power,
)

# A step is localised if one window's rms residual, in units of its scatter, is this multiple of the median
# window's. The median counts as at least 1.
_MIN_PEAK_RATIO = 5.0
# A scan shows the step if its residual contains this fraction of the step's amplitude.
_MIN_AMPLITUDE_FRACTION = 0.5
# A condition that the earlier library lacks can mask the step, so it is tracked through this many such scans.
_MAX_GAP_COUNT = 10


@dataclass(frozen=True, eq=False)
class LearnedStep:
    """A step from the scan numbered `scan_number`. The field names are a stored format."""

    scan_number: int
    description: str
    """The paths, the time window and the evidence of the step."""
    residual: Complexes
    ratios: Floats
    """Shape (paths, windows): the standardised power of `residual`."""
    gap_count: int = 0
    """The number of consecutive scans, up to the latest, that did not show the step."""
    pending_count: int = 0
    """The number of scans that must still show the step before it is reported."""

    @property
    def is_reported(self) -> bool:
        """Whether the latest scan shows the step, and is therefore not undamaged."""
        return not (self.gap_count or self.pending_count)

    def add_scan(self, scan: AlignedScan, library: ScanLibrary) -> Self | None:
        """Return the state after `scan`, or None if `gap_count` would exceed `_MAX_GAP_COUNT`."""
        earlier_count = library.count_scans(self.scan_number - 1)
        (residual,) = library.regression.compute_residuals(scan.values, [earlier_count])
        step_power = compute_window_power(self.residual)
        coherence = compute_coherence(
            self.residual, residual, compute_coherence_weights(step_power, self.ratios)
        )
        power_ratio = np.average(
            compute_window_power(residual) / (step_power + 1e-30), weights=self.ratios**2
        )
        if coherence >= MIN_COHERENCE and coherence * math.sqrt(power_ratio) >= _MIN_AMPLITUDE_FRACTION:
            return replace(self, gap_count=0, pending_count=max(self.pending_count - 1, 0))
        return replace(self, gap_count=self.gap_count + 1) if self.gap_count < _MAX_GAP_COUNT else None

    def describe_persistence(self) -> str:
        """Return the reason why a scan that shows the step is not undamaged."""
        return (
            f"{self.description}, and the change has persisted: inspect the structure, and label an "
            "inspection 0 if it is undamaged"
        )


def find_localized_ratios(step: ResidualTest, window_counts: Ints) -> Floats | None:
    """Return the power of `step` over its scatter's variance if one window dominates it, and otherwise None.

    The result has shape (paths, windows), and is 0 where a window is unusable.
    """
    ratios = step.power / step.scatter_variance
    if ratios.max() < _MIN_PEAK_RATIO**2:
        return None
    is_usable = np.arange(ratios.shape[1]) < window_counts[:, None]
    ratios[~is_usable] = 0.0
    return ratios if ratios.max() >= _MIN_PEAK_RATIO**2 * max(np.median(ratios[is_usable]), 1.0) else None
