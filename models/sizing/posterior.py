"""Convert a likelihood on a grid of sizes to a posterior median and its 95% interval."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.intervals import INTERVAL_PROBABILITIES, Z_SCORE_95, Interval, find_quantile
from lambwatch.models.jit import ensure_contiguous, jit_helper, jit_holding_gil
from lambwatch.models.vector_math import compute_exp

_FINE_STEP_COUNT = 320
_COARSE_STEP_COUNT = 60
_FINE_FRACTIONS = np.linspace(0, 1, _FINE_STEP_COUNT + 1)
_COARSE_FRACTIONS = np.linspace(0, 1, _COARSE_STEP_COUNT + 1)[1:]
# A calibration is valid slightly beyond its largest label, up to this multiple of it.
_CALIBRATION_MARGIN = 1.1
_EXTRAPOLATION_PRIOR_FACTOR = 0.15
_SHRINKAGE_PRIOR_FACTOR = 0.02
_MAX_MISFIT = 16.0
_MAX_POWER_RATIO = 2.0
# This floor keeps the exponential clear of underflow.
_MIN_LOG_RATIO = -600.0


@dataclass(frozen=True, eq=False)
class SizeLikelihood:
    """The agreement of one reading with each size of a grid. Each field has shape (sizes,).

    Attributes:
        log_likelihood: The log likelihood, up to a constant.
        misfit: The mean squared standardised residual.
        power_ratio: The squared norm of the predicted features divided by that of the reading.
        label_sd: The standard deviation that errors in the labels add to a size estimate.
    """

    log_likelihood: Floats
    misfit: Floats
    power_ratio: Floats
    label_sd: Floats


@dataclass(frozen=True)
class SizeEstimate:
    """The result of sizing one reading."""

    size: Interval
    log_odds: float
    """The log odds of a crack against no crack, from this reading alone."""
    is_beyond_calibration: bool
    """Whether the size exceeds the calibrated range. If so, only `size.low` is reliable."""
    misfit: float
    """The mean squared standardised residual at the estimate. It is about 1 when the model fits."""
    is_explained: bool
    """Whether any size explains the reading. The posterior cannot show this, since it always sums to 1."""
    load_kn: Interval | None = None
    """The estimated load, if load is an input of the model and the reading had none."""
    likelihood: SizeLikelihood | None = field(default=None, compare=False, repr=False)
    """The likelihood on the model's grid, for fusion with other burst frequencies."""


def compute_relative_likelihood(log_likelihood: Floats) -> Floats:
    """Return exp(log_likelihood) scaled to a maximum of 1. Every element is positive."""
    return np.exp(np.maximum(log_likelihood - log_likelihood.flat[log_likelihood.argmax()], _MIN_LOG_RATIO))


@jit_helper
def compute_posterior_mass(prior: Floats, log_likelihood: Floats) -> Floats:
    """Return `prior` times `compute_relative_likelihood(log_likelihood)`, in a numba kernel."""
    mass, maximum = np.empty(len(prior)), -math.inf
    for value in log_likelihood:
        maximum = max(maximum, value)
    for i in range(len(mass)):
        mass[i] = prior[i] * compute_exp(max(log_likelihood[i] - maximum, _MIN_LOG_RATIO))
    return mass


