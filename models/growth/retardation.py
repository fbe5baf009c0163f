"""Overload retardation by the generalised Willenborg model, with Walker's equivalent range.

Within the plastic zone of an earlier, higher load, a residual K is subtracted from both peaks of each cycle.
K is in MPa sqrt(m).
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.jit import jit_holding_gil

_SHUTOFF_RATIO = 2.3
"""The overload ratio that arrests a crack. This is the usual value for aluminium alloys and steels."""
_MIN_RANGE_FACTOR = 0.1
"""No credit is taken for complete arrest, so that every life is finite."""
_ZONE_STEP_COUNT = 32


@jit_holding_gil
def compute_zone_mm(max_k: float, yield_strength_mpa: float) -> float:
    """Return the radius of the plastic zone in plane stress."""
    return 1e3 / (2 * math.pi) * (max_k / yield_strength_mpa) ** 2


@jit_holding_gil
def compute_required_k(overload_k: float, advance_mm: float, yield_strength_mpa: float) -> float:
    """Return the K whose plastic zone reaches the end of the overload's, `advance_mm` after the overload."""
    zone_mm = compute_zone_mm(overload_k, yield_strength_mpa)
    return (
        overload_k * math.sqrt(1 - max(advance_mm, 0.0) / zone_mm) if zone_mm > max(advance_mm, 0.0) else 0.0
    )


@jit_holding_gil
def compute_range_factor(max_k: float, min_k: float, required_k: float) -> float:
    """Return the factor, at most 1, on the equivalent range of a cycle with max_k > min_k >= 0."""
    reduction = max(required_k - max_k, 0.0) / (_SHUTOFF_RATIO - 1)
    reduced_max_k = max(max_k - reduction, 0.0)
    reduced_range = reduced_max_k - max(min_k - reduction, 0.0)
    return max(math.sqrt(reduced_max_k * reduced_range / (max_k * (max_k - min_k))), _MIN_RANGE_FACTOR)


@jit_holding_gil
def _tabulate_zone_growth(
    overload_k: float,
    advance_mm: float,
    yield_strength_mpa: float,
    max_k: float,
    min_k: float,
    exponent: float,
) -> tuple[Floats, Floats]:
    """Return growths from `advance_mm` to the zone's end, and the unretarded growth in the same cycles."""
    step_mm = max(compute_zone_mm(overload_k, yield_strength_mpa) - advance_mm, 0.0) / _ZONE_STEP_COUNT
    grown_mm, unretarded_mm = np.zeros(_ZONE_STEP_COUNT + 1), np.zeros(_ZONE_STEP_COUNT + 1)
    for index in range(_ZONE_STEP_COUNT):
        required_k = compute_required_k(overload_k, advance_mm + (index + 0.5) * step_mm, yield_strength_mpa)
        rate_factor = compute_range_factor(max_k, min_k, required_k) ** exponent
        grown_mm[index + 1] = (index + 1) * step_mm
        unretarded_mm[index + 1] = unretarded_mm[index] + step_mm / rate_factor
    return grown_mm, unretarded_mm


@dataclass(frozen=True)
class Overload:
    """The earlier load whose plastic zone extends furthest. The field names are a stored format."""

    max_k: float
    crack_mm: float
    """The crack size at which it was applied."""
    yield_strength_mpa: float
    advance_mm: float = 0.0
    """The growth since then."""

    @property
    def zone_mm(self) -> float:
        return compute_zone_mm(self.max_k, self.yield_strength_mpa)

    @property
    def required_k(self) -> float:
        """The maximum K below which a cycle is retarded."""
        return compute_required_k(self.max_k, self.advance_mm, self.yield_strength_mpa)

    def apply_growth(
        self, growth_mm: float, max_k: float, min_k: float, exponent: float
    ) -> tuple[Self, float]:
        """Return the state after the tip has grown by `growth_mm`, and the mean factor on the growth rate."""
        if growth_mm <= 0:
            return self, compute_range_factor(max_k, min_k, self.required_k) ** exponent
        grown_mm, unretarded_mm = self._tabulate_growth(max_k, min_k, exponent)
        delay_mm = float(np.interp(growth_mm, grown_mm, unretarded_mm - grown_mm))
        return replace(self, advance_mm=self.advance_mm + growth_mm), growth_mm / (growth_mm + delay_mm)

    def compute_growth_mm(
        self, unretarded_growth_mm: float, max_k: float, min_k: float, exponent: float
    ) -> float:
        """Return the growth in the cycles that would give `unretarded_growth_mm` without the overload."""
        grown_mm, unretarded_mm = self._tabulate_growth(max_k, min_k, exponent)
        return unretarded_growth_mm - float(
            np.interp(unretarded_growth_mm, unretarded_mm, unretarded_mm - grown_mm)
        )

    def _tabulate_growth(self, max_k: float, min_k: float, exponent: float) -> tuple[Floats, Floats]:
        return _tabulate_zone_growth(
            self.max_k, self.advance_mm, self.yield_strength_mpa, max_k, min_k, float(exponent)
        )
