"""The fit of a straight crack at a circular hole to the displacement field around both."""

from dataclasses import dataclass, replace

import numpy as np

from lambwatch.models.array_types import Complexes, Floats
from lambwatch.models.dic.crack.analytic_fields import (
    Hole,
    compute_hole_basis,
    compute_hole_crack_basis,
    compute_openings,
    compute_polynomial_basis,
)
from lambwatch.models.dic.crack.geometry import compute_segment_distance
from lambwatch.models.dic.crack.optical_flow import OpticalFlow
from lambwatch.models.dic.crack.tip import CrackTip
from lambwatch.models.dic.crack.tip_refinement import refine_tip
from lambwatch.models.dic.crack.variable_projection import DisplacementSamples, SeparableFit, SeparableProblem

_TERM_COUNT = 3
_RELATIVE_PRIOR_SDS = (np.inf, 0.25, 0.15, 0.3, 0.1, 0.1, 0.15)
"""Prior standard deviations of the amplitudes, relative to the first.

They are small because, under any load, the opening is nearly proportional to sqrt(r) up to the mouth.
"""
_MIN_LENGTH_PX = 2.0
_EXCLUSION_BAND_PX = 2.5
_MIN_SAMPLES = 100
_INCLINATION_PRIOR_SD = 0.2
"""The prior standard deviation, in radians, of the angle between the crack and the radial direction."""


def compute_background_basis(z: Complexes, hole: Hole, kappa: float) -> Complexes:
    """Return the displacement basis of an undamaged plate with `hole`, shape (terms, points)."""
    return np.vstack(
        [
            compute_polynomial_basis(z, hole.centre, 3 * hole.radius, 2, kappa),
            compute_hole_basis(z, hole, 2, kappa),
        ]
    )


