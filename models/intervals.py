"""An estimate with its 95% interval."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats

INTERVAL_PROBABILITIES = np.array([0.5, 0.025, 0.975])
"""The cumulative probabilities of the three fields of an `Interval`."""
Z_SCORE_95 = 1.96
"""A normal distribution holds 95% within this many standard deviations of its mean."""


@dataclass(frozen=True)
class Interval:
    """A point estimate and the limits of its 95% interval."""

    estimate: float
    low: float
    high: float

    def shift_by(self, offset: float) -> Interval:
        """Return this interval with `offset` added to the estimate and both limits."""
        return Interval(self.estimate + offset, self.low + offset, self.high + offset)


def compute_histogram_interval(edges: Floats, mass: Floats) -> Interval:
    """Return the median and central 95% interval of a histogram.

    `mass[i]` is the unnormalised probability of the cell whose upper edge is `edges[i]`.
    """
    cumulative_mass = mass.cumsum()
    return Interval(
        *(float(find_quantile(edges, cumulative_mass, p)) for p in INTERVAL_PROBABILITIES.tolist())
    )


def find_quantile(edges: Floats, cumulative_mass: Floats, probability: float) -> float:
    """Interpolate `edges` at the fraction `probability` of `cumulative_mass`. Numba can compile this too."""
    mass = probability * cumulative_mass[-1]
    i = min(np.searchsorted(cumulative_mass, mass, "right"), len(edges) - 1)
    quantile: float = edges[i]
    if i and cumulative_mass[i] > mass:
        cell_mass = cumulative_mass[i] - cumulative_mass[i - 1]
        quantile = edges[i - 1] + (edges[i] - edges[i - 1]) * ((mass - cumulative_mass[i - 1]) / cell_mass)
    return quantile
