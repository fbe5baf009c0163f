"""The weight of the wide prior that applies when there are too few high-fidelity states.

An offset and a scale factor fit any two states exactly, so two states carry no information on the discrepancy
between the levels, and the next few carry little. The posterior mode of its variance is then far below the
posterior mean, which is what predictions need.
"""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.kernels import compute_scaled_distance, compute_squared_exponential

# Inputs closer than this fraction of the range act as replicates of one state.
_CLUSTER_RADIUS = 0.03
_STATE_COUNTS = (4.0, 5.0, 7.0)
_WEIGHTS = (1.0, 0.4, 0.0)


def count_effective_states(x: Floats) -> float:
    """Return the number of separate clusters among inputs x (n, d) that are scaled to a range of 1."""
    correlation = compute_squared_exponential(
        compute_scaled_distance(x, x, np.full(x.shape[1], _CLUSTER_RADIUS))
    )
    return float((1 / correlation.sum(axis=1)).sum())


def compute_few_state_weight(x: Floats) -> float:
    """Return 1 if x (n, d), scaled to a range of 1, has up to four effective states, and 0 from seven."""
    return float(np.interp(count_effective_states(x), _STATE_COUNTS, _WEIGHTS))
