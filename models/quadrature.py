"""Deterministic quadrature on one-dimensional grids and discrete distributions."""

import numpy as np

from lambwatch.models.array_types import Floats, Ints


def compute_cell_edges(nodes: Floats) -> Floats:
    """Return the n + 1 cell edges of n nodes: the midpoints, with the first and last node as outer edges."""
    return np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])


def resample_systematically(mass: Floats, count: int) -> Ints:
    """Return `count` flat indices into `mass`, at equal steps of its cumulative sum.

    This is systematic resampling with a fixed offset, so the result has no sampling noise.
    """
    cumulative_mass = mass.cumsum()
    return np.asarray(
        np.searchsorted(cumulative_mass, (np.arange(count) + 0.5) / count * cumulative_mass[-1])
    )
