"""Detects clipping from the number of raw samples at a record's minimum or maximum."""

import numpy as np

from lambwatch.models.array_types import Ints, Singles
from lambwatch.models.jit import jit_helper, jit_holding_gil


@jit_holding_gil
def find_extremes(record: Singles) -> tuple[float, float]:
    """Return the minimum and maximum of `record`. If a sample is NaN, one of the two is NaN."""
    bits, limits = record.view(np.int32), np.empty(2, np.float32)
    low, high = np.int32(2**31 - 1), np.int32(-(2**31))
    for n in range(len(bits)):
        low, high = min(low, _to_sortable_bits(bits[n])), max(high, _to_sortable_bits(bits[n]))
    limits.view(np.int32)[0], limits.view(np.int32)[1] = _to_sortable_bits(low), _to_sortable_bits(high)
    return limits[0], limits[1]


@jit_holding_gil
def count_extreme_samples(signals: Singles, start: int) -> Ints:
    """Count the samples from index `start` that equal their row's minimum or maximum. Shape (rows,)."""
    counts = np.zeros(len(signals), np.int64)
    for row in range(len(signals)):
        record, count = signals[row, start:], np.float32(0)
        low, high = find_extremes(record)
        for n in range(len(record)):
            count += np.float32(1) if (record[n] == low) | (record[n] == high) else np.float32(0)
        counts[row] = count
    return counts


@jit_helper
def _to_sortable_bits(bits: np.int32) -> np.int32:
    """Map a float's bits to an integer with the same ordering. The map is its own inverse.

    The compiler vectorises the minimum and maximum of integers, but not of floats.
    """
    return np.int32(bits ^ 0x7FFFFFFF if bits < 0 else bits)
