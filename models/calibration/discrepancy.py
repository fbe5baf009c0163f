"""The discrepancy between a surrogate and high-fidelity runs, for one output.

The discrepancy is a Gaussian process whose kernel is a weighted sum of components: an offset, a multiple of
the surrogate's value, linear terms and smooth terms. A few runs cannot determine the weights, so many random
mixtures are averaged in proportion to their marginal likelihoods.

A row of features holds the standardised parameters, the standardised inputs and the surrogate's value.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from lambwatch.models.array_types import Floats
from lambwatch.models.quadrature import resample_systematically

COMPONENT_COUNT = 8
_PROPORTIONAL_COMPONENT = 1
_MAX_MIXTURE_COUNT = 1024


def compute_kernels(a: Floats, b: Floats, parameter_count: int) -> Floats:
    """Return each component's kernel between two sets of features, shape (components, len(a), len(b))."""
    parameter_factors, input_factors = _compute_kernel_factors(
        a[:, :parameter_count], a[:, parameter_count:-1], b
    )
    components = parameter_factors * input_factors
    components[_PROPORTIONAL_COMPONENT] *= a[:, -1:]
    return components


def _compute_kernel_factors(p: Floats, x: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Factor each component into a function of the parameters `p` and a function of the inputs `x`.

    The shapes are (components, len(p), len(b)) and (components, len(x), len(b)). The caller must multiply the
    proportional component by the surrogate's value at (p, x).
    """
    pairs = (p, b[:, : p.shape[1]]), (x, b[:, p.shape[1] : -1])
    squared_distance_p, squared_distance_x = (
        cdist(u, v, "sqeuclidean") / max(u.shape[1], 1) for u, v in pairs
    )
    slope_p, slope_x = (u @ v.T / max(u.shape[1], 1) for u, v in pairs)
    broad_kernel, smooth_kernel, sharp_kernel = (
        np.exp(-squared_distance_p / 18),
        np.exp(-squared_distance_x / 4.5),
        np.exp(-squared_distance_x / 0.8),
    )
    one_p, one_x = np.ones_like(broad_kernel), np.ones_like(smooth_kernel)
    components = [
        (one_p, one_x),
        (one_p * b[:, -1], one_x),
        (slope_p, one_x),
        (one_p, slope_x),
        (one_p, smooth_kernel),
        (one_p, sharp_kernel),
        (broad_kernel, smooth_kernel),
        (np.exp(-squared_distance_p / 3), sharp_kernel),
    ]
    parameter_factors, input_factors = map(np.array, zip(*components, strict=True))
    return parameter_factors, input_factors


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """A weighted set of Gaussian processes over the high-fidelity runs."""

    features: Floats
    """The features of the high-fidelity runs, shape (runs, features)."""
    parameter_count: int
    variances: Floats
    """Shape (mixtures, components)."""
    precisions: Floats
    """The inverse covariances of the runs, shape (mixtures, runs, runs)."""
    log_priors: Floats
    """ln(prior weight / sqrt(determinant of the covariance)) of each mixture."""
    weights: Floats

    @classmethod
    def from_runs(
        cls,
        features: Floats,
        parameter_count: int,
        scale: float,
        surrogate_variance: float,
        rng: np.random.Generator,
    ) -> Self:
        """Draw mixtures from the prior. `scale` is about the largest plausible discrepancy."""
        mixture_count = int(np.clip(4e6 / len(features) ** 2, 48, _MAX_MIXTURE_COUNT))
        # Most discrepancies have only a few components, so each component's variance is often negligible.
        sd = scale * 10 ** (
            rng.uniform(-1.0, 0.5, (mixture_count, 1))
            - 4 * rng.random((mixture_count, COMPONENT_COUNT + 1)) ** 0.8
        )
        # The last column is the high-fidelity model's numerical noise, such as mesh error.
        noise = (sd[:, -1] / 10) ** 2 + surrogate_variance + (1e-5 * scale) ** 2
        covariance = np.tensordot(sd[:, :-1] ** 2, compute_kernels(features, features, parameter_count), 1)
        covariance += noise[:, None, None] * np.eye(len(features))
        precisions = np.asarray(np.linalg.inv(covariance), float)
        log_determinant = np.linalg.slogdet(covariance)[1]
        return cls(
            features,
            parameter_count,
            sd[:, :-1] ** 2,
            precisions,
            -log_determinant / 2,
            np.full(mixture_count, 1 / mixture_count),
        )

    def compute_log_likelihood(self, residuals: Floats) -> Floats:
        """Return the log likelihood of high-fidelity minus surrogate outputs, given as (draws, runs)."""
        log_scores = self._compute_log_scores(residuals)
        # The sampler calls this at every step, and scipy's logsumexp is several times slower.
        peak = log_scores.max(axis=0)
        return np.asarray(peak + np.log(np.exp(log_scores - peak).sum(axis=0)))

    def condition_on(self, residuals: Floats, resample_count: int = 64) -> Self:
        """Return a copy whose mixtures are resampled by their posterior weight, given (draws, runs)
        residuals.
        """
        log_scores = self._compute_log_scores(residuals)
        likelihoods = np.exp(log_scores - log_scores.max(axis=0))
        weights = (likelihoods / likelihoods.sum(axis=0)).mean(axis=1)
        indices, counts = np.unique(resample_systematically(weights, resample_count), return_counts=True)
        return replace(
            self,
            variances=self.variances[indices],
            precisions=self.precisions[indices],
            log_priors=self.log_priors[indices] + np.log(counts / weights[indices]),
            weights=counts / resample_count,
        )

    def compute_mean(self, features: Floats, residuals: Floats) -> Floats:
        """Return the posterior mean, shape (draws, conditions), given residuals of shape (draws or 1, runs).

        `features` has shape (draws, conditions, features), and pairs every draw with every condition.
        """
        parameter_count = self.parameter_count
        parameter_factors, input_factors = _compute_kernel_factors(
            features[:, 0, :parameter_count], features[0, :, parameter_count:-1], self.features
        )
        components = (parameter_factors * (residuals @ self._gains)) @ input_factors.mT
        components[_PROPORTIONAL_COMPONENT] *= features[:, :, -1]
        return np.asarray(components.sum(axis=0))

    def compute_covariance(self, features: Floats, residuals: Floats) -> Floats:
        """Return the posterior covariance at `features`, shape (conditions, conditions).

        It is the mean covariance within mixtures plus the covariance of their means.
        """
        cross_covariance = np.tensordot(
            self.variances, compute_kernels(features, self.features, self.parameter_count), 1
        )
        gains = cross_covariance @ self.precisions
        means = gains @ residuals
        means -= self.weights @ means
        prior = np.tensordot(
            self.weights @ self.variances, compute_kernels(features, features, self.parameter_count), 1
        )
        explained_covariance = np.tensordot(
            gains * self.weights[:, None, None], cross_covariance, ((0, 2), (0, 2))
        )
        return np.asarray(prior - explained_covariance + means.T * self.weights @ means)

    @cached_property
    def _gains(self) -> Floats:
        return np.tensordot(self.variances.T * self.weights, self.precisions, 1)

    def _compute_log_scores(self, residuals: Floats) -> Floats:
        return np.asarray(
            self.log_priors[:, None] - (residuals @ self.precisions * residuals).sum(axis=2) / 2
        )
