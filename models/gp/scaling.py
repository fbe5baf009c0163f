"""Normalise inputs and outputs, so that the priors and the fit do not depend on the units of the data."""

from dataclasses import dataclass, replace

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.sufficient_statistics import StateStatistics
from lambwatch.models.gp.validation import MAX_MAGNITUDE

_MIN_SCALE = 1 / MAX_MAGNITUDE
# Levels whose scales are within this factor are assumed to be in the same units.
_SAME_UNITS_RATIO = 2.0
# Few states can have nearly equal values by chance, so a scale this many times smaller is still no evidence.
_CHANCE_RATIO = 50.0
# The normalised trend must vary this much over the high-fidelity states for the scales to be comparable.
_MIN_TREND_RMS = 0.3


@dataclass(frozen=True)
class Normalization:
    """The affine map value = offset + scale * normalised value. Both fields have shape (columns,)."""

    offset: Floats
    scale: Floats

    def normalize_values(self, values: Floats) -> Floats:
        """Return the normalised `values`, (n, columns)."""
        return (values - self.offset) / self.scale


def normalize_states(states: StateStatistics, x: Normalization, y: Normalization) -> StateStatistics:
    """Return `states` in normalised units. The merge grid is not converted, so use them only for fitting."""
    return replace(
        states,
        x=x.normalize_values(states.x),
        mean=y.normalize_values(states.mean),
        scatter=states.scatter / y.scale**2,
    )


def fit_input_normalization(low: StateStatistics, high: StateStatistics) -> Normalization:
    """Return the map of the inputs of both levels onto [0, 1]. A constant column has scale 1."""
    x = np.vstack([low.x, high.x])
    span = np.ptp(x, axis=0)
    return Normalization(x.min(axis=0), np.where(span > 0, np.maximum(span, _MIN_SCALE), 1.0))


def fit_output_normalization(states: StateStatistics, zero_mean: bool) -> Normalization:
    """Return each path's mean and RMS deviation. A constant path is scaled by its magnitude, or else by 1."""
    offset = np.zeros(states.mean.shape[1]) if zero_mean else states.mean.mean(axis=0)
    scale, magnitude = _compute_rms_deviation(states, offset), np.abs(offset)
    if len(states) == 1:
        # The scatter of one state is noise, and does not bound how much the function varies.
        scale = np.maximum(scale, magnitude)
    scale = np.where(scale > 1e-13 * magnitude, scale, np.where(magnitude > 0, magnitude, 1.0))
    return Normalization(offset, np.maximum(scale, _MIN_SCALE))


def fit_high_normalization(
    high: StateStatistics, trend: Floats, low: Normalization, zero_mean: bool, few_state_weight: float
) -> Normalization:
    """Return the normalisation `low`, rescaled only as far as the data show the levels to differ in scale.

    `trend` (paths, n) is the normalised low-fidelity function at the high-fidelity states. A few close states
    have a small RMS deviation, and scaling by that would make the model overconfident far from them.
    """
    if not len(high):
        return low
    high_mean, trend_mean = (0.0, 0.0) if zero_mean else (high.mean.mean(axis=0), trend.mean(axis=1))
    trend_rms = np.sqrt(((trend.T - trend_mean) ** 2).mean(axis=0))
    high_rms = _compute_rms_deviation(high, high_mean) / low.scale
    is_comparable = (trend_rms > _MIN_TREND_RMS) & (high_rms > 0)
    ratio = np.where(
        is_comparable, high_rms / np.maximum(trend_rms, _MIN_TREND_RMS), np.maximum(high_rms, 1.0)
    )
    ratio = np.where(ratio > _CHANCE_RATIO**-few_state_weight, np.maximum(ratio, 1.0), ratio)
    scale = np.maximum(
        low.scale * ratio / np.clip(ratio, 1 / _SAME_UNITS_RATIO, _SAME_UNITS_RATIO), _MIN_SCALE
    )
    return Normalization(high_mean - scale * trend_mean, scale)


def _compute_rms_deviation(states: StateStatistics, offset: Floats | float) -> Floats:
    """Return the RMS deviation (paths,) of the rows from `offset`, with equal weight for each state."""
    squares = (states.mean - offset) ** 2 + states.scatter / states.count[:, None]
    return np.asarray(np.sqrt(squares.mean(axis=0)))
