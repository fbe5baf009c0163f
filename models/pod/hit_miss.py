"""Fits a POD curve to hit/miss data: a probit in x = ln(size), with a random threshold t per specimen.

    P(hit) = Phi((x - t) / within_sd),  t ~ N(centre, between_sd^2)

The posterior is integrated on a grid, so a bound exists even if size separates hits from misses completely,
in which case the likelihood has no maximum.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import log_ndtr, ndtr

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.pod.curve import DRAW_COUNT, PodCurve
from lambwatch.models.pod.trials import Trials
from lambwatch.models.quadrature import resample_systematically

_THRESHOLD_COUNT = 240
_SD_COUNT = 28


def fit_hits(trials: Trials) -> PodCurve:
    """Fit a curve to trials whose values are the fraction of repeats that were hits.

    Raises `DataError` unless there are both hits and misses, and hits are more frequent at larger sizes.
    """
    hits, x = trials.value, np.log(trials.crack_mm)
    if hits.min() < 0 or hits.max() > 1:
        raise DataError(
            f"a hit is 1 and a miss is 0, but the results range from {hits.min():g} to {hits.max():g}"
        )
    if hits.min() == 1 or hits.max() == 0:
        cause = "found; test smaller" if hits.min() == 1 else "missed; test larger"
        raise DataError(f"every crack was {cause} ones, since a curve needs both hits and misses")
    if np.cov(x, hits)[0, 1] <= 0:
        raise DataError("large cracks are found no more often than small ones")
    origin, log_size_range = float(x.max() + x.min()) / 2, float(np.ptp(x))
    thresholds = np.linspace(-1.5 * log_size_range, 1.5 * log_size_range, _THRESHOLD_COUNT)
    step = thresholds[1] - thresholds[0]
    within_sds = np.geomspace(step, log_size_range, _SD_COUNT)
    # The two variances are not identifiable from one specimen, or from one crack per specimen.
    has_random_effects = 1 < trials.specimen_count < len(x)
    between_sds = np.append(step / 10, within_sds if has_random_effects else [])
    log_likelihood = _compute_log_likelihood(trials, x - origin, thresholds, within_sds, between_sds)
    # The prior is uniform in the centre, in the total SD, and in the angle atan(between / within).
    widths = np.gradient(between_sds) if has_random_effects else np.ones(1)
    prior = np.outer(np.gradient(within_sds), widths) / (
        np.hypot(within_sds[:, None], between_sds) if has_random_effects else 1.0
    )
    indices = resample_systematically(
        np.exp(log_likelihood - log_likelihood.max()) * prior[:, :, None], DRAW_COUNT
    )
    within_index, between_index, centre_index = np.unravel_index(
        indices, (len(within_sds), len(between_sds), _THRESHOLD_COUNT)
    )
    jitter = np.random.default_rng(0).uniform(-0.5, 0.5, (2, DRAW_COUNT))
    sd = (
        np.hypot(within_sds[within_index], between_sds[between_index])
        * (within_sds[1] / within_sds[0]) ** jitter[0]
    )
    return PodCurve(
        np.array([-(thresholds[centre_index] + step * jitter[1]), np.ones(DRAW_COUNT)]),
        np.array([sd**2, np.zeros(DRAW_COUNT)]),
        True,
        origin,
        (float(trials.crack_mm.min()), float(trials.crack_mm.max())),
    )


def _compute_log_likelihood(
    trials: Trials, x: Floats, thresholds: Floats, within_sds: Floats, between_sds: Floats
) -> Floats:
    """Return the log likelihood, shape (len(within_sds), len(between_sds), len(thresholds))."""
    # Sizes are rounded to a grid, so that the cost does not grow with their number.
    size_step = (thresholds[1] - thresholds[0]) / 4
    grid_points, column = np.unique(np.round(x / size_step), return_inverse=True)
    hits, misses = (
        csr_array((values, (trials.specimen, column))) for values in (trials.value, 1 - trials.value)
    )
    edges = np.concatenate([[-np.inf], (thresholds[1:] + thresholds[:-1]) / 2, [np.inf]])
    threshold_probabilities = np.diff(
        ndtr((edges[:, None, None] - thresholds) / between_sds[:, None]), axis=0
    ).reshape(_THRESHOLD_COUNT, -1)
    threshold_probabilities[threshold_probabilities < 1e-100] = 0
    log_likelihood = np.zeros((len(within_sds), threshold_probabilities.shape[1]))
    for row, sd in zip(log_likelihood, within_sds, strict=True):
        z = (size_step * grid_points[:, None] - thresholds) / sd
        conditional = hits @ log_ndtr(z) + misses @ log_ndtr(-z)
        peak = conditional.max(axis=1, keepdims=True)
        for block in np.array_split(
            np.exp(np.maximum(conditional - peak, -300)), -(-len(conditional) // 128)
        ):
            row += np.log(block @ threshold_probabilities).sum(axis=0)
        row += peak.sum()
    return log_likelihood.reshape(len(within_sds), len(between_sds), -1)
