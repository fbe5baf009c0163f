"""The extra variance of an index's curve when there are fewer than five measured states.

The fitted model takes a simulation's gain as known and its discrepancy as small. Few states test neither.
"""

from typing import NamedTuple

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.few_states import count_effective_states
from lambwatch.models.gp.kernels import compute_matern52


class Discrepancy(NamedTuple):
    """A Matern 5/2 process. `sd` is a fraction of an index's range, and `length` of the size range."""

    sd: float
    length: float


SIMULATED_DISCREPANCY = Discrepancy(0.25, 0.35)
UNSIMULATED_DISCREPANCY = Discrepancy(0.8, 0.3)
# A variance that is large between states pulls estimated sizes towards the states, so sizing uses less.
SIZING_DISCREPANCY = Discrepancy(0.12, 0.5)
_GAIN_SD, _LINE_SD = 0.7, 1.0
# From five states the fitted model's intervals are calibrated without this variance.
_STATE_COUNTS, _WEIGHTS = (3.0, 4.0, 5.0), (1.0, 0.9, 0.0)


def compute_few_state_variance(
    sizes: Floats, mean: Floats, measured_sizes: Floats, scatter: Floats, discrepancy: Discrepancy
) -> Floats:
    """Return the variance (sizes, indices) to add about the fitted `mean` (sizes, indices).

    It is the posterior variance, given observations at `measured_sizes` with variance `scatter` (indices,),
    of a straight line plus an error in the gain of `mean` plus the `discrepancy`.
    """
    measured_sizes = np.unique(measured_sizes)
    weight = np.interp(count_effective_states(measured_sizes[:, None]), _STATE_COUNTS, _WEIGHTS)
    if not weight:
        return np.zeros_like(mean)
    sd, length = discrepancy
    state_count, all_sizes = len(measured_sizes), np.concatenate([measured_sizes, sizes])
    common_covariance = _LINE_SD**2 * (1 + np.outer(measured_sizes, all_sizes))
    common_covariance += sd**2 * compute_matern52(np.abs(measured_sizes[:, None] - all_sizes) / length)
    variance = np.empty_like(mean)
    for index, curve in enumerate(mean.T):
        gain = _GAIN_SD * np.interp(all_sizes, sizes, curve)
        covariance = common_covariance + np.outer(gain[:state_count], gain)
        observed_covariance = covariance[:, :state_count] + (scatter[index] + 1e-9) * np.eye(state_count)
        cross_covariance = covariance[:, state_count:]
        prior_variance = _LINE_SD**2 * (1 + sizes**2) + sd**2 + gain[state_count:] ** 2
        variance[:, index] = prior_variance - (
            cross_covariance * np.linalg.solve(observed_covariance, cross_covariance)
        ).sum(axis=0)
    return float(weight) * np.maximum(variance, 0.0)
