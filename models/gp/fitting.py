"""Fit the hyperparameters: normalise the data, search a grid, then optimise the joint posterior."""

from dataclasses import replace

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.few_states import compute_few_state_weight
from lambwatch.models.gp.grid_search import GridSearchResult, search_grid
from lambwatch.models.gp.hyperparameters import Hyperparameters
from lambwatch.models.gp.kernels import KERNELS, KernelName
from lambwatch.models.gp.map_estimation import MapProblem
from lambwatch.models.gp.priors import (
    DELTA_PRIOR,
    FEW_STATE_DELTA_PRIOR,
    FEW_STATE_SINGLE_LEVEL_PRIOR,
    LOW_PRIOR,
    SINGLE_LEVEL_PRIOR,
    LevelPrior,
    ParameterPrior,
)
from lambwatch.models.gp.scaling import (
    Normalization,
    fit_high_normalization,
    fit_input_normalization,
    fit_output_normalization,
    normalize_states,
)
from lambwatch.models.gp.settings import Settings
from lambwatch.models.gp.sufficient_statistics import StateStatistics
from lambwatch.models.gp.unresolved_variance import compute_unresolved_fraction
from lambwatch.models.scheduling import IterationCallback

# A level with more states than this is first fitted on a random sample of this size.
_INITIAL_SAMPLE_SIZE = 160
# The mean log Bayes factor per path above which a large data set uses the smooth kernel, not Matern 5/2.
_MIN_LOG_BAYES_FACTOR = 3.0
_SMOOTH_KERNEL: KernelName = "squared_exponential"
# The fraction of a single-level GP's variance that low-fidelity rows added later are assumed to explain.
_LOW_VARIANCE_FRACTION = 0.8


def fit_hyperparameters(
    low: StateStatistics,
    high: StateStatistics,
    settings: Settings,
    on_iteration: IterationCallback | None = None,
) -> Hyperparameters:
    """Return the most probable hyperparameters of each path. One of the levels may be empty."""
    hyperparameters = _estimate_mode(low, high, settings, on_iteration)
    if not settings.priors:
        return hyperparameters
    fraction = compute_unresolved_fraction(high, fit_input_normalization(low, high))
    return replace(hyperparameters, unresolved_variance=fraction * hyperparameters.high_noise)


def _estimate_mode(
    low: StateStatistics, high: StateStatistics, settings: Settings, on_iteration: IterationCallback | None
) -> Hyperparameters:
    noise_floor = settings.noise_floor_factor * high.compute_max_replicate_variance()
    x_high = fit_input_normalization(low, high).normalize_values(
        high.x[high.sample_indices(_INITIAL_SAMPLE_SIZE)]
    )
    few_state_weight = compute_few_state_weight(x_high) if settings.priors else 0.0
    if len(low):
        return _fit_levels(low, high, LOW_PRIOR, noise_floor, settings, few_state_weight, on_iteration)
    # A single level is fitted as f. Splitting its variance between f and delta does not change the GP.
    prior = SINGLE_LEVEL_PRIOR.interpolate_to(FEW_STATE_SINGLE_LEVEL_PRIOR, few_state_weight)
    single_level = _fit_levels(high, low, prior, noise_floor, settings, 0.0, on_iteration)
    return replace(
        single_level,
        low_variance=_LOW_VARIANCE_FRACTION * single_level.low_variance,
        delta_variance=(1 - _LOW_VARIANCE_FRACTION) * single_level.low_variance,
        delta_length=single_level.low_length,
        high_noise=single_level.low_noise,
    )


