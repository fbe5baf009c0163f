"""The negative log marginal likelihood (eq. 9) and its gradient, for a batch of paths."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.gp.covariance import RELATIVE_JITTER
from lambwatch.models.gp.kernels import MAX_SCALED_DISTANCE, Kernel
from lambwatch.models.gp.linalg import compute_whitened_log_density, whiten_in_place
from lambwatch.models.gp.sufficient_statistics import StateStatistics


@dataclass(frozen=True)
class _KernelTerm:
    """The contribution of f or delta to the covariance K.

    d(matrix) / d(log length_j) = derivative_factor * squared_differences_j * inverse_squared_length_j

    Attributes:
        matrix: The variance times the correlation, (batch, n, n).
        derivative_factor: (batch, n, n).
        inverse_squared_length: (batch, d).
        squared_differences: Between all pairs of inputs, (d, n * n).
    """

    matrix: Floats
    derivative_factor: Floats
    inverse_squared_length: Floats
    squared_differences: Floats

    def compute_gradient(self, q: Floats) -> Floats:
        """Return tr(Q dK) / 2 for the log variance and log lengths, (batch, 1 + d), from Q (batch, n, n)."""
        flat_q = q.reshape(len(q), -1)
        weighted_q = flat_q * self.derivative_factor.reshape(flat_q.shape)
        length_gradient = weighted_q @ self.squared_differences.T * self.inverse_squared_length
        return 0.5 * np.column_stack([np.vecdot(flat_q, self.matrix.reshape(flat_q.shape)), length_gradient])

    def multiply_derivatives(self, vector: Floats) -> Floats:
        """Return dK @ `vector` (batch, n, 1) for the log variance and log lengths, (batch, n, 1 + d)."""
        factor = self.derivative_factor
        length_products = [
            (factor * differences.reshape(factor.shape[1:])) @ vector * scale[:, None, None]
            for differences, scale in zip(
                self.squared_differences, self.inverse_squared_length.T, strict=True
            )
        ]
        return np.concatenate([self.matrix @ vector, *length_products], axis=2)


class NegativeLogLikelihood:
    """The cost function of the hyperparameters, in the parameter order that `priors` defines.

        cost = (y' K^-1 y + log det K + n log 2 pi) / 2 + log(1 + t' K^-1 t) / 2 + scatter cost
        gradient = tr(Q dK) / 2,  with Q = K^-1 - alpha alpha' and alpha = K^-1 y for the first term

    y holds the n state means. t is sqrt(rho_variance) * trend on the high-fidelity rows and 0 elsewhere. Its
    term integrates over rho by Laplace's method; without it, rho would absorb one of very few degrees of
    freedom at no cost, and the variance of delta would be underestimated.
    """

    def __init__(
        self,
        kernel: Kernel,
        low: StateStatistics,
        high: StateStatistics,
        trend: Floats,
        offset_variance: float,
        rho_variance: float,
    ) -> None:
        """The states have a prior mean of zero. `trend` (paths, len(high)) estimates f at `high.x`."""
        self._kernel, self._low, self._high = kernel, low, high
        self._offset_variance, self._rho_variance = offset_variance, rho_variance
        x = np.vstack([low.x, high.x])
        self.state_count = len(x)
        self._squared_differences = [
            ((inputs.T[:, :, None] - inputs.T[:, None]) ** 2).reshape(x.shape[1], -1)
            for inputs in (x, high.x)
        ]
        self._inverse_counts = 1 / np.concatenate([low.count, high.count])
        padded_trend = np.hstack([np.zeros((len(trend), len(low))), trend])
        self._y_and_trend = np.stack([np.vstack([low.mean, high.mean]).T, padded_trend], axis=2)
        self._scatter = np.column_stack([low.scatter.sum(axis=0), high.scatter.sum(axis=0)])
        self._degrees_of_freedom = np.array([low.degrees_of_freedom, high.degrees_of_freedom])

    def __call__(
        self, theta: Floats, path_indices: Ints, hessian: Floats | None = None
    ) -> tuple[Floats, Floats]:
        """Return the cost (batch,) and gradient (batch, k) at `theta` (batch, k).

        `path_indices` (batch,) gives the path of each row. If `hessian` (batch, k, k) is given, a positive
        semi-definite approximation of the Hessian is added to it.
        """
        batch_size, n, low_count = len(theta), self.state_count, len(self._low)
        low_rows, high_rows = slice(low_count), slice(low_count, None)
        parameters, rho = np.exp(theta[:, :-1]).reshape(batch_size, 2, -1), theta[:, -1]
        noise = parameters[:, :, -1]
        f, delta = self._build_term(parameters, 0, n), self._build_term(parameters, 1, n - low_count)
        f_loading = np.ones((batch_size, n, 1))
        f_loading[:, high_rows, 0] = rho[:, None]
        loading_products = f_loading * f_loading.mT
        state_noise = noise.repeat([low_count, n - low_count], axis=1) * self._inverse_counts

        covariance = f.matrix * loading_products
        covariance[:, high_rows, high_rows] += delta.matrix + self._offset_variance
        _get_diagonals(covariance)[:] += state_noise
        whitening = whiten_in_place(covariance)
        z = whitening @ self._y_and_trend[path_indices]
        trend_precision = np.vecdot(z[:, :, 1], z[:, :, 1])
        rho_precision_ratio = 1 + self._rho_variance * trend_precision
        cost = 0.5 * np.log(rho_precision_ratio) - compute_whitened_log_density(whitening, z[:, :, 0])
        cost += self._low.compute_scatter_cost(noise[:, 0], path_indices)
        cost += self._high.compute_scatter_cost(noise[:, 1], path_indices)

        solutions = whitening.mT @ z
        solutions[:, :, 1] *= np.sqrt(self._rho_variance / rho_precision_ratio)[:, None]
        q = whitening.mT @ whitening
        q -= solutions @ solutions.mT
        noise_terms = _get_diagonals(q) * state_noise
        chi_square = self._scatter[path_indices] / noise
        gradient = np.empty_like(parameters)
        gradient[:, 0, :-1] = f.compute_gradient(q * loading_products)
        gradient[:, 1, :-1] = delta.compute_gradient(q[:, high_rows, high_rows])
        gradient[:, 0, -1], gradient[:, 1, -1] = (
            noise_terms[:, low_rows].sum(1),
            noise_terms[:, high_rows].sum(1),
        )
        gradient[:, :, -1] = 0.5 * (gradient[:, :, -1] + self._degrees_of_freedom - chi_square)
        rho_gradient = ((q[:, high_rows] * f.matrix[:, high_rows]) @ f_loading).sum(axis=(1, 2))

        if hessian is not None:
            # The average information matrix, (dK_i alpha)' K^-1 (dK_j alpha) / 2, needs no n^3 product.
            alpha, level_size = solutions[:, :, :1], parameters.shape[2]
            products = np.zeros((batch_size, n, 2 * level_size))
            products[:, :, : level_size - 1] = f_loading * f.multiply_derivatives(f_loading * alpha)
            products[:, high_rows, level_size:-1] = delta.multiply_derivatives(alpha[:, high_rows])
            noise_products = state_noise * alpha[:, :, 0]
            products[:, low_rows, level_size - 1] = noise_products[:, low_rows]
            products[:, high_rows, -1] = noise_products[:, high_rows]
            products = whitening @ products
            hessian[:, :-1, :-1] += 0.5 * products.mT @ products
            noise_curvature = 0.25 * (chi_square + self._degrees_of_freedom)
            _get_diagonals(hessian)[:, level_size - 1 :: level_size] += noise_curvature
            hessian[:, -1, -1] += trend_precision
        return cost, np.column_stack([gradient.reshape(batch_size, -1), rho_gradient])

    def _build_term(self, parameters: Floats, level: int, n: int) -> _KernelTerm:
        """Evaluate f (`level` 0) or delta (1) on its n states, from `parameters` (batch, 2, d + 2)."""
        inverse_squared_length, differences = (
            parameters[:, level, 1:-1] ** -2.0,
            self._squared_differences[level],
        )
        squared_distance = np.minimum(np.dot(inverse_squared_length, differences), MAX_SCALED_DISTANCE**2)
        distance = np.sqrt(squared_distance, out=squared_distance).reshape(len(parameters), n, n)
        matrix = self._kernel.compute_correlation(distance)
        # Adding the jitter inside the kernel keeps K positive definite and the gradient exact.
        _get_diagonals(matrix)[:] += RELATIVE_JITTER
        matrix *= parameters[:, level, 0, None, None]
        derivative_factor = matrix * self._kernel.compute_derivative_factor(distance)
        return _KernelTerm(matrix, derivative_factor, inverse_squared_length, differences)


def _get_diagonals(matrices: Floats) -> Floats:
    """Return a writable view (batch, n) of the diagonals of the contiguous `matrices` (batch, n, n)."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]
