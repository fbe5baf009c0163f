"""Growth rates da/dN from crack sizes at strictly increasing cycles."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError


@dataclass(frozen=True, eq=False)
class GrowthRates:
    """Growth rates, with the cycle and size at which each applies."""

    cycle: Floats
    crack_mm: Floats
    mm_per_cycle: Floats


def compute_secant_rates(cycle: Floats, crack_mm: Floats) -> GrowthRates:
    """Return the slope between consecutive readings, at their mean cycle and size."""
    _validate_cycles(cycle, 2)
    mean_cycle, mean_crack_mm = (cycle[1:] + cycle[:-1]) / 2, (crack_mm[1:] + crack_mm[:-1]) / 2
    return GrowthRates(mean_cycle, mean_crack_mm, np.diff(crack_mm) / np.diff(cycle))


def compute_polynomial_rates(cycle: Floats, crack_mm: Floats, point_count: int = 7) -> GrowthRates:
    """Fit a parabola to each window of `point_count` readings; return its size and slope at the centre."""
    if point_count < 3 or point_count % 2 == 0:
        raise DataError(f"the polynomial needs an odd number of points, at least 3, not {point_count}")
    _validate_cycles(cycle, point_count)
    cycle_windows, size_windows = (
        sliding_window_view(cycle, point_count),
        sliding_window_view(crack_mm, point_count),
    )
    centre_cycle, span = cycle_windows[:, point_count // 2], cycle_windows[:, -1] - cycle_windows[:, 0]
    q, r = np.linalg.qr(((cycle_windows - centre_cycle[:, None]) / span[:, None])[:, :, None] ** np.arange(3))
    coefficients = np.linalg.solve(r, q.mT @ size_windows[:, :, None])[:, :, 0]
    return GrowthRates(centre_cycle, coefficients[:, 0], coefficients[:, 1] / span)


def _validate_cycles(cycle: Floats, point_count: int) -> None:
    if len(cycle) < point_count:
        raise DataError(
            f"the method needs {point_count} sizes at different cycles, and there are {len(cycle)}"
        )
    if not (np.diff(cycle) > 0).all():
        raise DataError("the cycles must be strictly increasing")
