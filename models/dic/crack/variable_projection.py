"""Variable projection: nonlinear least squares for a crack's geometry, with its amplitudes eliminated.

For geometry parameters p, the model is linear in the crack's amplitudes a and the background's b:

    readings = A(p) a + B b + noise

B is projected out once, a is solved for at each p, and `scipy.optimize.least_squares` iterates on p alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import scipy  # Its submodules load on first use, which keeps them out of start-up.

from lambwatch.models.array_types import Bools, Complexes, Floats

_MAX_EVALUATIONS = 24
_CHI_SQUARED_TOLERANCE = 0.1
"""The iteration stops when the cost decreases by less than this times the mean squared residual."""
_OUTLIER_SDS = 4.0
_RAYLEIGH_MEDIAN = 1.18
"""The median length of a two-dimensional standard normal vector."""


@dataclass(frozen=True, eq=False)
class DisplacementSamples:
    """Two whitened readings of the displacement at each point `z`.

        reading = Re(conj(weight) displacement) + noise

    `weights` and `readings` have shape (2, points), and the noise has unit variance.
    """

    z: Complexes
    weights: Complexes
    readings: Floats

    def build_design_matrix(self, fields: Complexes) -> Floats:
        """Return the readings of `fields`, shape (terms, points), as a matrix of shape (2 points, terms)."""
        return np.asarray((self.weights.conj() * fields[:, None]).real.reshape(len(fields), -1).T)

    def select(self, is_selected: Bools) -> DisplacementSamples:
        """Return the samples at which the mask `is_selected` is true."""
        return DisplacementSamples(
            self.z[is_selected], self.weights[:, is_selected], self.readings[:, is_selected]
        )

    def downweight_outliers(self, residuals: Floats) -> DisplacementSamples:
        """Return samples with reduced weights where `residuals`, shape (2 points,), are outliers."""
        magnitude = np.hypot(*residuals.reshape(2, -1))
        threshold = _OUTLIER_SDS * np.median(magnitude) / _RAYLEIGH_MEDIAN
        weight = np.minimum((threshold + 1e-30) / (magnitude + 1e-30), 1) ** 2
        return replace(self, weights=self.weights * weight, readings=self.readings * weight)


@dataclass(frozen=True, eq=False)
class SeparableFit:
    """The solution of a `SeparableProblem`. `covariance` is that of the geometry `parameters`."""

    parameters: Floats
    covariance: Floats
    amplitudes: Floats
    residuals: Floats
    explained_squares: float
    """The reduction in the residual sum of squares that is due to the crack."""


def orthonormalize(design: Floats) -> Floats:
    """Return orthonormal columns that span those of `design`, without numerically dependent directions."""
    values, vectors = np.linalg.eigh(design.T @ design)
    is_selected = values > 1e-13 * values[-1]
    return np.asarray(design @ (vectors[:, is_selected] / np.sqrt(values[is_selected])))


class SeparableProblem:
    """The fit of a crack and a `background` basis, shape (terms, points), to `samples`.

    `compute_basis(z, parameters)` returns the crack's basis. `relative_prior_sds` are the prior standard
    deviations of its amplitudes, relative to the first amplitude.
    """

    def __init__(
        self,
        samples: DisplacementSamples,
        background: Complexes,
        compute_basis: Callable[[Complexes, Floats], Complexes],
        relative_prior_sds: Sequence[float],
    ) -> None:
        self._samples = samples
        self._compute_basis = compute_basis
        self._relative_prior_sds = np.array(relative_prior_sds)
        self._background_basis = orthonormalize(samples.build_design_matrix(background))
        self._readings = self._remove_background(samples.readings.ravel())
        self.reading_count = len(self._readings)

    def compute_cost(self, parameters: Floats) -> float:
        """Return the penalised sum of squares at `parameters`."""
        return float(np.square(self._solve_amplitudes(parameters)[0]).sum())

    def solve(
        self, start: Floats, step: float, bounds: Floats, prior: Callable[[Floats], Floats]
    ) -> SeparableFit:
        """Minimise the cost from `start`, within `bounds` of shape (2, parameters).

        `step` is the finite-difference step of the Jacobian. `prior` returns extra residuals for the
        parameters.
        """

        # The Jacobian is requested at the point that was just evaluated, so its residuals are reused.
        @lru_cache(maxsize=1)
        def compute_residuals(*parameters: float) -> Floats:
            values = np.array(parameters)
            return np.append(self._solve_amplitudes(values)[0], prior(values))

        def compute_jacobian(parameters: Floats) -> Floats:
            # scipy's `diff_step` is relative, but the parameters are lengths that are often near 0.
            residuals = compute_residuals(*parameters)
            shifted = [compute_residuals(*point) for point in parameters + step * np.eye(len(parameters))]
            return (np.array(shifted) - residuals).T / step

        # scipy's type stubs reject these callbacks.
        least_squares: Any = scipy.optimize.least_squares
        solution = least_squares(
            lambda parameters: compute_residuals(*parameters),
            np.clip(start, *bounds),
            compute_jacobian,
            bounds=(bounds[0], bounds[1]),
            ftol=_CHI_SQUARED_TOLERANCE / self.reading_count,
            xtol=1e-3,
            x_scale="jac",
            max_nfev=_MAX_EVALUATIONS,
        )
        parameters, residuals, jacobian = solution.x, solution.fun, np.asarray(solution.jac)
        # The ridge term keeps the covariance finite if the data do not determine a parameter.
        inverse_hessian = np.linalg.inv(jacobian.T @ jacobian + 1e-9 / step**2 * np.eye(len(parameters)))
        data_residuals = residuals[: self.reading_count]
        covariance = self._estimate_covariance(
            inverse_hessian, jacobian[: self.reading_count], data_residuals
        )
        return SeparableFit(
            parameters,
            covariance,
            self._solve_amplitudes(parameters)[1],
            data_residuals,
            float(self._readings @ self._readings - data_residuals @ data_residuals),
        )

    def _estimate_covariance(self, inverse_hessian: Floats, jacobian: Floats, residuals: Floats) -> Floats:
        """Return the parameters' covariance, inflated to the cluster-robust variances if those are larger.

        The clusters are 6 x 6 spatial blocks, which allows for errors that are correlated between neighbours.
        """
        gradients = (jacobian * residuals[:, None]).reshape(2, -1, jacobian.shape[1]).sum(axis=0)
        influences = gradients @ inverse_hessian
        z = self._samples.z
        block_indices = [
            np.searchsorted(np.quantile(coordinate, np.arange(1, 6) / 6), coordinate)
            for coordinate in (z.real, z.imag)
        ]
        block_sums = np.array(
            [np.bincount(6 * block_indices[0] + block_indices[1], influence) for influence in influences.T]
        )
        covariance = inverse_hessian * np.mean(residuals**2)
        inflation = np.sqrt(np.maximum(np.square(block_sums).sum(axis=1) / (np.diag(covariance) + 1e-300), 1))
        return np.asarray(covariance * np.outer(inflation, inflation))

    def _remove_background(self, values: Floats) -> Floats:
        return values - self._background_basis @ (self._background_basis.T @ values)

    def _solve_amplitudes(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the residuals, including those of the amplitude priors, and the amplitudes."""
        design = self._remove_background(
            self._samples.build_design_matrix(self._compute_basis(self._samples.z, parameters))
        )
        gram, projection = design.T @ design, design.T @ self._readings
        # The leading amplitude, or its noise if that is larger, sets the scale of the priors.
        inverse_prior_sds = 1 / (
            self._relative_prior_sds
            * np.sqrt(projection[0] ** 2 + gram[0, 0] + 1e-300)
            / (gram[0, 0] + 1e-300)
        )
        amplitudes = np.linalg.lstsq(gram + np.diag(inverse_prior_sds**2), projection)[0]
        return np.append(self._readings - design @ amplitudes, inverse_prior_sds * amplitudes), amplitudes