@dataclass(frozen=True, eq=False)
class HoleCrack:
    """A straight crack at `hole`. `fit` is None if it has not been fitted, or has too few samples."""

    hole: Hole
    kappa: float
    parameters: Floats
    """In pixels: the length, the mouth's arc position on the edge, and the tip's offset from that radius."""
    fit: SeparableFit | None = None

    @classmethod
    def create_radial(cls, hole: Hole, kappa: float, length: float, angle: float) -> HoleCrack:
        """Create an unfitted radial crack of `length` pixels at `angle` radians."""
        return cls(hole, kappa, np.array([length, angle * hole.radius, 0.0]))

    @property
    def endpoints(self) -> Complexes:
        """The mouth and the tip."""
        length = self.parameters[0]
        angle = self.parameters[1] / self.hole.radius
        lateral_offset = self.parameters[2]
        mouth = self.hole.compute_edge_point(angle)
        return np.array([mouth, mouth + length * np.exp(1j * (angle + np.arctan(lateral_offset / length)))])

    @property
    def z_score(self) -> float:
        """The crack's signal in standard deviations of the noise; 0 if it is unfitted or closed."""
        if self.fit is None or self.fit.amplitudes[0] <= 0:
            return 0.0
        return float(np.sqrt(max(self.fit.explained_squares, 0) / np.mean(self.fit.residuals**2)))

    def compute_distance(self, z: Complexes) -> Floats:
        """Return the distance of each point `z` from the crack."""
        return compute_segment_distance(z, *self.endpoints)

    def compute_basis(self, z: Complexes) -> Complexes:
        """Return the crack's displacement basis at `z`, shape (terms, points)."""
        mouth, tip = self.endpoints
        return compute_hole_crack_basis(z, self.hole, mouth, tip, _TERM_COUNT, self.kappa)

    def refit(self, flow: OpticalFlow, other_cracks: list[HoleCrack]) -> HoleCrack:
        """Return this crack fitted to `flow`, with the geometry of `other_cracks` fixed.

        The first fit scans over lengths and excludes a wider band, because the path is still uncertain.
        """
        crack, other_paths = self, [other_crack.endpoints for other_crack in other_cracks]
        bounds = np.array([[_MIN_LENGTH_PX, -np.inf, -np.inf], [max(flow.material.shape), np.inf, np.inf]])
        exclusion_band = _EXCLUSION_BAND_PX + (0 if self.fit else 0.03 * self.parameters[0])
        samples = flow.blocks.select_samples(self.endpoints, self._fit_radius, exclusion_band, other_paths)
        if len(samples.z) < _MIN_SAMPLES:
            return replace(self, fit=None)
        for _ in range(2):
            problem = self._build_problem(samples, other_cracks)
            start = crack.parameters
            if not crack.fit:
                start = min(
                    (start * [scale, 1, 1] for scale in np.geomspace(0.4, 2.5, 9)), key=problem.compute_cost
                )
            fit = problem.solve(
                start, 0.2, bounds, lambda parameters: parameters[2:] / parameters[0] / _INCLINATION_PRIOR_SD
            )
            crack = replace(self, parameters=fit.parameters, fit=fit)
            samples = samples.downweight_outliers(fit.residuals)
            if not self.fit:
                break
        return crack

    def to_tip(self, flow: OpticalFlow, other_cracks: list[HoleCrack], excess_scatter: float) -> CrackTip:
        """Return the fitted crack as a refined `CrackTip`.

        `excess_scatter` is the ratio of the field's misfit to its noise, and scales the uncertainty.
        """
        assert self.fit is not None
        length, amplitudes, covariance = self.parameters[0], self.fit.amplitudes, self.fit.covariance
        distances = np.linspace(0, length, 20)
        opening = compute_openings(distances, length, amplitudes[:_TERM_COUNT], self.kappa).max()
        lateral_gradient = np.array([0, 1 + length / self.hole.radius, 1])
        lateral_sd = np.sqrt(
            max(lateral_gradient @ covariance @ lateral_gradient, covariance[1, 1] * min(50 / length, 1) ** 2)
        )
        leading_amplitudes = float(amplitudes[0]), float(amplitudes[_TERM_COUNT])
        # The cost has a kink where the tip passes near a cell, which makes the covariance too small. The
        # second term is a lower bound.
        sd = excess_scatter * max(covariance[0, 0] ** 0.5, (0.4 * length + 15) / self.z_score)

        def compute_costs(path: Complexes, shifts: Floats) -> Floats:
            angle, span = np.angle(path[0] - self.hole.centre), path[-1] - path[0]
            inclination = np.tan(np.angle(span) - angle)
            other_paths = [other_crack.endpoints for other_crack in other_cracks]
            samples = flow.blocks.select_samples(path, self._fit_radius, 2, other_paths)
            problem = self._build_problem(samples, other_cracks)
            lengths = np.maximum(abs(path[-1] - self.hole.compute_edge_point(angle)) + shifts, 1)
            trials = [np.array([trial, angle * self.hole.radius, trial * inclination]) for trial in lengths]
            costs = np.array([problem.compute_cost(parameters) for parameters in trials])
            return np.asarray(costs / max(costs.min() / problem.reading_count, 1) / excess_scatter**2)

        initial_tip = CrackTip(
            self.endpoints, "hole", sd, lateral_sd, leading_amplitudes, float(opening), self.hole.sd
        )
        return refine_tip(initial_tip, flow, self.kappa, compute_costs)

    @property
    def _fit_radius(self) -> float:
        return float(2 * self.hole.radius + max(self.parameters[0], self.hole.radius))

    def _build_problem(self, samples: DisplacementSamples, other_cracks: list[HoleCrack]) -> SeparableProblem:
        fixed_bases = [
            compute_background_basis(samples.z, self.hole, self.kappa),
            *(other_crack.compute_basis(samples.z) for other_crack in other_cracks),
        ]
        return SeparableProblem(
            samples,
            np.vstack(fixed_bases),
            lambda z, parameters: replace(self, parameters=parameters).compute_basis(z),
            _RELATIVE_PRIOR_SDS,
        )
