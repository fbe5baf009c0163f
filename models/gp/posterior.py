"""The exact posterior at fixed hyperparameters, which can append rows without a new factorisation."""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.covariance import LatentPoints, PriorCovariance
from lambwatch.models.gp.linalg import (
    compute_whitened_log_density,
    get_block_size,
    iterate_blocks,
    whiten_in_place,
)
from lambwatch.models.gp.posterior_jit import compute_moments, extend_whitening
from lambwatch.models.gp.sufficient_statistics import StateStatistics


class Posterior:
    """The posterior given the state means y, whose covariance is K = L L'.

    At query points whose covariance with the observed points is q, and with v = L^-1 q (eq. 12):

        mean = prior mean + v . z
        variance = prior variance - v . v

    Attributes:
        size: The number of observed points: low-fidelity states, high-fidelity states, then appended rows.
        capacity: The number of points that the arrays have room for.
        whitening: L^-1, (paths, capacity, capacity).
        z: L^-1 (y - prior mean), (paths, capacity).
    """

    max_appended_rows = 64

    def __init__(self, covariance: PriorCovariance, low: StateStatistics, high: StateStatistics) -> None:
        hyperparameters = covariance.hyperparameters
        path_count = hyperparameters.paths
        self.covariance = covariance
        self.size = n = len(low) + len(high)
        self.capacity = capacity = n + self.max_appended_rows
        self._low_count = len(low)
        self._row_noise = covariance.compute_high_noise().flatten()
        self._prior_mean = np.array(hyperparameters.high_mean, float)
        self._points = LatentPoints(
            np.zeros((capacity, hyperparameters.dimensions)), np.zeros((capacity, path_count, 4))
        )
        self._observed_points = self.get_points(0, n)
        self.whitening = np.zeros((path_count, capacity, capacity))
        self.z = np.zeros((path_count, capacity))

        matrix = self.whitening[:, :n, :n]
        for states, start, is_high in ((low, 0, False), (high, len(low), True)):
            for block in iterate_blocks(len(states), 2 * path_count * n):
                rows = slice(start + block.start, start + block.stop)
                points, _ = covariance.create_points(
                    states.x[block], self.get_points(0, start), is_high=is_high
                )
                self._points.x[rows], self._points.loadings[rows] = points
                # Only the lower triangle is factored, so later columns are not needed.
                matrix[:, rows, : rows.stop] = covariance.compute_matrix(
                    points, self.get_points(0, rows.stop)
                )
        diagonal = np.arange(n)
        noise = np.hstack([covariance.compute_low_noise(low), covariance.compute_high_noise(high)])
        matrix[:, diagonal, diagonal] += noise
        if n:
            whiten_in_place(matrix)
        residual = np.vstack([low.mean - hyperparameters.low_mean, high.mean - hyperparameters.high_mean]).T
        self.z[:, :n] = (matrix @ residual[:, :, None])[:, :, 0]

    def get_points(self, start: int, stop: int) -> LatentPoints:
        """Return a view of the observed points from index `start` up to `stop`."""
        return LatentPoints(self._points.x[start:stop], self._points.loadings[start:stop])

    def get_high_inputs(self) -> Floats:
        """Return the inputs (n, d) of the high-fidelity points. Appended rows may repeat an input."""
        return self._points.x[self._low_count : self.size]

    def compute_log_density(self) -> Floats:
        """Return log N(y; prior mean, K) of the observed points, (paths,)."""
        n = self.size
        return compute_whitened_log_density(self.whitening[:, :n, :n], self.z[:, :n])

    def project_inputs(self, x: Floats, *, is_high: bool = True) -> tuple[LatentPoints, Floats, Floats]:
        """Return the points at x (m, d), then q and v, both (paths, size, m)."""
        n = self.size
        points, q = self.covariance.create_points(x, self._observed_points, is_high=is_high)
        return points, q, self.whitening[:, :n, :n] @ q

    def compute_moments(self, points: LatentPoints, v: Floats) -> tuple[Floats, Floats]:
        """Return the mean and variance, both (paths, m), from the results of `project_inputs`.

        The mean is valid only for high-fidelity points.
        """
        return compute_moments(v, self.z, points.loadings, self._prior_mean)

    def predict(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the high-fidelity mean and variance at x (m, d), both (paths, m)."""
        block_size = get_block_size(min(2 * len(self.z) * self.size, 1024))
        if len(x) <= block_size:
            points, _, v = self.project_inputs(x)
            return self.compute_moments(points, v)
        mean, variance = np.empty((2, len(self.z), len(x)))
        for start in range(0, len(x), block_size):
            block = slice(start, start + block_size)
            mean[:, block], variance[:, block] = self.predict(x[block])
        return mean, variance

    def append_row(self, x: Floats, y: Floats) -> None:
        """Condition on one high-fidelity row, x (1, d) and y (paths,), in O(size^2) time.

        L gains the row (v, s), where s^2 is the predictive variance of y, so L^-1 gains (-v L^-1, 1) / s.
        """
        point, q = self.covariance.create_points(x, self._observed_points)
        # This raises before the kernel could write beyond the capacity.
        self._points.x[self.size], self._points.loadings[self.size] = point
        extend_whitening(self.whitening, self.z, q, point.loadings, y, self._row_noise, self._prior_mean)
        self.size += 1
        self._observed_points = self.get_points(0, self.size)
