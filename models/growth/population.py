"""The Gaussian prior on a specimen's log growth deviation d(a), which `segments` defines.

    d(a) = level + exponent error x ln K + load effect + shared shape(a) + scatter(a)

The specimens of a population share every term but the scatter.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.kernels import compute_matern32
from lambwatch.models.gp.linalg import whiten_in_place
from lambwatch.models.growth.paris_law import ParisLaw
from lambwatch.models.growth.segments import Segments

DEFAULT_SCATTER_SDS = np.array([0.1, 0.06, 0.04, 0.04, 0.12, 0.06, 0.04, 0.04, 0.015])
"""The standard deviation of each of `compute_scatter_components`, without reference specimens."""
_LEVEL_SD = 30.0
_EXPONENT_SD = 0.7
_UNKNOWN_SLOPE_SD = 0.5
_SHORT_CORRELATION_LENGTH, _LONG_CORRELATION_LENGTH = 0.1, 0.6
_BROAD_SHAPE_SD, _UNKNOWN_BROAD_SHAPE_SD = 0.2, 0.4
_FINE_SHAPE_SD, _FINE_SHAPE_LENGTH = 0.08, 0.2
_SHAPE_NODE_COUNT = 28


@dataclass(frozen=True, eq=False)
class Population:
    """A prior on growth. It is generic by default; `fit_population` conditions it on reference specimens."""

    law: ParisLaw = field(default_factory=ParisLaw)
    specimen_count: int = 0
    log_size_range: tuple[float, float] = (0.0, 3.0)
    """The reference specimens' range of ln(size)."""
    variances: Floats = field(default_factory=lambda: DEFAULT_SCATTER_SDS**2)
    shared_posterior: tuple[Floats, Floats] | None = None
    """The posterior mean and covariance of the coefficients of `compute_basis`, once fitted."""

    def compute_prior(self, segments: Segments) -> tuple[Floats, Floats, Floats]:
        """Return the mean of d on each segment, its shared covariance and its scatter covariance."""
        basis, log_sizes = self.compute_basis(segments), segments.log_sizes
        mean, covariance = self.shared_posterior or (np.zeros(basis.shape[1]), np.eye(basis.shape[1]))
        # The covariance that the nodes do not span is mainly the shape outside `log_size_range`.
        residual_covariance = (
            segments.average_kernel(self._compute_shape_covariance(log_sizes, log_sizes))
            - basis[:, 4:] @ basis[:, 4:].T
        )
        scatter = self.compute_scatter_components(segments).transpose(1, 2, 0) @ self.variances
        return basis @ mean, basis @ covariance @ basis.T + residual_covariance, scatter

    def compute_basis(self, segments: Segments) -> Floats:
        """Return the shared terms' basis, (segments, k). Its coefficients have a standard normal prior."""
        log_sizes, centre = segments.log_sizes, sum(self.log_size_range) / 2
        log_k = self.law.compute_log_intensity(np.exp(np.append(log_sizes, centre)))
        slope_sd = _UNKNOWN_SLOPE_SD if self.law.geometry.shape == "unknown" else 0.0
        columns = [
            np.full(len(log_sizes), _LEVEL_SD),
            _EXPONENT_SD * (log_k[:-1] - log_k[-1]),
            slope_sd * (log_sizes - centre),
            _EXPONENT_SD * segments.log_load.repeat(segments.weights.shape[1]),
        ]
        nodes, whitening = self._inducing_points
        return segments.average_values(
            np.column_stack([*columns, self._compute_shape_covariance(log_sizes, nodes) @ whitening])
        )

    def compute_scatter_components(self, segments: Segments) -> Floats:
        """Return the unit covariances of the scatter, (9, segments, segments), one per `variances` entry.

        In order: a level, a slope, an early level and a late level; exponential kernels that are short, long,
        long but early only, and long but late only; and white noise.
        """
        log_sizes = segments.log_sizes
        low, high = self.log_size_range
        position = np.clip((log_sizes - low) / (high - low), 0, 1)
        tilt = log_sizes - ((low + high) / 2 if self.specimen_count else log_sizes.mean())
        distance = np.abs(log_sizes[:, None] - log_sizes)
        long_kernel = np.exp(-distance / _LONG_CORRELATION_LENGTH)
        trends = segments.average_values(
            np.column_stack([np.ones_like(position), tilt, 1 - position, position])
        ).T
        kernels = (
            np.exp(-distance / _SHORT_CORRELATION_LENGTH),
            long_kernel,
            *(long_kernel * np.outer(weight, weight) for weight in (1 - position, position)),
        )
        white_covariance = np.diag(1 / np.maximum(segments.log_length, 0.01))
        return np.array(
            [
                *(trends[:, :, None] * trends[:, None]),
                *map(segments.average_kernel, kernels),
                white_covariance,
            ]
        )

    @cached_property
    def _inducing_points(self) -> tuple[Floats, Floats]:
        nodes = np.linspace(*self.log_size_range, _SHAPE_NODE_COUNT)
        covariance = self._compute_shape_covariance(nodes, nodes) + 1e-10 * np.eye(len(nodes))
        return nodes, whiten_in_place(covariance[None])[0].T

    def _compute_shape_covariance(self, a: Floats, b: Floats) -> Floats:
        """Return the sum of two Matern 3/2 kernels in ln(size), shape (len(a), len(b)).

        It models departures from Paris' law, which are larger if the geometry is unknown.
        """
        distance = np.abs(a[:, None] - b)
        broad_sd = _UNKNOWN_BROAD_SHAPE_SD if self.law.geometry.shape == "unknown" else _BROAD_SHAPE_SD
        fine_covariance = _FINE_SHAPE_SD**2 * compute_matern32(distance / _FINE_SHAPE_LENGTH)
        return broad_sd**2 * compute_matern32(distance) + fine_covariance
