"""Incremental updates of the prediction on one fixed query grid, as high-fidelity rows are added."""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.covariance import LatentPoints
from lambwatch.models.gp.posterior import Posterior

type Observation = tuple[tuple[float, ...], list[float]]
"""One row: its input (d values), which is hashable, and its outputs (one per path)."""


class GridPredictionCache:
    """The prediction at `grid` (m, d). Each row appended to `posterior` adds a term to v . z and to v . v."""

    def __init__(self, posterior: Posterior, grid: Floats) -> None:
        self._posterior, self._applied_count = posterior, posterior.size
        self._grid, q, v = posterior.project_inputs(grid.copy())
        self._mean, self._variance = posterior.compute_moments(self._grid, v)
        self._q = np.empty((len(q), posterior.capacity, len(grid)))
        self._q[:, : self._applied_count] = q

    def predict(self) -> tuple[Floats, Floats]:
        """Return views of the current mean and variance, both (paths, m)."""
        posterior = self._posterior
        for i in range(self._applied_count, posterior.size):
            self._q[:, i : i + 1] = posterior.covariance.compute_matrix(
                posterior.get_points(i, i + 1), self._grid
            )
            v = (posterior.whitening[:, i : i + 1, : i + 1] @ self._q[:, : i + 1])[:, 0]
            self._mean += v * posterior.z[:, i, None]
            self._variance -= v * v
        self._applied_count = posterior.size
        return self._mean, self._variance


class ReplicateKalmanFilter:
    """Updates the prediction at `grid` (m, d) for new rows at `states` (n, d), with no kernel evaluation.

    Let c be the covariance of state j with the states and the grid, and gain = c / (c_j + noise). A row y at
    state j subtracts (mean_j - y) gain from the mean, and c_i gain from the covariance of each state i.
    """

    def __init__(self, posterior: Posterior, states: Floats, grid: Floats) -> None:
        n = len(states)
        self._state_indices = {tuple(state): j for j, state in enumerate(states.tolist())}
        self._noise = posterior.covariance.compute_high_noise()
        points, _, v = posterior.project_inputs(np.vstack([states, grid]))
        mean, self._variance = posterior.compute_moments(points, v)
        state_points = LatentPoints(points.x[:n], points.loadings[:n])
        covariance = posterior.covariance.compute_matrix(state_points, points) - v.mT[:, :n] @ v
        # The mean is stored as the last row, so that one outer product updates it with the covariances.
        self._moments = np.concatenate([covariance.transpose(1, 0, 2), mean[None]])
        self._prediction = self._moments[-1, :, n:], self._variance[:, n:]

    def apply_rows(self, rows: list[Observation]) -> tuple[Floats, Floats] | None:
        """Condition on `rows`, and return views of the mean and variance, both (paths, m).

        Returns None if a row is not at one of the states. The filter must then be discarded.
        """
        moments = self._moments
        for x, y in rows:
            j = self._state_indices.get(x)
            if j is None:
                return None
            c, column = moments[j], moments[:, :, j, None].copy()
            column[-1, :, 0] -= y
            gain = c / (column[j] + self._noise)
            self._variance -= c * gain
            moments -= column * gain
        return self._prediction
