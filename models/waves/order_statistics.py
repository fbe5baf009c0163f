"""Medians and ranks. `np.median` is slow to call from Python, and slow to compile in a kernel."""

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Floats
from lambwatch.models.jit import jit_helper


def compute_row_medians[Scalar: np.floating](records: NDArray[Scalar]) -> NDArray[Scalar]:
    """Return the median of each row of `records`, with shape (rows, 1)."""
    ordered, count = np.sort(records), records.shape[1]
    return np.asarray((ordered[:, (count - 1) // 2, None] + ordered[:, count // 2, None]) / 2)


@jit_helper
def select_ranked(values: Floats, rank: int) -> float:
    """Return `sorted(values)[rank]` by quickselect, which reorders `values`."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[rank], low, high
        while left <= right:
            while values[left] < pivot:
                left += 1
            while pivot < values[right]:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if right < rank:
            low = left
        if rank < left:
            high = right
    return float(values[rank])


@jit_helper
def compute_median(values: Floats) -> float:
    """Return the median of `values`, which is not empty and is reordered."""
    return (select_ranked(values, (len(values) - 1) // 2) + select_ranked(values, len(values) // 2)) / 2
