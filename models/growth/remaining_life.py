"""Forecasts the number of cycles until a crack reaches a size limit."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import scipy  # Subpackages load lazily, which keeps start-up fast.

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.growth.history import MAX_CRACK_MM, MIN_CRACK_MM, CrackHistory
from lambwatch.models.growth.knots import Knots, select_knots
from lambwatch.models.growth.paris_law import ParisLaw
from lambwatch.models.growth.population import Population
from lambwatch.models.growth.segments import SegmentObservations, Segments
from lambwatch.models.intervals import INTERVAL_PROBABILITIES, Z_SCORE_95, Interval

LIMIT_REACHED_REASON = "the crack has reached the limit"
_FUTURE_SEGMENT_COUNT = 16
_MIN_READING_COUNT = 3
_MAX_UNDETECTED_GROWTH_SDS = 12
_QUANTILE_LEVELS = np.array([math.erfc(-z / 2**0.5) / 2 for z in np.linspace(-3.3, 3.3, 45)])
# The prior is a mixture of three components: a typical specimen, one with more scatter, and one that is not
# from the population, for example because its loads differ.
_COMPONENT_PROBABILITIES = np.array([0.96, 0.02, 0.02])
_SCATTER_MULTIPLIERS = np.array([1.0, 6.0, 1.0])
_MISMATCH_MULTIPLIERS = np.array([0.0, 0.0, 1.0])


@dataclass(frozen=True)
class LifeForecast:
    """A remaining-life forecast, or the reason why there is none."""

    remaining_cycles: Interval | None
    """The cycles after the last reading, or days if the history is in days. None if there is no forecast."""
    reason: str | None = None
    """The reason why there is no forecast, or caveats that apply to it."""
    rate_mm_per_cycle: float | None = None
    is_shrinking: bool = False
    has_reached_limit: bool = False
    """Whether the crack is already at the limit."""

    def add_caveat(self, caveat: str) -> Self:
        """Return a copy with `caveat` appended to `reason`."""
        return replace(self, reason=f"{self.reason}; {caveat}" if self.reason else caveat)


def widen_interval(life: Interval, log_sd: float) -> Interval:
    """Add an independent error with the standard deviation `log_sd` in ln(life) to the 95% interval."""
    if not life.estimate:
        return life

    def compute_ratio(bound: float) -> float:
        return math.exp(math.hypot(math.log(bound / life.estimate), Z_SCORE_95 * log_sd))

    low = life.estimate / compute_ratio(life.low) if life.low else 0.0
    return Interval(life.estimate, low, life.estimate * compute_ratio(life.high))


def forecast_remaining_life(
    history: CrackHistory, limit_mm: float, population: Population, load: float = 1.0
) -> LifeForecast:
    """Forecast the cycles until the crack in `history` reaches `limit_mm`.

    `load` is the equivalent range of future cycles, in the same unit as the history's loads. Raises
    `DataError` if `limit_mm` is outside the geometry's range.
    """
    if not MIN_CRACK_MM < limit_mm <= MAX_CRACK_MM:
        raise DataError(
            f"the limit must be between {MIN_CRACK_MM:g} and {MAX_CRACK_MM:g} mm, not {limit_mm:g}"
        )
    population.law.geometry.validate_size(limit_mm, "the limit")
    if not len(history):
        return LifeForecast(None, "no crack has been sized")
    knots, size_mm = select_knots(history), history.crack_mm[-1]
    is_decreasing = not knots.segment_count and size_mm < history.crack_mm[0] - 3 * history.sd_mm.max()
    if knots.earlier_peak_mm or is_decreasing:
        decrease = f"from {knots.earlier_peak_mm or history.crack_mm[0]:.4g} to {size_mm:.4g} mm"
        return LifeForecast(
            None, f"the crack shrinks {decrease}, so its sizes cannot be trusted", is_shrinking=True
        )
    if max(size_mm, knots.points.crack_mm[-1]) >= limit_mm:
        shortfall_mm = limit_mm - (size_mm - Z_SCORE_95 * history.sd_mm[-1])
        remaining_cycles = Interval(
            0.0, 0.0, _bound_cycles_at_limit(knots, shortfall_mm, load**population.law.exponent)
        )
        return LifeForecast(remaining_cycles, LIMIT_REACHED_REASON, has_reached_limit=True)
    if message := population.law.geometry.describe_undersize(
        knots.points.crack_mm.min(), "the smallest size"
    ):
        return LifeForecast(None, message)
    if not load > 0:
        return LifeForecast(None, "the load does not open the crack")
    if not population.specimen_count:
        if len(history) < _MIN_READING_COUNT:
            return LifeForecast(
                None,
                f"too few sizes: a forecast needs {_MIN_READING_COUNT} at different cycles or dates, "
                "or a prior",
            )
        if not knots.segment_count:
            return LifeForecast(None, "the crack has not grown by more than the errors of its sizes")
    return _compute_forecast(history, knots, limit_mm, population, load)


def _bound_cycles_at_limit(knots: Knots, shortfall_mm: float, exposure_per_cycle: float) -> float:
    """Return the cycles to grow by `shortfall_mm`, the size's possible overestimate, at the last rate."""
    if shortfall_mm <= 0 or not (knots.segment_count and exposure_per_cycle):
        return 0.0
    exposure_step, growth_mm = (
        np.diff(knots.points.exposure[:-1])[-1],
        np.diff(knots.points.crack_mm[:-1])[-1],
    )
    return float(shortfall_mm * exposure_step / growth_mm / exposure_per_cycle)