def _fit_levels(
    low: StateStatistics,
    high: StateStatistics,
    f_prior: LevelPrior,
    noise_floor: Floats,
    settings: Settings,
    few_state_weight: float,
    on_iteration: IterationCallback | None,
) -> Hyperparameters:
    kernel = settings.kernel or "matern52"
    inputs, low_outputs = (
        fit_input_normalization(low, high),
        fit_output_normalization(low, settings.zero_mean),
    )
    low, low_floor = (
        normalize_states(low, inputs, low_outputs),
        _normalize_noise_floor(noise_floor, low_outputs),
    )
    low_sample = low.select_states(low.sample_indices(_INITIAL_SAMPLE_SIZE))
    f_candidates = search_grid(KERNELS[kernel], low_sample, f_prior, low_floor)
    trend = f_candidates.predict_mean(inputs.normalize_values(high.x))
    high_outputs = fit_high_normalization(high, trend, low_outputs, settings.zero_mean, few_state_weight)
    high = normalize_states(high, inputs, high_outputs)
    noise_floors = np.column_stack([low_floor, _normalize_noise_floor(noise_floor, high_outputs)])
    delta_prior = DELTA_PRIOR.interpolate_to(FEW_STATE_DELTA_PRIOR, few_state_weight)
    prior = ParameterPrior(f_prior, delta_prior, low.x.shape[1])
    problem = MapProblem(settings, prior, low, high, trend, noise_floors, on_iteration)

    if max(len(low), len(high)) <= _INITIAL_SAMPLE_SIZE:
        # Without priors the likelihood is nearly flat in some directions, and needs a tight tolerance.
        tolerance = 5e-3 if settings.priors else 1e-6
        theta, _ = problem.minimize_cost(kernel, _build_starts(problem, f_candidates), tolerance)
    else:
        # Most iterations use a small sample, since the cost of one is cubic in the number of states.
        sample = problem.sample_states(_INITIAL_SAMPLE_SIZE)
        theta, cost = sample.minimize_cost(kernel, _build_starts(sample, f_candidates), tolerance=0.1)
        if settings.kernel is None:
            starts = _build_starts(
                sample, search_grid(KERNELS[_SMOOTH_KERNEL], sample.low, f_prior, low_floor)
            )
            smooth_theta, smooth_cost = sample.minimize_cost(_SMOOTH_KERNEL, starts, tolerance=0.1)
            log_bayes_factor = cost - smooth_cost
            if (
                log_bayes_factor.mean() > _MIN_LOG_BAYES_FACTOR
                and log_bayes_factor.min() > -_MIN_LOG_BAYES_FACTOR
            ):
                kernel, theta = _SMOOTH_KERNEL, smooth_theta
        sample = problem.sample_states(settings.get_fit_limit(low.x.shape[1]))
        theta, _ = sample.minimize_cost(kernel, theta[None], tolerance=0.5)

    parameters = np.exp(theta[:, :-1]).reshape(len(theta), 2, -1)
    scale_ratio = high_outputs.scale / low_outputs.scale
    return Hyperparameters(
        kernel=kernel,
        rho=theta[:, -1] * scale_ratio,
        low_variance=parameters[:, 0, 0] * low_outputs.scale**2,
        low_length=parameters[:, 0, 1:-1] * inputs.scale,
        low_noise=parameters[:, 0, -1] * low_outputs.scale**2,
        delta_variance=parameters[:, 1, 0] * high_outputs.scale**2,
        delta_length=parameters[:, 1, 1:-1] * inputs.scale,
        high_noise=parameters[:, 1, -1] * high_outputs.scale**2,
        low_mean=low_outputs.offset,
        high_mean=high_outputs.offset,
        offset_variance=problem.offset_variance * high_outputs.scale**2,
        rho_variance=problem.rho_variance * scale_ratio**2,
    )


def _build_starts(problem: MapProblem, f_candidates: GridSearchResult) -> Floats:
    """Return start vectors (starts, paths, k) from `f_candidates` and candidates for delta and rho."""
    length_count, path_count, level_size = f_candidates.theta.shape
    if len(problem.high):
        delta_candidates = search_grid(
            f_candidates.kernel,
            problem.high,
            problem.prior.delta_prior,
            problem.noise_floors[:, 1],
            problem.trend,
        )
        delta_and_rho = np.dstack([delta_candidates.theta, delta_candidates.rho])
    else:
        delta_and_rho = np.tile(problem.prior.compute_mode()[level_size:], (length_count, path_count, 1))
    # The grid search includes the priors, so the maximum of the likelihood alone may be in another basin.
    ranks = (
        [(0, 0)] if problem.settings.priors else [(i, j) for i in range(3) for j in range(0, length_count, 2)]
    )
    return np.stack([np.hstack([f_candidates.theta[i], delta_and_rho[j]]) for i, j in ranks])


def _normalize_noise_floor(noise_floor: Floats, outputs: Normalization) -> Floats:
    return np.maximum(noise_floor / outputs.scale**2, np.exp(LOW_PRIOR.noise.lower))
