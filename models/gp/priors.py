"""Weak priors and bounds on the hyperparameters, for inputs with a range of 1 and outputs with a scale of 1.

The parameter vector theta of one path has k = 2 d + 5 elements: the log variance, d log length scales and log
noise variance of f, then the same for delta, then rho.
"""

from dataclasses import dataclass, replace
from math import log
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats


@dataclass(frozen=True)
class PriorDistribution:
    """A normal prior on one parameter, with the bounds of its optimisation."""

    mean: float
    sd: float
    lower: float
    upper: float

    def compute_cost(self, value: Floats) -> Floats:
        """Return the negative log density up to a constant, elementwise."""
        return 0.5 * ((value - self.mean) / self.sd) ** 2

    def interpolate_to(self, other: PriorDistribution, weight: float) -> Self:
        """Interpolate `mean` and `sd` linearly, from this prior at `weight` 0 to `other` at 1."""
        mean = self.mean + weight * (other.mean - self.mean)
        return replace(self, mean=mean, sd=self.sd + weight * (other.sd - self.sd))


@dataclass(frozen=True)
class LevelPrior:
    """The priors on the logs of one level's variance, length scales and noise variance.

    `variance` applies to the variance within the input range; see `compute_log_variance_ratio`. A straight
    line has a long length scale and a very large kernel variance, and must not be penalised for that.
    """

    variance: PriorDistribution
    length: PriorDistribution
    noise: PriorDistribution

    def list_distributions(self, dimension_count: int) -> list[PriorDistribution]:
        """Return the priors in the order of the parameter vector."""
        return [self.variance, *[self.length] * dimension_count, self.noise]

    def interpolate_to(self, other: LevelPrior, weight: float) -> Self:
        """Interpolate `variance` and `length`, from this prior at `weight` 0 to `other` at 1."""
        return replace(
            self,
            variance=self.variance.interpolate_to(other.variance, weight),
            length=self.length.interpolate_to(other.length, weight),
        )


def compute_log_variance_ratio(log_lengths: Floats) -> tuple[Floats, Floats]:
    """Return the log of the kernel variance over the variance within the input range, and its gradient.

    For `log_lengths` (..., d), the value (...) is log(1 + 1 / mean(length^-2)) and the gradient is (..., d).
    """
    terms = np.exp(-2 * log_lengths) / log_lengths.shape[-1]
    total = terms.sum(axis=-1, keepdims=True)
    return np.log1p(1 / total[..., 0]), 2 * terms / (total * (1 + total))


class ParameterPrior:
    """The joint prior of a parameter vector.

    `mean`, `precision`, `lower` and `upper` have shape (k,). The first axis of the index arrays is the level.
    """

    def __init__(self, f_prior: LevelPrior, delta_prior: LevelPrior, dimension_count: int) -> None:
        self.delta_prior = delta_prior
        distributions = [
            *f_prior.list_distributions(dimension_count),
            *delta_prior.list_distributions(dimension_count),
            RHO_PRIOR,
        ]
        table = np.array([(prior.mean, prior.sd**-2, prior.lower, prior.upper) for prior in distributions])
        self.mean, self.precision, self.lower, self.upper = table.T
        self.variance_indices = np.array([0, dimension_count + 2])
        self.length_indices = self.variance_indices[:, None] + np.arange(1, dimension_count + 1)
        self.noise_indices = self.variance_indices + dimension_count + 1

    def compute_mode(self) -> Floats:
        """Return the most probable parameter vector, (k,)."""
        theta: Floats = self.mean.copy()
        theta[self.variance_indices] += compute_log_variance_ratio(theta[self.length_indices])[0]
        return theta

    def __call__(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the negative log density (batch,), up to a constant, and its gradient (batch, k)."""
        log_ratio, log_ratio_gradient = compute_log_variance_ratio(theta[:, self.length_indices])
        deviation = theta - self.mean
        deviation[:, self.variance_indices] -= log_ratio
        gradient = deviation * self.precision
        cost = 0.5 * np.vecdot(deviation, gradient)
        gradient[:, self.length_indices] -= gradient[:, self.variance_indices, None] * log_ratio_gradient
        return cost, gradient


def _create_variance_prior(median: float, log_sd: float) -> PriorDistribution:
    return PriorDistribution(log(median), log_sd, log(1e-12), log(1e6))


def _create_length_prior(median: float, log_sd: float) -> PriorDistribution:
    return PriorDistribution(log(median), log_sd, log(1e-3), log(1e3))


# Simulations are often free of noise; measurements never are.
_SIMULATION_NOISE, _MEASUREMENT_NOISE = _create_variance_prior(1e-5, 4.0), _create_variance_prior(2e-3, 4.0)
LOW_PRIOR = LevelPrior(_create_variance_prior(2.0, 2.5), _create_length_prior(0.5, 1.3), _SIMULATION_NOISE)
DELTA_PRIOR = LevelPrior(_create_variance_prior(0.1, 2.0), _create_length_prior(1.2, 1.5), _MEASUREMENT_NOISE)
SINGLE_LEVEL_PRIOR = LevelPrior(LOW_PRIOR.variance, LOW_PRIOR.length, _MEASUREMENT_NOISE)
# With too few states to estimate them (see `few_states`), the variance is large and the length scale short.
FEW_STATE_DELTA_PRIOR = LevelPrior(
    _create_variance_prior(3.5, 0.5), _create_length_prior(0.3, 0.25), _MEASUREMENT_NOISE
)
FEW_STATE_SINGLE_LEVEL_PRIOR = LevelPrior(
    _create_variance_prior(8.0, 0.5), _create_length_prior(0.25, 0.25), _MEASUREMENT_NOISE
)
RHO_PRIOR = PriorDistribution(1.0, 1.0, -1e3, 1e3)
OFFSET_VARIANCE = 1.0
