"""The prior covariance between sets of points of either fidelity level."""

from typing import NamedTuple

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.hyperparameters import Hyperparameters
from lambwatch.models.gp.kernels import KERNELS, compute_scaled_distance
from lambwatch.models.gp.linalg import whiten_in_place
from lambwatch.models.gp.posterior_jit import compute_covariance
from lambwatch.models.gp.sufficient_statistics import StateStatistics
from lambwatch.models.jit import ensure_contiguous

# The minimum noise variance as a fraction of the prior variance. It keeps the Cholesky factorisation stable.
RELATIVE_JITTER = 1e-12


class LatentPoints(NamedTuple):
    """Inputs with their loadings on the independent, unit-variance terms f, delta, b and c of the model.

    Attributes:
        x: The inputs, (n, d).
        loadings: The loadings on f, delta, b and c, (n, paths, 4).
    """

    x: Floats
    loadings: Floats

    def compute_variance(self) -> Floats:
        """Return the prior variance, (paths, n)."""
        variance: Floats = np.vecdot(self.loadings, self.loadings).T
        return variance


class PriorCovariance:
    """The covariance function of the model, before high-fidelity data (eqs. 4-5).

    cov(a, b) = sum over the four terms of loading_a loading_b k(a, b), where k = 1 for b and c

    The low-fidelity states `low` define m(x), the posterior mean of f that multiplies the error in rho.
    """

    def __init__(self, hyperparameters: Hyperparameters, low: StateStatistics) -> None:
        self.hyperparameters, self.low = hyperparameters, low
        self._is_matern = hyperparameters.kernel == "matern52"
        lengths = np.stack([hyperparameters.low_length, hyperparameters.delta_length], axis=1)
        self._inverse_lengths = ensure_contiguous(1 / lengths)
        low_sd = np.sqrt(hyperparameters.low_variance)
        self._low_loadings, self._high_loadings = np.zeros((2, 1, hyperparameters.paths, 4))
        self._low_loadings[0, :, 0] = low_sd
        self._high_loadings[0, :, :3].T[:] = (
            hyperparameters.rho * low_sd,
            np.sqrt(hyperparameters.delta_variance),
            np.sqrt(hyperparameters.offset_variance),
        )
        self._low_noise = self.compute_low_noise(low)
        self._high_variance = (self._high_loadings[0] ** 2).sum(axis=1)
        self._no_trend = self._trend_coefficients = np.zeros((hyperparameters.paths, 0))
        if len(low) and hyperparameters.rho_variance.any():
            rho_sd = np.sqrt(hyperparameters.rho_variance)
            self._trend_coefficients = rho_sd[:, None] * self._solve_low_coefficients()

    def compute_low_noise(self, low: StateStatistics) -> Floats:
        """Return the noise variances (paths, n) of the means of low-fidelity states."""
        return _compute_mean_noise(self.hyperparameters.low_noise, low, self.hyperparameters.low_variance)

    def compute_high_noise(self, high: StateStatistics | None = None) -> Floats:
        """Return the noise variances (paths, n) of high-fidelity state means, or (paths, 1) of one row."""
        return _compute_mean_noise(self.hyperparameters.high_noise, high, self._high_variance)

    def compute_variance_resolution(self) -> Floats:
        """Return the smallest posterior variance (paths, 1) that exceeds the rounding error.

        A posterior variance is the difference of two terms of the size of the prior variance. The relative
        error of the second is the machine precision times the condition number of the Cholesky factor.
        """
        high_variance, low_variance = self._high_variance, self.hyperparameters.low_variance
        error: Floats = high_variance * np.sqrt(high_variance / self.compute_high_noise()[:, 0])
        if self._low_noise.size:
            condition_number = np.sqrt(low_variance / self._low_noise.min(axis=1))
            error += self.hyperparameters.rho**2 * low_variance * condition_number
        return 1e-16 * error[:, None]

    def compute_matrix(self, a: LatentPoints, b: LatentPoints) -> Floats:
        """Return the covariance between `a` (m points) and `b` (n points), (paths, m, n)."""
        return compute_covariance(self._is_matern, self._inverse_lengths, *a, *b, self._no_trend)[0]

    def create_points(
        self, x: Floats, observed: LatentPoints, *, is_high: bool = True
    ) -> tuple[LatentPoints, Floats]:
        """Return the points of one level at x (m, d), and their covariance (paths, n, m) with `observed`.

        For high-fidelity points, `observed` must start with the low-fidelity states, so that the same kernel
        evaluation also gives m(x).
        """
        loadings, trend = (
            (self._high_loadings, self._trend_coefficients)
            if is_high
            else (self._low_loadings, self._no_trend)
        )
        x = ensure_contiguous(x)
        covariance, loadings = compute_covariance(
            self._is_matern, self._inverse_lengths, *observed, x, loadings, trend
        )
        return LatentPoints(x, loadings), covariance

    def _solve_low_coefficients(self) -> Floats:
        """Return beta (paths, n) in m(x) = sum_i k(x, x_i) beta_i."""
        hyperparameters, low = self.hyperparameters, self.low
        beta = np.empty((hyperparameters.paths, len(low)))
        for path, variance in enumerate(hyperparameters.low_variance):
            distance = compute_scaled_distance(low.x, low.x, hyperparameters.low_length[path])
            matrix = variance * KERNELS[hyperparameters.kernel].compute_correlation(distance)
            matrix.flat[:: len(low) + 1] += self._low_noise[path]
            whitening = whiten_in_place(matrix[None])[0]
            beta[path] = variance * (
                whitening @ (low.mean[:, path] - hyperparameters.low_mean[path]) @ whitening
            )
        return beta


def _compute_mean_noise(row_noise: Floats, states: StateStatistics | None, prior_variance: Floats) -> Floats:
    row_count = 1.0 if states is None else states.count
    return np.maximum(row_noise[:, None] / row_count, RELATIVE_JITTER * prior_variance[:, None])
