"""A coarse grid search over the hyperparameters of one level, which gives the optimiser its start points."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.covariance import RELATIVE_JITTER
from lambwatch.models.gp.kernels import Kernel, compute_scaled_distance
from lambwatch.models.gp.linalg import iterate_blocks
from lambwatch.models.gp.priors import RHO_PRIOR, LevelPrior, compute_log_variance_ratio
from lambwatch.models.gp.sufficient_statistics import StateStatistics

_LENGTHS = np.array([0.04, 0.09, 0.2, 0.4, 0.8, 2.0, 6.0, 25.0])
_VARIANCES = np.geomspace(1e-4, 1e2, 9)
_NOISES = np.array([1e-8, 1e-6, 1e-4, 1e-3, 1e-2, 1e-1, 1.0])
# With this many degrees of freedom, the pooled replicate variance replaces the grid of noise variances.
_MIN_POOLED_DEGREES_OF_FREEDOM = 8


@dataclass(frozen=True)
class GridSearchResult:
    """The best grid point for each length scale, in order of increasing cost.

    Attributes:
        kernel: The kernel that was searched.
        theta: This level's part of the parameter vector, (lengths, paths, d + 2).
        rho: The coefficient of the trend, (lengths, paths).
        x: The inputs of the states, (n, d).
        coefficients: The weights of the kernels at `x` in the best candidate's posterior mean, (paths, n).
    """

    kernel: Kernel
    theta: Floats
    rho: Floats
    x: Floats
    coefficients: Floats

    def predict_mean(self, x: Floats) -> Floats:
        """Return the best candidate's posterior mean (paths, m) at x (m, d)."""
        distance = compute_scaled_distance(x, self.x, np.exp(self.theta[0, :, 1:-1]))
        mean: Floats = np.vecdot(self.kernel.compute_correlation(distance), self.coefficients[:, None])
        return mean


def search_grid(
    kernel: Kernel,
    states: StateStatistics,
    prior: LevelPrior,
    noise_floor: Floats,
    trend: Floats | None = None,
) -> GridSearchResult:
    """Evaluate the model y ~ N(rho trend, variance k + noise / count) on a grid, with rho integrated out.

    `noise_floor` is (paths,) and `trend` is (paths, n). Paths share their inputs, so one eigendecomposition
    per length scale diagonalises the covariance for every variance, noise and path.
    """
    (n, dimension_count), path_count = states.x.shape, len(noise_floor)
    sqrt_count = np.sqrt(states.count)
    distance = compute_scaled_distance(states.x, states.x, np.ones(dimension_count) * _LENGTHS[:, None])
    correlation = kernel.compute_correlation(distance)
    eigenvalues, eigenvectors = np.linalg.eigh(correlation * sqrt_count * sqrt_count[:, None])
    # Like the prior, the grid is over the variance within the input range.
    variance_ratio = np.exp(compute_log_variance_ratio(np.log(_LENGTHS)[:, None])[0])
    eigenvalues = (np.maximum(eigenvalues, 0.0) + RELATIVE_JITTER) * variance_ratio[:, None]
    trend = np.zeros((path_count, n)) if trend is None else trend
    # The residual y and the trend t, in the eigenbasis of each length scale.
    y = (states.mean.T - RHO_PRIOR.mean * trend) * sqrt_count @ eigenvectors
    t = trend * sqrt_count @ eigenvectors
    products = np.stack([y * y, y * t, t * t], axis=3)

    pooled_variance = states.scatter.sum(axis=0) / max(states.degrees_of_freedom, 1)
    noise = (
        pooled_variance[:, None] if states.degrees_of_freedom >= _MIN_POOLED_DEGREES_OF_FREEDOM else _NOISES
    )
    noise = np.maximum(noise, noise_floor[:, None])
    noise_cost = states.compute_scatter_cost(noise.T).T + prior.noise.compute_cost(np.log(noise))
    base_cost = (noise_cost[:, :, None] + prior.variance.compute_cost(np.log(_VARIANCES))).reshape(
        path_count, -1
    )
    grid_noise, grid_variance = noise.repeat(len(_VARIANCES), axis=1), np.tile(_VARIANCES, noise.shape[1])

    cost, rho_shift = np.empty((2, len(_LENGTHS), *base_cost.shape))
    for block in iterate_blocks(len(_LENGTHS), base_cost.size * n):
        diagonal = grid_variance[:, None] * eigenvalues[block, None, None] + grid_noise[:, :, None]
        yy, yt, tt = np.moveaxis((1 / diagonal) @ products[block], 3, 0)
        rho_precision = tt + RHO_PRIOR.sd**-2
        rho_shift[block] = yt / rho_precision
        cost[block] = 0.5 * (
            yy - yt * rho_shift[block] + np.log(rho_precision) + np.log(diagonal).sum(axis=3)
        )
    cost += base_cost + prior.length.compute_cost(np.log(_LENGTHS))[:, None, None]

    length_order, paths = cost.min(axis=2).argsort(axis=0), np.arange(path_count)
    grid_indices = cost.argmin(axis=2)[length_order, paths]
    variance, noise = grid_variance[grid_indices], grid_noise[paths, grid_indices]
    rho_shift = rho_shift[length_order, paths, grid_indices]
    kernel_variance = variance * variance_ratio[length_order]
    theta = np.log(np.stack([kernel_variance, *[_LENGTHS[length_order]] * dimension_count, noise], axis=2))

    best_length = length_order[0]
    residual = y[best_length, paths] - rho_shift[0, :, None] * t[best_length, paths]
    best_diagonal = variance[0, :, None] * eigenvalues[best_length] + noise[0, :, None]
    solution = residual * kernel_variance[0, :, None] / best_diagonal
    coefficients = np.vecdot(eigenvectors[best_length], solution[:, None]) * sqrt_count
    return GridSearchResult(kernel, theta, RHO_PRIOR.mean + rho_shift, states.x, coefficients)
