"""Maximum a posteriori (MAP) estimation of the hyperparameters of both levels, by local optimisation."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.gp.batched_bfgs import minimize_batch
from lambwatch.models.gp.kernels import KERNELS, KernelName
from lambwatch.models.gp.likelihood import NegativeLogLikelihood
from lambwatch.models.gp.linalg import iterate_blocks
from lambwatch.models.gp.priors import OFFSET_VARIANCE, RHO_PRIOR, ParameterPrior
from lambwatch.models.gp.settings import Settings
from lambwatch.models.gp.sufficient_statistics import StateStatistics
from lambwatch.models.scheduling import IterationCallback


@dataclass(frozen=True)
class MapProblem:
    """The data and priors of one fit, in normalised units.

    `trend` (paths, len(high)) estimates f at the high-fidelity states. `noise_floors` (paths, 2) holds the
    minimum noise variances of the two levels.
    """

    settings: Settings
    prior: ParameterPrior
    low: StateStatistics
    high: StateStatistics
    trend: Floats
    noise_floors: Floats
    on_iteration: IterationCallback | None = None

    @property
    def offset_variance(self) -> float:
        """The prior variance of the offset between the levels."""
        return 0.0 if self.settings.zero_mean else OFFSET_VARIANCE

    @property
    def rho_variance(self) -> float:
        """The prior variance with which rho is integrated out."""
        return RHO_PRIOR.sd**2 if self.settings.priors else 0.0

    def sample_states(self, max_states: int) -> Self:
        """Return the same problem on at most `max_states` states of each level."""
        low = self.low.select_states(self.low.sample_indices(max_states))
        indices = self.high.sample_indices(max_states)
        return replace(self, low=low, high=self.high.select_states(indices), trend=self.trend[:, indices])

    def minimize_cost(self, kernel: KernelName, starts: Floats, tolerance: float) -> tuple[Floats, Floats]:
        """Return the best minimum (paths, k) from `starts` (starts, paths, k), and its cost (paths,)."""
        start_count, path_count, k = starts.shape
        likelihood = NegativeLogLikelihood(
            KERNELS[kernel], self.low, self.high, self.trend, self.offset_variance, self.rho_variance
        )
        theta, cost = starts.reshape(-1, k).copy(), np.empty(start_count * path_count)
        path_indices = np.tile(np.arange(path_count), start_count)
        for block in iterate_blocks(len(theta), likelihood.state_count**2):
            theta[block], cost[block] = self._minimize_block(
                likelihood, theta[block], path_indices[block], tolerance
            )
        best_rows = cost.reshape(start_count, path_count).argmin(axis=0) * path_count + np.arange(path_count)
        return theta[best_rows], cost[best_rows]

    def _minimize_block(
        self, likelihood: NegativeLogLikelihood, start: Floats, path_indices: Ints, tolerance: float
    ) -> tuple[Floats, Floats]:
        def evaluate_objective(theta: Floats, rows: Ints, hessian: Floats | None) -> tuple[Floats, Floats]:
            cost, gradient = likelihood(theta, path_indices[rows], hessian)
            if not self.settings.priors:
                return cost, gradient
            if hessian is not None:
                hessian += np.diag(self.prior.precision)
            prior_cost, prior_gradient = self.prior(theta)
            return cost + prior_cost, gradient + prior_gradient

        lower = np.tile(self.prior.lower, (len(path_indices), 1))
        lower[:, self.prior.noise_indices] = np.log(self.noise_floors[path_indices])
        return minimize_batch(
            evaluate_objective,
            start,
            lower,
            np.maximum(self.prior.upper, lower),
            tolerance=tolerance,
            max_iterations=40 if self.settings.priors else 150,
            on_iteration=self.on_iteration,
        )
