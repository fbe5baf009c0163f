"""Active learning: rank candidate inputs to simulate or measure next, and run the paper's Algorithm 1."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.gp.linalg import iterate_blocks
from lambwatch.models.gp.model import MultiFidelityGP
from lambwatch.models.gp.validation import to_matrix, to_observations

Criterion = Literal["variance_reduction", "max_variance", "l2", "ucb", "ei", "random"]
Fidelity = Literal["low", "high"]

_TINY = np.finfo(np.float64).tiny
_MAX_Z_SCORE = 30


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """The acquisition function that ranks candidates, and its parameters.

    With mu and sigma the posterior mean and standard deviation, `criterion` is one of:

    - variance_reduction: the fraction of the total high-fidelity variance that the new data removes
    - max_variance: sigma(x)^2
    - l2: (reference(x) - mu(x))^2, where `reference` is a model fitted to more states (eq. 15)
    - ucb: mu(x) + ucb_weight sigma(x) (eq. 16)
    - ei: the expected improvement on the largest measured mean plus `ei_margin`, in units of y (eqs. 17-18)
    - random: a random score, determined by `seed` and the number of rows in the model
    """

    criterion: Criterion = "variance_reduction"
    ucb_weight: float = 2.0
    ei_margin: float = 0.0
    reference: MultiFidelityGP | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.criterion not in get_args(Criterion):
            raise DataError(
                f"criterion must be one of {', '.join(get_args(Criterion))}, not {self.criterion!r}"
            )
        if not np.isfinite([self.ucb_weight, self.ei_margin]).all():
            raise DataError(
                f"ucb_weight and ei_margin must be finite, not {self.ucb_weight} and {self.ei_margin}"
            )
        if self.seed < 0:
            raise DataError(f"seed must be at least 0, not {self.seed}")


@dataclass(frozen=True)
class Advice:
    """The best candidate's row `index` and input `x` (d,), and the `scores` (n,) of all candidates."""

    index: int
    x: Floats
    scores: Floats


@dataclass(frozen=True)
class LearningStep:
    """One iteration of Algorithm 1: the `index` of the pool row that was added, and the refitted `model`."""

    index: int
    model: MultiFidelityGP


def advise(
    model: MultiFidelityGP,
    candidates: ArrayLike,
    fidelity: Fidelity = "high",
    *,
    strategy: Strategy | None = None,
    over: ArrayLike | None = None,
    repeats: int = 1,
) -> Advice:
    """Rank `candidates` (n, d) as the next input to simulate ("low") or measure ("high"), over all paths.

    Only variance reduction depends on `fidelity`, on the planned number of `repeats`, and on the inputs
    `over` which variance is summed (by default the candidates). Its scores are comparable across fidelities.
    The paper's four criteria are scaled to [0, 1] over the candidates for each path, and then averaged.
    """
    strategy, dimension_count = strategy or Strategy(), model.hyperparameters.dimensions
    if not isinstance(strategy, Strategy):
        raise DataError(f"strategy must be a Strategy, such as Strategy(criterion='ucb'), not {strategy!r}")
    if fidelity not in get_args(Fidelity):
        raise DataError(f"fidelity must be 'low' or 'high', not {fidelity!r}")
    if not repeats >= 1:
        raise DataError(f"repeats must be at least 1, not {repeats!r}")
    x = to_matrix("candidates", candidates, dimension_count)
    if strategy.criterion == "variance_reduction":
        grid = x if over is None else to_matrix("over", over, dimension_count)
        scores = _compute_variance_reduction(model, x, grid, fidelity == "high", repeats)
    elif strategy.criterion == "random":
        row_count = int(model.low.count.sum() + model.high.count.sum())
        scores = np.random.default_rng([strategy.seed, row_count]).random(len(x))
    else:
        scores = _compute_acquisition(model, x, strategy)
        # Paths differ in magnitude, so each is normalised to give it equal weight.
        scores = ((scores - scores.min(axis=0)) / np.maximum(np.ptp(scores, axis=0), _TINY)).mean(axis=1)
    best_index = int(scores.argmax())
    return Advice(best_index, x[best_index].copy(), scores)


