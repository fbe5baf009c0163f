"""Convergence diagnostics for draws of shape (steps, chains, parameters).

They agree with arviz-stats (`rhat` with method "z_scale", and bulk `ess`), which is not used because it
imports scipy.stats and scipy.signal, and they are slow to load.
"""

import numpy as np
from scipy.special import ndtri

from lambwatch.models.array_types import Floats


def compute_r_hat(draws: Floats) -> Floats:
    """Return each parameter's rank-normalised split R-hat, which is near 1 if all half-chains agree."""
    within_variance, total_variance = _estimate_variances(_split_and_normalize(draws))
    return np.sqrt(total_variance / within_variance)


def compute_effective_sample_size(draws: Floats) -> Floats:
    """Return each parameter's effective sample size, by Geyer's initial positive sequence."""
    ranks = _split_and_normalize(draws)
    (within_variance, total_variance), step_count = _estimate_variances(ranks), len(ranks)
    power = (np.abs(np.fft.rfft(ranks - ranks.mean(axis=0), 2 * step_count, axis=0)) ** 2).mean(axis=1)
    correlation = (
        1 - (within_variance - np.fft.irfft(power, axis=0)[:step_count] / (step_count - 1)) / total_variance
    )
    pairs = correlation[: step_count // 2 * 2].reshape(step_count // 2, 2, -1).sum(axis=1)
    autocorrelation_time = 2 * (pairs * np.cumprod(pairs > 0, axis=0)).sum(axis=0) - 1
    return np.asarray(step_count * ranks.shape[1] / np.maximum(autocorrelation_time, 1))


def _split_and_normalize(draws: Floats) -> Floats:
    """Split each chain in two, and replace the draws by the normal scores of their ranks."""
    half_length = len(draws) // 2
    split_draws = np.concatenate([draws[:half_length], draws[half_length : 2 * half_length]], axis=1)
    columns = split_draws.reshape(-1, split_draws.shape[2]).T
    ranks = np.array([np.searchsorted(np.sort(column), column) for column in columns]).T
    return np.asarray(ndtri((ranks + 0.5) / len(ranks)).reshape(split_draws.shape))


def _estimate_variances(draws: Floats) -> tuple[Floats, Floats]:
    within_variance = draws.var(axis=0, ddof=1).mean(axis=0) + 1e-12
    return within_variance, within_variance * (1 - 1 / len(draws)) + draws.mean(axis=0).var(axis=0, ddof=1)
