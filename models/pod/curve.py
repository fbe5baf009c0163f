"""A probability of detection (POD) curve, represented by draws from its posterior."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from lambwatch.models.array_types import Floats

DRAW_COUNT = 4000


@dataclass(frozen=True, eq=False)
class PodCurve:
    """The POD on a new specimen, where x is the size, or its logarithm, minus `origin`.

    POD(x) = Phi((m0 + m1 x) / sqrt(v0 + v1 x^2))
    """

    mean: Floats
    """m0 and m1, shape (2, draws)."""
    variance: Floats
    """v0 and v1, shape (2, draws)."""
    log_size: bool
    origin: float
    """In mm, or in ln(mm) if `log_size` is true."""
    tested_range_mm: tuple[float, float]
    log_response: bool | None = None
    """Whether the response was fitted on a logarithmic axis. None for hit/miss data."""

    def compute_probability(self, crack_mm: Floats) -> tuple[Floats, Floats]:
        """Return the median POD at each size, and its one-sided 95% lower bound."""
        x = (np.log(crack_mm) if self.log_size else crack_mm)[:, None] - self.origin
        scores = (self.mean[0] + self.mean[1] * x) / np.sqrt(self.variance[0] + self.variance[1] * x**2)
        median, lower = ndtr(np.quantile(scores, [0.5, 0.05], axis=1))
        return median, lower

    def find_size_mm(self, probability: float, *, use_lower_bound: bool = False) -> float | None:
        """Return the size above which the POD exceeds `probability`; None if far from the tested sizes.

        With `use_lower_bound`, the 95% lower bound is used: a `probability` of 0.9 gives a90/95.
        """
        sizes, curves = self._tabulated_curves
        curve = curves[use_lower_bound]
        indices_below = np.flatnonzero(curve < probability)
        # The confidence band widens again far above the tested sizes, which is irrelevant to sizes within
        # them.
        indices_below = indices_below[
            (indices_below < curve.argmax()) | (sizes[indices_below] <= self.tested_range_mm[1])
        ]
        if (
            not len(indices_below)
            or indices_below[-1] == len(sizes) - 1
            or curve[indices_below[-1] + 1] < probability
        ):
            return None
        bracket = slice(indices_below[-1], indices_below[-1] + 2)
        return float(np.interp(probability, curve[bracket], sizes[bracket]))

    @cached_property
    def _tabulated_curves(self) -> tuple[Floats, tuple[Floats, Floats]]:
        sizes = np.geomspace(self.tested_range_mm[0] / 30, self.tested_range_mm[1] * 3, 400)
        return sizes, self.compute_probability(sizes)
