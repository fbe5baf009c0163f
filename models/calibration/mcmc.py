"""Vectorised Markov chain Monte Carlo for parameters with a standard normal prior.

Two independent populations are annealed from the prior, so that a mode that one of them misses raises R-hat.
Steps alternate between differential evolution, which follows ridges and jumps between modes, and independent
proposals from a Student's t distribution fitted to earlier draws.

emcee is not used because it is slower. With differential-evolution moves it samples a bimodal posterior
correctly, but it has no adaptive independence proposal, so it needs more steps to converge on the nearly
Gaussian posteriors that calibration usually gives. It also has no annealing.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.calibration.mcmc_diagnostics import compute_effective_sample_size, compute_r_hat

LogLikelihood = Callable[[Floats], Floats]

MAX_R_HAT = 1.02
MIN_EFFECTIVE_SAMPLE_SIZE = 1000
_PARTICLE_COUNT = 160
_CHAIN_COUNT = 64
_PROPOSAL_DEGREES_OF_FREEDOM = 5
_MAX_PRIOR_SDS = 8
_MAX_ANNEALING_STAGE_COUNT = 200
_WARM_UP_STEP_COUNT = 30
_ROUND_STEP_COUNTS = (150, 400, 1500, 4000)


@dataclass(frozen=True, eq=False)
class Chains:
    """MCMC draws, with each parameter's R-hat and effective sample size."""

    draws: Floats
    """Shape (steps, chains, parameters)."""
    r_hat: Floats
    effective_sample_size: Floats

    @property
    def converged(self) -> bool:
        return bool(
            self.r_hat.max() <= MAX_R_HAT and self.effective_sample_size.min() >= MIN_EFFECTIVE_SAMPLE_SIZE
        )

    @property
    def flat_draws(self) -> Floats:
        return self.draws.reshape(-1, self.draws.shape[2])


def sample_chains(log_likelihood: LogLikelihood, initial_draws: Floats, rng: np.random.Generator) -> Chains:
    """Run chains from the draws of `sample_annealed`, in longer rounds until one converges.

    Only the last round is returned; earlier rounds are burn-in. The caller must check `converged`.
    """
    pool, points = initial_draws, rng.permutation(initial_draws)[:_CHAIN_COUNT]
    state = points, log_likelihood(points)
    for step_count in (_WARM_UP_STEP_COUNT, *_ROUND_STEP_COUNTS):
        draws, kernel = np.empty((step_count, *points.shape)), _MetropolisKernel(log_likelihood, pool, rng)
        for step in range(step_count):
            state = kernel.advance_chains(*state, 1.0, step)
            draws[step] = state[0]
        pool = draws.reshape(-1, points.shape[1])
        if (
            step_count in _ROUND_STEP_COUNTS
            and (
                chains := Chains(draws, compute_r_hat(draws), compute_effective_sample_size(draws))
            ).converged
        ):
            break
    return chains


def sample_annealed(log_likelihood: LogLikelihood, parameter_count: int, rng: np.random.Generator) -> Floats:
    """Return approximate posterior draws, shape (draws, parameter_count), by sequential Monte Carlo."""
    return np.vstack([_anneal_population(log_likelihood, parameter_count, rng) for _ in range(2)])


def _anneal_population(
    log_likelihood: LogLikelihood, parameter_count: int, rng: np.random.Generator
) -> Floats:
    """Move particles from the prior to the posterior, by raising the likelihood's power from 0 to 1."""
    points, power = rng.standard_normal((_PARTICLE_COUNT, parameter_count)), 0.0
    log_values = log_likelihood(points)
    for _ in range(_MAX_ANNEALING_STAGE_COUNT):
        # Take the largest increase in the power that keeps the effective sample size at half the particles.
        increments = (1 - power) * np.geomspace(1, 1e-18, 90)
        weights = np.exp(increments[:, None] * (log_values - log_values.max()))
        index = int(np.argmax(weights.sum(axis=1) ** 2 >= _PARTICLE_COUNT / 2 * (weights**2).sum(axis=1)))
        power, cumulative_weight = power + increments[index], weights[index].cumsum()
        resampled_indices = np.searchsorted(
            cumulative_weight,
            (np.arange(_PARTICLE_COUNT) + rng.random()) / _PARTICLE_COUNT * cumulative_weight[-1],
        )
        points, log_values, kernel = (
            points[resampled_indices],
            log_values[resampled_indices],
            _MetropolisKernel(log_likelihood, points[resampled_indices], rng),
        )
        for step in range(2 + parameter_count):
            points, log_values = kernel.advance_chains(points, log_values, power, step)
        if index == 0:
            break
    return points


class _MetropolisKernel:
    """A Metropolis-Hastings kernel whose proposals are fixed by a pool of earlier draws."""

    def __init__(self, log_likelihood: LogLikelihood, pool: Floats, rng: np.random.Generator) -> None:
        self._log_likelihood, self._pool, self._rng = log_likelihood, pool, rng
        self._centre = pool.mean(axis=0)
        variances, eigenvectors = np.linalg.eigh(np.atleast_2d(np.cov(pool.T)))
        sd = np.sqrt(np.maximum(variances, 1e-14 * variances.max() + 1e-30))
        self._covariance_factor, self._whitening = (eigenvectors * sd).T, eigenvectors / sd

    def advance_chains(
        self, points: Floats, log_values: Floats, power: float, step_index: int
    ) -> tuple[Floats, Floats]:
        """Take one step on prior x likelihood^power. Returns the new points and their log likelihoods."""
        rng, (chain_count, parameter_count) = self._rng, points.shape
        perturbation = rng.standard_normal(points.shape) @ self._covariance_factor
        if step_index % 2:
            proposals = self._centre + perturbation / np.sqrt(
                rng.chisquare(_PROPOSAL_DEGREES_OF_FREEDOM, (chain_count, 1)) / _PROPOSAL_DEGREES_OF_FREEDOM
            )
            log_ratio = self._compute_log_proposal(points) - self._compute_log_proposal(proposals)
        else:
            first, second = self._pool[rng.integers(len(self._pool), size=(2, chain_count))]
            step_scale = rng.choice(
                [
                    1.0,
                    1.7 / np.sqrt(parameter_count),
                    0.5 / np.sqrt(parameter_count),
                    0.1 / np.sqrt(parameter_count),
                ],
                (chain_count, 1),
            )
            proposals, log_ratio = (
                points + step_scale * (first - second + 0.01 * perturbation),
                np.zeros(chain_count),
            )
        # A polynomial may overflow far into the prior's tail, where no proposal would be accepted anyway.
        proposal_log_values = self._log_likelihood(np.clip(proposals, -_MAX_PRIOR_SDS, _MAX_PRIOR_SDS))
        log_ratio += (
            power * (proposal_log_values - log_values)
            - ((proposals**2).sum(axis=1) - (points**2).sum(axis=1)) / 2
        )
        is_accepted = (log_ratio > -rng.exponential(size=chain_count)) & (
            np.abs(proposals).max(axis=1) <= _MAX_PRIOR_SDS
        )
        return np.where(is_accepted[:, None], proposals, points), np.where(
            is_accepted, proposal_log_values, log_values
        )

    def _compute_log_proposal(self, points: Floats) -> Floats:
        squared_distances = (((points - self._centre) @ self._whitening) ** 2).sum(axis=1)
        return np.asarray(
            -(_PROPOSAL_DEGREES_OF_FREEDOM + points.shape[1])
            / 2
            * np.log1p(squared_distances / _PROPOSAL_DEGREES_OF_FREEDOM)
        )
