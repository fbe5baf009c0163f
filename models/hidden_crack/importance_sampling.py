"""Deterministic adaptive importance sampling of the posterior of crack parameters.

ESS is the effective sample size, 1 / sum(p^2) for normalised weights p.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
from scipy.special import ndtri

from lambwatch.models.array_types import Floats

_CLIPPED_WEIGHTS_PER_DIMENSION = 4
MAX_ITERATIONS = 12
_PROPOSAL_SCALE = 1.1
"""The scale of a proposal relative to the samples it is fitted to. Every fourth draw has twice this scale, to
cover the tails.
"""


class Prior(Protocol):
    """A prior density, as the product of a base density that can be sampled and a correction."""

    def compute_log_base_density(self, parameters: Floats) -> Floats:
        """Return the log base density, shape (samples,); -inf outside its support."""

    def compute_log_correction(self, parameters: Floats) -> Floats:
        """Return the log of the prior density over the base density, shape (samples,)."""


@dataclass(frozen=True, eq=False)
class WeightedSamples:
    """Importance samples. `parameters` has shape (samples, dimensions), and the others (samples,)."""

    parameters: Floats
    log_ratio: Floats
    """The log likelihood ratio of each sample against no crack."""
    log_prior: Floats
    """The log prior probability that each sample represents."""

    @property
    def probabilities(self) -> Floats:
        """The posterior probability of each sample."""
        return _normalize_log_weights(self.log_prior + self.log_ratio)

    @property
    def log_evidence(self) -> float:
        """The log Bayes factor of a crack against no crack."""
        return float(np.logaddexp.reduce(self.log_prior + self.log_ratio))

    @property
    def best_parameters(self) -> Floats:
        """The sample with the highest likelihood, shape (dimensions,)."""
        return np.asarray(self.parameters[self.log_ratio.argmax()])


@cache
def generate_lattice(count: int, dimension_count: int, start: int = 0) -> Floats:
    """Return low-discrepancy points in the unit cube, shape (count, dimension_count), from index `start`.

    In d dimensions, point n is (0.5 + n / g^(1, ..., d)) mod 1, where g > 1 and g^(d + 1) = g + 1.
    """
    root = np.roots([1, *[0] * (dimension_count - 1), -1, -1]).real.max()
    steps = root ** -np.arange(1.0, dimension_count + 1)
    return np.asarray((0.5 + np.outer(start + 1 + np.arange(count), steps)) % 1, dtype=np.float64)


def sample_posterior(
    prior: Prior,
    parameters: Floats,
    log_ratios: Floats,
    compute_log_ratio: Callable[[Floats], Floats],
    batch_size: int,
    target_ess: int,
    *,
    seed_parameters: Floats | None = None,
    max_iterations: int = MAX_ITERATIONS,
) -> WeightedSamples:
    """Add batches to `parameters`, which are samples of the base density, until the ESS is `target_ess`.

    `log_ratios` are their log likelihood ratios. Each proposal is fitted to the samples so far, with the
    largest weights clipped so that it cannot collapse onto a few (Koblents and Miguez, 2015). The first is
    fitted to `seed_parameters` if they are given. Every sample is weighted against the mixture of all
    proposals (adaptive multiple importance sampling; Cornuet et al., 2012).
    """
    clipped_count = _CLIPPED_WEIGHTS_PER_DIMENSION * parameters.shape[1]
    log_initial_count, log_base_density = np.log(len(parameters)), prior.compute_log_base_density(parameters)
    log_prior = log_base_density + prior.compute_log_correction(parameters)
    log_mixture_density = log_initial_count + log_base_density
    proposals: list[_Proposal] = []
    for iteration in range(max_iterations):
        log_weights = log_prior - log_mixture_density + log_ratios
        probabilities = _normalize_log_weights(log_weights)
        if (ess := 1 / (probabilities @ probabilities)) >= target_ess:
            break
        if seed_parameters is not None and iteration == 0:
            proposals.append(
                _Proposal(seed_parameters, _normalize_log_weights(np.zeros(len(seed_parameters))), batch_size)
            )
        else:
            max_log_weight = np.partition(log_weights, -clipped_count)[-clipped_count]
            clipped_probabilities = _normalize_log_weights(np.minimum(log_weights, max_log_weight))
            # Small batches locate the mode sooner.
            count = batch_size // 2 if ess < clipped_count / 2 else batch_size
            proposals.append(_Proposal(parameters, clipped_probabilities, count))
        batch = proposals[-1].draw_samples(iteration * batch_size)
        log_base_density = prior.compute_log_base_density(batch)
        batch = batch[np.isfinite(log_base_density)]
        log_base_density = log_base_density[np.isfinite(log_base_density)]
        batch_density = np.exp(log_initial_count + log_base_density) + sum(
            proposal.compute_density(batch) for proposal in proposals
        )
        log_mixture_density = np.log(
            np.append(np.exp(log_mixture_density) + proposals[-1].compute_density(parameters), batch_density)
        )
        parameters = np.vstack([parameters, batch])
        log_ratios = np.append(log_ratios, compute_log_ratio(batch))
        log_prior = np.append(log_prior, log_base_density + prior.compute_log_correction(batch))
    return WeightedSamples(parameters, log_ratios, log_prior - log_mixture_density)


class _Proposal:
    """A mixture of two Gaussians, fitted to weighted samples, from which `count` samples are drawn."""

    def __init__(self, parameters: Floats, probabilities: Floats, count: int) -> None:
        self._mean, self._count = probabilities @ parameters, count
        dimension_count = len(self._mean)
        deviations = parameters - self._mean
        covariance = (deviations.T * probabilities) @ deviations
        self._cholesky_factor = np.linalg.cholesky(covariance + 1e-9 * np.eye(dimension_count))
        self._whitening = np.linalg.inv(self._cholesky_factor).T
        self._peak_density = count / np.prod(
            np.sqrt(2 * np.pi) * _PROPOSAL_SCALE * self._cholesky_factor.diagonal()
        )

    def draw_samples(self, start: int) -> Floats:
        normal = (
            ndtri(generate_lattice(self._count, len(self._mean), start))
            * _PROPOSAL_SCALE
            * np.resize([1, 1, 1, 2], self._count)[:, None]
        )
        return np.asarray(self._mean + normal @ self._cholesky_factor.T)

    def compute_density(self, parameters: Floats) -> Floats:
        """Return the expected number of draws per unit volume at `parameters`."""
        normal = (parameters - self._mean) @ self._whitening
        wide_component = np.exp(
            np.maximum(np.einsum("ij,ij->i", normal, normal) / (-2 * (2 * _PROPOSAL_SCALE) ** 2), -100)
        )
        return np.asarray(
            self._peak_density
            * (
                0.75 * np.square(wide_component * wide_component)
                + 0.25 / 2 ** len(self._mean) * wide_component
            )
        )


def _normalize_log_weights(log_weights: Floats) -> Floats:
    probabilities = np.exp(np.maximum(log_weights - log_weights.max(), -100))
    return np.asarray(probabilities / probabilities.sum())
