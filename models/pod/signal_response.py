"""Fits a POD curve to signal responses, by a linear mixed model with a random intercept and slope.

    response = (b0 + u0) + (b1 + u1) x + noise

x is the size or its logarithm, and u0 and u1 vary between specimens. Given the ratios of their variances to
the noise variance, this is a normal linear model. The ratios are integrated on a grid.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.pod.curve import DRAW_COUNT, PodCurve
from lambwatch.models.pod.trials import Trials
from lambwatch.models.quadrature import resample_systematically

_SD_RATIOS = np.geomspace(0.02, 300, 32)
_MAX_CURVATURE_SDS = 3.5
_MIN_RANDOM_SLOPE_LOG_EVIDENCE = 7.5


class ResponseModelError(DataError):
    """A line does not describe the responses. A hit/miss fit may still be possible."""


@dataclass(frozen=True, eq=False)
class _GridPosterior:
    """The conditional posteriors. The first axis of each array indexes the pairs of variance ratios."""

    log_mass: Floats
    ratios: Floats
    coefficients: Floats
    unit_covariance: Floats
    """The covariance of `coefficients` divided by the noise variance."""
    residual_sum_of_squares: Floats


def fit_responses(
    crack_mm: ArrayLike, response: ArrayLike, threshold: float, specimen: ArrayLike | None = None
) -> PodCurve:
    """Fit a curve for which a response at or above `threshold` is a hit.

    Each axis is linear or logarithmic, whichever has the higher marginal likelihood. Raises
    `ResponseModelError` if the responses are clipped or curved, and `DataError` if they do not increase with
    size.
    """
    values = np.asarray(response, float)
    linear_trials = Trials.from_inspections(crack_mm, values, specimen)
    if not np.isfinite(threshold):
        raise DataError(f"the threshold must be a finite number, not {threshold}")
    for extreme in (linear_trials.value.min(), linear_trials.value.max()):
        if np.count_nonzero(linear_trials.value == extreme) >= max(3, len(linear_trials.value) / 20):
            raise ResponseModelError(f"the responses are clipped at {extreme:g}")
    trials_by_log_response = {False: linear_trials}
    if threshold > 0 and values.min() > 0:
        trials_by_log_response[True] = Trials.from_inspections(crack_mm, np.log(values), specimen)
    scores = {}
    for log_size, (log_response, trials) in product((True, False), trials_by_log_response.items()):
        posterior = _fit_mixed_model(trials, _standardize_sizes(trials, log_size)[0], 2)
        # The Jacobian makes likelihoods of a response and of its logarithm comparable.
        jacobian = -(len(trials.value) - 2) * trials.value.mean() if log_response else 0.0
        scores[log_size, log_response] = np.logaddexp.reduce(posterior.log_mass) + jacobian
    log_size, log_response = max(scores, key=lambda pair: scores[pair])
    return _build_curve(
        trials_by_log_response[log_response],
        np.log(threshold) if log_response else threshold,
        log_size,
        log_response,
    )


def _build_curve(trials: Trials, threshold: float, log_size: bool, log_response: bool) -> PodCurve:
    x, origin, scale = _standardize_sizes(trials, log_size)
    if len(x) >= 8 and len(np.unique(x)) > 3:
        curvature = _draw_posterior(_fit_mixed_model(trials, x, 3), len(x))[0][2]
        if abs(curvature.mean()) > _MAX_CURVATURE_SDS * curvature.std():
            raise ResponseModelError("the responses follow no straight line, on linear or logarithmic axes")
    coefficients, noise_variance, ratios = _draw_posterior(_fit_mixed_model(trials, x, 2), len(x))
    if np.median(coefficients[1]) <= 0:
        raise DataError("the response does not rise with the crack's size")
    return PodCurve(
        np.array([coefficients[0] - threshold, coefficients[1] / scale]),
        np.array(
            [noise_variance * (1 + ratios[0]) + trials.repeat_variance, noise_variance * ratios[1] / scale**2]
        ),
        log_size,
        origin,
        (float(trials.crack_mm.min()), float(trials.crack_mm.max())),
        log_response,
    )


def _standardize_sizes(trials: Trials, log_size: bool) -> tuple[Floats, float, float]:
    x = np.log(trials.crack_mm) if log_size else trials.crack_mm
    return (x - x.mean()) / x.std(), float(x.mean()), float(x.std())


def _fit_mixed_model(trials: Trials, x: Floats, term_count: int) -> _GridPosterior:
    """Fit a polynomial in `x` with `term_count` terms, for each pair of variance ratios.

    By the Woodbury identity, each specimen contributes only the sums of products of its columns.
    """
    has_random_effects = 1 < trials.specimen_count < len(x)
    # With three specimens or fewer, the slopes' variance is too uncertain for a bound to exist.
    negligible = np.full(1, 1e-6)
    intercept_ratios = _SD_RATIOS if has_random_effects else negligible
    slope_ratios = _SD_RATIOS if has_random_effects and trials.specimen_count > 3 else negligible
    ratios = np.array(list(product(intercept_ratios, slope_ratios))) ** 2
    columns = np.column_stack([x[:, None] ** np.arange(term_count), trials.value - trials.value.mean()])
    specimen_products = trials.sum_by_specimen(columns[:, :2, None] * columns[:, None, :])
    products, log_determinant = np.tile(columns.T @ columns, (len(ratios), 1, 1)), np.zeros(len(ratios))
    for block in np.array_split(specimen_products, -(-len(specimen_products) // 64)):
        specimen_precision = block[:, :, :2] + np.eye(2) / ratios[:, None, None, :]
        products -= (block.mT @ np.linalg.solve(specimen_precision, block)).sum(axis=1)
        log_determinant += np.linalg.slogdet(specimen_precision)[1].sum(axis=1) + len(block) * np.log(
            ratios
        ).sum(axis=1)
    covariance = np.linalg.inv(products[:, :-1, :-1])
    coefficients = (covariance @ products[:, :-1, -1:])[:, :, 0]
    residual_sum_of_squares = products[:, -1, -1] - (coefficients * products[:, :-1, -1]).sum(axis=1)
    residual_sum_of_squares = np.maximum(
        residual_sum_of_squares, 1e-12 * np.vdot(columns[:, -1], columns[:, -1])
    )
    coefficients[:, 0] += trials.value.mean()
    # The prior is uniform in each SD that is small relative to the noise. Above that, a log-uniform prior
    # gives the classical tolerance limit; the intercept's prior favours larger values, so that a90/95 is
    # conservative.
    prior = np.log(ratios).sum(axis=1) / 2 - np.log1p(ratios) @ [0.42, 0.5]
    log_mass = (
        prior
        - (
            log_determinant
            - np.linalg.slogdet(covariance)[1]
            + (len(x) - term_count) * np.log(residual_sum_of_squares)
        )
        / 2
    )
    # Random slopes can remove the bound when there are few specimens, so they require strong evidence.
    has_common_slope = ratios[:, 1] < 1.5 * ratios[0, 1]
    if (
        np.logaddexp.reduce(log_mass) - np.logaddexp.reduce(log_mass[has_common_slope])
        < _MIN_RANDOM_SLOPE_LOG_EVIDENCE
    ):
        log_mass = np.where(has_common_slope, log_mass + np.log(len(slope_ratios)), -np.inf)
    return _GridPosterior(log_mass, ratios, coefficients, covariance, residual_sum_of_squares)


def _draw_posterior(posterior: _GridPosterior, trial_count: int) -> tuple[Floats, Floats, Floats]:
    """Draw the coefficients (terms, draws), noise variances (draws,) and variance ratios (2, draws)."""
    rng, term_count = np.random.default_rng(0), posterior.coefficients.shape[1]
    indices = resample_systematically(np.exp(posterior.log_mass - posterior.log_mass.max()), DRAW_COUNT)
    noise_variance = posterior.residual_sum_of_squares[indices] / rng.chisquare(
        trial_count - term_count, DRAW_COUNT
    )
    deviations = (
        np.linalg.cholesky(posterior.unit_covariance[indices])
        @ rng.standard_normal((DRAW_COUNT, term_count, 1))
    )[:, :, 0]
    return (
        (posterior.coefficients[indices] + np.sqrt(noise_variance)[:, None] * deviations).T,
        noise_variance,
        posterior.ratios[indices].T,
    )
