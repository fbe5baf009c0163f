"""The FITC sparse approximation, for more states than can be factored exactly.

Snelson and Ghahramani, "Sparse Gaussian processes using pseudo-inputs", 2006. Every state contributes its own
input and mean, so no error is introduced by averaging distant inputs. Time is linear in the state count.
"""

from dataclasses import replace

import numpy as np
import scipy

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.covariance import PriorCovariance
from lambwatch.models.gp.posterior import Posterior
from lambwatch.models.gp.sufficient_statistics import StateStatistics

_BLOCK_ROWS = 512
_QR_BLOCK_SIZE = 64


def select_inducing_states(states: StateStatistics, length: Floats, max_states: int) -> StateStatistics:
    """Return at most `max_states` states, by farthest-point sampling in units of `length` (paths, d)."""
    if len(states) <= max_states:
        return states
    x = (states.x - states.x[0]) / np.maximum(length.min(axis=0), 1e-9 * np.ptp(states.x, axis=0))
    x = np.ascontiguousarray(x.T)
    indices, squared_distance = np.zeros(max_states, dtype=np.int64), np.full(len(states), np.inf)
    for step in range(1, max_states):
        previous_index = indices[step - 1]
        difference = x - x[:, previous_index, None]
        np.minimum(squared_distance, np.einsum("dn,dn->n", difference, difference), out=squared_distance)
        squared_distance[previous_index] = -1.0
        indices[step] = squared_distance.argmax()
    return states.select_states(np.sort(indices))


class SparsePosterior(Posterior):
    """Conditions on all states through the whitened function values u ~ N(0, I) at the inducing states.

    A state's mean is v . u plus independent noise, which includes the prior variance that u does not explain.
    A QR decomposition reduces all states to c = R u + N(0, I). With I + R R' = T' T and K = L L' over the
    inducing states, whitening = T'^-1 R L^-1 and z = T'^-1 c have the same roles as in `Posterior`.
    """

    # Factoring costs time in proportion to all states, so more rows are appended between factorisations.
    max_appended_rows = 256

    def __init__(
        self, covariance: PriorCovariance, low: StateStatistics, high: StateStatistics, max_states: int
    ) -> None:
        """`covariance.low` holds the low-fidelity inducing states. `max_states` bounds the others."""
        hyperparameters = covariance.hyperparameters
        high_inducing_states = select_inducing_states(
            high, np.minimum(hyperparameters.low_length, hyperparameters.delta_length), max_states
        )
        # With an infinite count, the noise of a state is only the jitter that keeps K positive definite.
        inducing_states = (
            replace(states, count=np.full(len(states), np.inf))
            for states in (covariance.low, high_inducing_states)
        )
        super().__init__(covariance, *inducing_states)
        size = self.size
        factors, log_determinant = self._reduce_states(low, high)
        for path, factor in enumerate(factors):
            r, c = factor[:size, :size], factor[:size, size]
            # Reversing both axes makes R' upper triangular, which LAPACK exploits. T is lower triangular.
            t = _update_qr(np.eye(size, order="F"), r.T[::-1, ::-1], triangular_rows=size)[::-1, ::-1]
            whitening = scipy.linalg.blas.dtrmm(1.0, r, self.whitening[path, :size, :size])
            self.whitening[path, :size, :size] = scipy.linalg.solve_triangular(
                t, whitening, trans="T", lower=True
            )
            self.z[path, :size] = scipy.linalg.solve_triangular(t, c, trans="T", lower=True)
            log_determinant[path] += 2 * np.log(np.abs(t.diagonal())).sum()
        squared_norm = np.vecdot(self.z, self.z) + np.array([factor[size, size] for factor in factors]) ** 2
        self._log_density: Floats = -0.5 * (
            squared_norm + log_determinant + (len(low) + len(high)) * np.log(2 * np.pi)
        )

    def compute_log_density(self) -> Floats:
        """Return the log density (paths,) of the state means given to the constructor, under FITC."""
        return self._log_density

    def _reduce_states(self, low: StateStatistics, high: StateStatistics) -> tuple[list[Floats], Floats]:
        """Return each path's triangular factor [[R, c], [0, residual]], and the sum of its log noises."""
        covariance, hyperparameters = self.covariance, self.covariance.hyperparameters
        factors: list[Floats] = [
            np.zeros((self.size + 1,) * 2, order="F") for _ in range(hyperparameters.paths)
        ]
        log_determinant = np.zeros(hyperparameters.paths)
        for states, prior_mean, noise, is_high in (
            (low, hyperparameters.low_mean, covariance.compute_low_noise(low), False),
            (high, hyperparameters.high_mean, covariance.compute_high_noise(high), True),
        ):
            for start in range(0, len(states), _BLOCK_ROWS):
                rows = slice(start, start + _BLOCK_ROWS)
                points, _, v = self.project_inputs(states.x[rows], is_high=is_high)
                variance = noise[:, rows] + np.maximum(self.compute_moments(points, v)[1], 0.0)
                log_determinant += np.log(variance).sum(axis=1)
                equations = (
                    np.dstack([v.mT, (states.mean[rows] - prior_mean).T]) / np.sqrt(variance)[:, :, None]
                )
                factors = [_update_qr(*pair) for pair in zip(factors, equations, strict=True)]
        return factors, log_determinant


def _update_qr(factor: Floats, rows: Floats, triangular_rows: int = 0) -> Floats:
    """Return the R factor of the upper triangular `factor` stacked on `rows`. `factor` may be overwritten."""
    block_size = min(_QR_BLOCK_SIZE, len(factor))
    updated: Floats = scipy.linalg.lapack.dtpqrt(triangular_rows, block_size, factor, rows, overwrite_a=1)[0]
    return updated