@dataclass(frozen=True, eq=False)
class SizeGrid:
    """The candidate sizes and their prior: fine over the calibrated range, and coarse beyond it.

    Attributes:
        max_labelled_size: The largest labelled size.
        max_size: The grid ends here, or at twice the largest labelled size if that is more.
        undamaged_probability: The prior probability of a size of exactly 0.
    """

    max_labelled_size: float
    max_size: float
    undamaged_probability: float

    @cached_property
    def sizes(self) -> Floats:
        """The candidate sizes, ascending from 0."""
        fine_end = _CALIBRATION_MARGIN * self.max_labelled_size
        coarse_ratio = max(self.max_size, 2 * self.max_labelled_size) / fine_end
        return fine_end * np.concatenate([_FINE_FRACTIONS, coarse_ratio**_COARSE_FRACTIONS])

    @cached_property
    def edges(self) -> Floats:
        """The upper edge of each size's cell, (sizes,). The first cell contains only 0."""
        return np.concatenate([[0], (self.sizes[1:-1] + self.sizes[2:]) / 2, self.sizes[-1:]])

    @cached_property
    def prior(self) -> Floats:
        """The prior mass of each cell: uniform in the calibrated range, then lower and falling as size^-3."""
        decay = self.max_labelled_size / np.maximum(self.sizes, self.max_labelled_size)
        mass: Floats = self._cell_widths * decay**2 * decay
        mass[_FINE_STEP_COUNT + 1 :] *= _EXTRAPOLATION_PRIOR_FACTOR
        mass *= (1 - self.undamaged_probability) / mass.sum()
        mass[0] = self.undamaged_probability
        return mass

    def compute_estimate(self, likelihood: SizeLikelihood, recent_size: Interval | None) -> SizeEstimate:
        """Summarise posterior = prior * likelihood. `recent_size` is the estimate of recent inspections."""
        if likelihood.log_likelihood.shape != self.sizes.shape:
            raise DataError(f"the likelihood must have one value for each of the {len(self.sizes)} sizes")
        log_odds, estimate, low, high, index = _summarize_posterior(
            ensure_contiguous(likelihood.log_likelihood),
            self.sizes,
            self.edges,
            self.prior,
            self._uniform_prior,
            *_compute_prior_limits(recent_size),
        )
        # Label error shifts the whole calibration curve, so it adds to each side in quadrature.
        label_margin = Z_SCORE_95 * likelihood.label_sd.item(index)
        low = max(estimate - math.hypot(estimate - low, label_margin), 0.0)
        high = estimate + math.hypot(high - estimate, label_margin)
        is_beyond_calibration = estimate > _CALIBRATION_MARGIN * self.max_labelled_size
        misfit = likelihood.misfit.item(index)
        if is_beyond_calibration:
            # Far from the labels the variance is so large that any reading has a small misfit. So test
            # instead that the reading's change is not much smaller than that of the largest label.
            low = min(low, self.max_labelled_size)
            is_explained = (
                likelihood.power_ratio[round(_FINE_STEP_COUNT / _CALIBRATION_MARGIN)] < _MAX_POWER_RATIO
            )
        else:
            is_explained = misfit < _MAX_MISFIT
        size = Interval(estimate, low, high)
        return SizeEstimate(
            size, log_odds, is_beyond_calibration, misfit, bool(is_explained), None, likelihood
        )

    @cached_property
    def _uniform_prior(self) -> Floats:
        """The prior without its decay beyond the calibrated range."""
        return np.asarray(np.maximum(self._cell_widths * (self.prior[2] / self._cell_widths[2]), self.prior))

    @cached_property
    def _cell_widths(self) -> Floats:
        widths = self.edges.copy()
        widths[1:] -= self.edges[:-1]
        return widths


def _compute_prior_limits(recent_size: Interval | None) -> tuple[float, float]:
    """Return the sizes below which the prior is uniform, and below which it is discounted.

    A crack does not shrink, and grows from `recent_size`. The model's error at one size recurs at the next
    inspection, so multiplying likelihoods over time would count it repeatedly. The recent size therefore only
    discounts sizes well below it. That decides between distant modes, and is weak enough for later readings
    to override one outlier.
    """
    if recent_size is None:
        return 0.0, 0.0
    width = recent_size.high - recent_size.low
    return float(min(recent_size.high + width, 2 * recent_size.estimate)), float(recent_size.low - width)


_find_quantile_jit = jit_helper(find_quantile)


@jit_holding_gil
def _summarize_posterior(
    log_likelihood: Floats,
    sizes: Floats,
    edges: Floats,
    prior: Floats,
    uniform_prior: Floats,
    uniform_limit: float,
    shrinkage_limit: float,
) -> tuple[float, float, float, float, int]:
    """Return the log odds of a crack, the fields of the size's `Interval`, and the index of its median.

    The limits are those of `_compute_prior_limits`, and do not affect the odds.
    """
    mass, cracked_mass = compute_posterior_mass(prior, log_likelihood), 0.0
    for i in range(1, len(mass)):
        cracked_mass += mass[i]
    log_odds = math.log(cracked_mass / (mass[0] + 1e-300))
    for i in range(len(mass)):
        mass[i] *= uniform_prior[i] / prior[i] if sizes[i] < uniform_limit and prior[i] else 1.0
        mass[i] *= _SHRINKAGE_PRIOR_FACTOR if sizes[i] < shrinkage_limit else 1.0
    # The sums without the undamaged cell are separate, because its mass can exceed theirs by 1e260.
    cumulative_mass, cracked_cumulative_mass, cracked_mass = np.empty(len(mass)), np.empty(len(mass)), 0.0
    for i in range(len(mass)):
        cracked_mass += mass[i] if i else 0.0
        cumulative_mass[i], cracked_cumulative_mass[i] = mass[0] + cracked_mass, cracked_mass
    estimate = _find_quantile_jit(edges, cumulative_mass, INTERVAL_PROBABILITIES[0])
    low = _find_quantile_jit(edges, cumulative_mass, INTERVAL_PROBABILITIES[1])
    high = _find_quantile_jit(edges, cumulative_mass, INTERVAL_PROBABILITIES[2])
    if low == 0:
        # However probable "no crack" is, a crack below the detection limit is never ruled out.
        high = max(high, _find_quantile_jit(edges, cracked_cumulative_mass, INTERVAL_PROBABILITIES[0]))
    index = 0
    for i in range(len(edges) - 1):
        index += edges[i] < estimate
    return log_odds, estimate, low, high, index
