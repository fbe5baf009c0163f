"""The part of the fitted noise variance that may be short-range variation of the function.

Without replicates or close neighbours, the likelihood cannot distinguish noise from variation that the kernel
does not represent. The posterior variance decreases with the state count, but that variation remains in the
error of the mean.
"""

import numpy as np
import scipy

from lambwatch.models.gp.kernels import compute_squared_exponential
from lambwatch.models.gp.scaling import Normalization
from lambwatch.models.gp.sufficient_statistics import StateStatistics

# The mean of a uniform prior on the fraction, which applies if the design gives no information on it.
_MAX_FRACTION = 0.5
# As a fraction of the input range. States within this radius distinguish noise from variation.
_NEIGHBOUR_RADIUS = 0.05
# The fraction rises linearly between these counts. With fewer states the posterior averages little noise.
_STATE_COUNTS = (20, 80)
_MAX_QUERY_STATES = 512


def compute_unresolved_fraction(states: StateStatistics, inputs: Normalization) -> float:
    """Return the fraction, 0 to 0.5, of the noise variance of `states` to add to the predicted variance.

    `inputs` scales the inputs to a range of 1. The fraction is 0 with two or more rows per state on average.
    """
    state_count = len(states)
    if state_count <= _STATE_COUNTS[0] or states.degrees_of_freedom >= state_count:
        return 0.0
    x = inputs.normalize_values(states.x)
    # The nearest point is the query itself, so the second is its neighbour.
    distances, _ = scipy.spatial.KDTree(x).query(x[states.sample_indices(_MAX_QUERY_STATES)], k=[2])
    sparsity = 1 - compute_squared_exponential(distances / _NEIGHBOUR_RADIUS).mean()
    replicate_weight = 1 - states.degrees_of_freedom / state_count
    return float(np.interp(state_count, _STATE_COUNTS, (0.0, _MAX_FRACTION)) * sparsity * replicate_weight)
