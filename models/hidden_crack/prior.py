"""The prior distribution of a crack's parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import expit

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.fracture import compute_fatigue_aspect
from lambwatch.models.hidden_crack.reduced_basis import LOWER_BOUNDS, UPPER_BOUNDS

ShapePrior = Literal["any", "fatigue"]
MAX_PLANE_SHIFT = 0.25
"""The maximum distance of the crack plane from its expected position, in thicknesses."""
_FATIGUE_LOG_ASPECT_SD = 0.12
_KNOT_COUNT = 400


@dataclass(frozen=True, eq=False)
class CrackPrior:
    """The prior over the three parameters of `CrackFamily` and the plane's shift in thicknesses.

    It is a base density with independent marginals, times a correction that couples aspect ratio to depth.
    `parameters` has shape (samples, 4).
    """

    shape: ShapePrior = "any"

    def compute_log_correction(self, parameters: Floats) -> Floats:
        """Return the log of the prior density over the base density, shape (samples,)."""
        if self.shape == "any":
            return np.zeros(len(parameters))
        z_score = (
            parameters[:, 2] - np.interp(parameters[:, 1], self._marginals[1][0], self._fatigue_log_aspects)
        ) / _FATIGUE_LOG_ASPECT_SD
        return np.asarray(
            np.log((UPPER_BOUNDS[2] - LOWER_BOUNDS[2]) * _compute_normal_density(0, _FATIGUE_LOG_ASPECT_SD))
            - z_score**2 / 2
        )

    def transform_uniform(self, uniform: Floats) -> Floats:
        """Map points in the unit cube to samples of the base density, by its inverse marginal CDFs."""
        columns = []
        for quantile, (knots, density) in zip(uniform.T, self._marginals, strict=True):
            cumulative = np.append(0, np.cumsum(density[1:] + density[:-1]))
            columns.append(np.interp(quantile * cumulative[-1], cumulative, knots))
        return np.column_stack(columns)

    def compute_log_base_density(self, parameters: Floats) -> Floats:
        """Return the log base density, shape (samples,); -inf outside the parameter bounds.

        If `parameters` has three columns, the density is marginal over the plane's shift.
        """
        densities = [
            np.interp(column, *self._marginals[index], 0, 0) for index, column in enumerate(parameters.T)
        ]
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.prod(densities, axis=0)))

    @cached_property
    def _marginals(self) -> list[tuple[Floats, Floats]]:
        """The knots and the normalised density of each parameter."""
        centre, depth, aspect = np.linspace(LOWER_BOUNDS, UPPER_BOUNDS, _KNOT_COUNT).T
        plane = np.linspace(-MAX_PLANE_SHIFT, MAX_PLANE_SHIFT, _KNOT_COUNT)
        # Uniform in centre, in depth, and in aspect ratio from 0.3 to 1, because cracks grow towards a
        # semicircle.
        aspect_density = np.interp(
            aspect, np.log([0.15, 0.25, 0.3, 1.3, 1.5, 2]), [0.08, 0.15, 1, 1, 0.15, 0.08]
        )
        aspect_density *= np.exp(np.minimum(aspect, 0))
        # The plane is sometimes known precisely, as at a notch or a weld, but usually only approximately.
        plane_density = 0.25 * _compute_normal_density(plane, 0.02) + 0.75 * _compute_normal_density(
            plane, 0.12
        )
        densities = (
            np.ones_like(centre),
            expit(depth) * expit(-depth),
            aspect_density if self.shape == "any" else np.ones_like(aspect),
            plane_density,
        )
        return [
            (knots, density / np.trapezoid(density, knots))
            for knots, density in zip((centre, depth, aspect, plane), densities, strict=True)
        ]

    @cached_property
    def _fatigue_log_aspects(self) -> Floats:
        return np.log(compute_fatigue_aspect(expit(self._marginals[1][0])))


def _compute_normal_density(x: Floats | float, sd: float) -> Floats:
    return np.asarray(np.exp(-((x / sd) ** 2) / 2) / (sd * np.sqrt(2 * np.pi)))