def learn(
    model: MultiFidelityGP,
    x_pool: ArrayLike,
    y_pool: ArrayLike,
    *,
    strategy: Strategy | None = None,
    over: ArrayLike | None = None,
) -> Iterator[LearningStep]:
    """Run Algorithm 1: repeatedly move the best low-fidelity row from the pool to the model, and refit.

    Yields one step per row until the pool is empty. `model` is not modified.
    """
    x, y = to_observations(
        x_pool, y_pool, model.hyperparameters.dimensions, model.hyperparameters.paths, "_pool"
    )
    grid, remaining_indices = x if over is None else over, list(range(len(x)))
    while remaining_indices:
        advice = advise(model, x[remaining_indices], "low", strategy=strategy, over=grid)
        index = remaining_indices.pop(advice.index)
        model_copy = MultiFidelityGP.from_dict(model.to_dict())
        model_copy.add_low(x[[index]], y[[index]])
        model = model_copy.refit()
        yield LearningStep(index, model)


def _compute_variance_reduction(
    model: MultiFidelityGP, x: Floats, grid: Floats, is_high: bool, repeat_count: int
) -> Floats:
    """Return the score (n,) of a new observation y at each x (n, d), averaged over paths.

    score = sum_g cov(high(g), y)^2 / var(y) / sum_g var(high(g)), for g in `grid`
    """
    posterior, hyperparameters = model.compute_posterior(), model.hyperparameters
    min_variance = np.maximum(posterior.covariance.compute_variance_resolution(), _TINY)
    grid_points, _, grid_v = posterior.project_inputs(grid)
    grid_variance = np.maximum(posterior.compute_moments(grid_points, grid_v)[1], min_variance)
    total_variance = grid_variance.sum(axis=1, keepdims=True)
    noise = (hyperparameters.high_noise if is_high else hyperparameters.low_noise)[:, None] / repeat_count
    scores = np.empty(len(x))
    for block in iterate_blocks(len(x), hyperparameters.paths * (len(grid) + posterior.size)):
        points, _, v = posterior.project_inputs(x[block], is_high=is_high)
        # With noise-free data the remaining variance is rounding error, which must not be a divisor.
        variance = (
            np.maximum(posterior.compute_moments(points, v)[1], 1e-9 * points.compute_variance()) + noise
        )
        covariance = posterior.covariance.compute_matrix(points, grid_points) - v.mT @ grid_v
        covariance /= np.sqrt(variance)[:, :, None]
        scores[block] = (np.vecdot(covariance, covariance) / total_variance).mean(axis=0)
    return scores


def _compute_acquisition(model: MultiFidelityGP, x: Floats, strategy: Strategy) -> Floats:
    """Return one of the paper's four criteria at x (n, d), (n, paths)."""
    mean, variance = (moment.reshape(len(x), -1) for moment in model.predict(x))
    sd = np.sqrt(np.maximum(variance, _TINY))
    if strategy.criterion == "max_variance":
        return variance
    if strategy.criterion == "ucb":
        return mean + strategy.ucb_weight * sd
    if strategy.criterion == "l2":
        if strategy.reference is None or strategy.reference.hyperparameters.paths != mean.shape[1]:
            raise DataError(f"the l2 criterion needs a reference model with {mean.shape[1]} path(s)")
        return (strategy.reference.predict(x)[0].reshape(mean.shape) - mean) ** 2
    measured_means = model.high.mean
    improvement = mean - (measured_means if len(measured_means) else mean).max(axis=0) - strategy.ei_margin
    z = np.clip(improvement, -_MAX_Z_SCORE * sd, _MAX_Z_SCORE * sd) / sd
    expected_improvement: Floats = improvement * ndtr(z) + sd * np.exp(-0.5 * z * z) / np.sqrt(2 * np.pi)
    return expected_improvement