def _compute_forecast(
    history: CrackHistory, knots: Knots, limit_mm: float, population: Population, load: float
) -> LifeForecast:
    law, current_mm = population.law, float(knots.points.crack_mm[-1])
    observations, future_edges_mm = (
        SegmentObservations.from_knots(law, knots),
        np.geomspace(current_mm, limit_mm, _FUTURE_SEGMENT_COUNT + 1),
    )
    segments = Segments.from_sizes(
        law,
        np.append(observations.start_mm, future_edges_mm[:-1]),
        np.append(observations.end_mm, future_edges_mm[1:]),
        np.append(observations.log_load, np.full(_FUTURE_SEGMENT_COUNT, math.log(load))),
    )
    probabilities, mean, covariance = _compute_posterior(
        population, segments, observations, knots.error_covariance[-1, -1]
    )
    inverse_rate = float(
        law.compute_inverse_rate(future_edges_mm[:1])[0] * np.exp(probabilities @ mean[:, 0])
    )
    if (
        not knots.segment_count
        and knots.last_knot_exposure / inverse_rate > _MAX_UNDETECTED_GROWTH_SDS * knots.noise_mm
    ):
        return LifeForecast(
            None, "the crack has not grown, over a period in which the reference specimens grew"
        )
    # Student's t allows for scatter estimated from few specimens, and for the heavy tails of real lives.
    degrees_of_freedom = min(population.specimen_count + 4, 25) if population.specimen_count else 10
    nominal_exposure = segments.nominal_exposure[-_FUTURE_SEGMENT_COUNT:]
    component_quantiles = _compute_exposure_quantiles(
        law, current_mm, nominal_exposure, mean, covariance, _compute_deviates(degrees_of_freedom)
    )
    grid = np.sort(component_quantiles.ravel())
    cumulative_probability = probabilities @ [
        np.interp(grid, quantiles, _QUANTILE_LEVELS, 0, 1) for quantiles in component_quantiles
    ]
    elapsed_exposure = history.exposure[-1] - knots.points.exposure[-1]
    remaining_cycles = (
        np.maximum(np.interp(INTERVAL_PROBABILITIES, cumulative_probability, grid) - elapsed_exposure, 0)
        / load**law.exponent
    )
    caveats = _list_caveats(history, knots, limit_mm, population, probabilities)
    return LifeForecast(
        Interval(*remaining_cycles.tolist()), "; ".join(caveats) or None, load**law.exponent / inverse_rate
    )


@cache
def _compute_deviates(degrees_of_freedom: int) -> Floats:
    """Return Student's t at `_QUANTILE_LEVELS`."""
    return np.asarray(scipy.special.stdtrit(degrees_of_freedom, _QUANTILE_LEVELS))


