"""Segments of crack length, and the growth rates observed on them.

The unknown is d(a) = ln(actual dN/da / the law's dN/da). The cycles spent on a segment give the mean of d
over it, so the model is linear if d is Gaussian and the size errors are small.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.growth.knots import Knots
from lambwatch.models.growth.paris_law import ParisLaw


@dataclass(frozen=True, eq=False)
class Segments:
    """Intervals of crack size, each with a four-point quadrature rule."""

    sizes_mm: Floats
    """The quadrature nodes, shape (segments, 4)."""
    weights: Floats
    """Each node's fraction of its segment's cycles, shape (segments, 4)."""
    nominal_exposure: Floats
    """The integral of K^-m da over each segment."""
    log_length: Floats
    """Each segment's length in ln(size)."""
    log_load: Floats

    @classmethod
    def from_sizes(cls, law: ParisLaw, start_mm: Floats, end_mm: Floats, log_load: Floats) -> Self:
        sizes, terms = law.compute_quadrature(start_mm, end_mm)
        nominal_exposure = terms.sum(axis=1)
        return cls(
            sizes, terms / nominal_exposure[:, None], nominal_exposure, np.log(end_mm / start_mm), log_load
        )

    @cached_property
    def log_sizes(self) -> Floats:
        return np.log(self.sizes_mm).ravel()

    def average_values(self, values: Floats) -> Floats:
        """Average `values`, shape (nodes, k), over each segment. Returns shape (segments, k)."""
        return np.asarray((self.weights[:, None, :] @ values.reshape(*self.weights.shape, -1))[:, 0])

    def average_kernel(self, kernel: Floats) -> Floats:
        """Average `kernel`, shape (nodes, nodes), over pairs of segments. Returns (segments, segments)."""
        return self.average_values(self.average_values(kernel).T)


@dataclass(frozen=True, eq=False)
class SegmentObservations:
    """Observations of d on the segments between consecutive knots."""

    start_mm: Floats
    end_mm: Floats
    log_load: Floats
    values: Floats
    """The mean of d on each segment."""
    error_covariance: Floats
    """The covariance of `values` due to size errors."""
    current_size_covariance: Floats
    """The covariance of `values` with the error of the current size."""

    @classmethod
    def from_knots(cls, law: ParisLaw, knots: Knots) -> Self:
        points = knots.points.take(slice(-1))
        sizes, exposure_steps = points.crack_mm, np.diff(points.exposure)
        nominal_exposure = law.compute_quadrature(sizes[:-1], sizes[1:])[1].sum(axis=1)
        # An overestimated knot lengthens the preceding segment, whose growth then appears faster.
        jacobian = -np.diff(np.diag(law.compute_inverse_rate(sizes)), axis=0) / nominal_exposure[:, None]
        return cls(
            sizes[:-1],
            sizes[1:],
            np.diff(points.moment) / exposure_steps,
            np.log(exposure_steps / nominal_exposure),
            jacobian @ knots.error_covariance[:-1, :-1] @ jacobian.T,
            jacobian @ knots.error_covariance[:-1, -1],
        )