def _compute_posterior(
    population: Population,
    segments: Segments,
    observations: SegmentObservations,
    current_size_variance: float,
) -> tuple[Floats, Floats, Floats]:
    """Return each mixture component's posterior probability, mean and covariance.

    The variables are d on each future segment, followed by the error of the current size. With k of them, the
    shapes are (3,), (3, k) and (3, k, k).
    """
    observed_count = len(observations.values)
    mean, shared_covariance, scatter = population.compute_prior(segments)
    log_size = segments.average_values(segments.log_sizes[:, None])[:, 0]
    mismatch_covariance = 0.7**2 + 0.25**2 * np.exp(-((log_size[:, None] - log_size) ** 2) / 8)
    prior, mean = np.zeros((len(_COMPONENT_PROBABILITIES), len(mean) + 1, len(mean) + 1)), np.append(mean, 0)
    prior[:, :-1, :-1] = (
        shared_covariance
        + _SCATTER_MULTIPLIERS[:, None, None] * scatter
        + _MISMATCH_MULTIPLIERS[:, None, None] * mismatch_covariance
    )
    prior[:, :observed_count, :observed_count] += observations.error_covariance
    prior[:, :observed_count, -1] = prior[:, -1, :observed_count] = observations.current_size_covariance
    prior[:, -1, -1] = current_size_variance
    cholesky_factor = np.linalg.cholesky(prior[:, :observed_count, :observed_count])
    residual = np.linalg.solve(cholesky_factor, observations.values - mean[:observed_count])
    gain = np.linalg.solve(cholesky_factor, prior[:, :observed_count, observed_count:])
    log_likelihood = -(residual**2).sum(axis=1) / 2 - np.log(cholesky_factor.diagonal(axis1=1, axis2=2)).sum(
        axis=1
    )
    probabilities = _COMPONENT_PROBABILITIES * np.exp(log_likelihood - log_likelihood.max())
    return (
        probabilities / probabilities.sum(),
        mean[observed_count:] + (residual[:, None] @ gain)[:, 0],
        prior[:, observed_count:, observed_count:] - gain.mT @ gain,
    )


def _compute_exposure_quantiles(
    law: ParisLaw,
    current_mm: float,
    nominal_exposure: Floats,
    mean: Floats,
    covariance: Floats,
    deviates: Floats,
) -> Floats:
    """Return quantiles of the exposure to the limit, which is a sum of lognormal variables.

    Each is the conditional mean of the sum given its linearisation. This slightly underestimates the
    variance, and needs no sampling. `mean` and `covariance` are those of `_compute_posterior`, and the result
    has shape (3, deviates).
    """
    gradient = np.append(nominal_exposure, law.compute_inverse_rate(np.array([current_mm]))) * np.exp(
        np.column_stack([mean[:, :-1], mean[:, 0]])
    )
    direction = np.matvec(covariance, gradient)
    direction /= np.sqrt(np.vecdot(gradient, direction))[:, None]
    values = mean[:, None] + deviates[:, None] * direction[:, None]
    residual_variance = covariance.diagonal(axis1=1, axis2=2) - direction**2
    factors = np.exp(values[..., :-1] + residual_variance[:, None, :-1] / 2)
    true_mm = np.maximum(current_mm - values[..., -1], current_mm / 5)
    terms = law.compute_quadrature(true_mm.ravel(), np.full(true_mm.size, current_mm))[1]
    size_error_exposure = terms.sum(axis=1).reshape(true_mm.shape)
    quantiles: Floats = np.sort(factors @ nominal_exposure + factors[..., 0] * size_error_exposure)
    return quantiles


def _list_caveats(
    history: CrackHistory, knots: Knots, limit_mm: float, population: Population, probabilities: Floats
) -> list[str]:
    caveats = []
    if not knots.segment_count or len(history) < _MIN_READING_COUNT:
        caveats.append(
            "too little growth was measured: the forecast rests on the prior, and is valid only for its loads"
        )
    if population.specimen_count and probabilities[-1] > 0.5:
        caveats.append("the crack does not grow as the reference specimens did")
    if population.specimen_count and math.log(limit_mm / 1.1) > population.log_size_range[1]:
        caveats.append(f"the prior has sizes only up to {math.exp(population.log_size_range[1]):.4g} mm")
    if knots.outlier_count:
        subject = "sizes were" if knots.outlier_count > 1 else "size was"
        caveats.append(f"{knots.outlier_count} outlying {subject} excluded")
    return caveats
