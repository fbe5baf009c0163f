"""Image interpolation by a slightly smoothing cubic B-spline, which has little interpolation bias.

A spline is a padded image of B-spline coefficients.
"""

from typing import Any

import numpy as np

from lambwatch.models.array_types import Singles
from lambwatch.models.dic.padded_image import PADDING
from lambwatch.models.dic.simd import (
    LANE_COUNT,
    clip_negative,
    gather_four_columns,
    load_vector,
    make_vector,
    round_down,
    store_vector,
)
from lambwatch.models.jit import jit_helper, jit_releasing_gil

SPLINE_TAPS = (-0.1, 0.2, 0.8, 0.2, -0.1)
"""The filter from pixels to spline coefficients."""
WEIGHT_SUM = 6.0
"""The interpolation weights are not normalised, which saves multiplications."""


def interpolate_image(spline: Singles, origin: tuple[int, int], x: Singles, y: Singles) -> Singles:
    """Interpolate `spline` at the positions `x`, `y`, which are relative to the pixel `origin` (x, y).

    A nearby `origin` preserves the precision of float32. The positions must be inside the image.
    """
    padded_count = -(-x.size // LANE_COUNT) * LANE_COUNT
    values = np.empty(padded_count, dtype=np.float32)
    index = (origin[1] + PADDING) * spline.shape[1] + origin[0] + PADDING
    _interpolate_arrays(spline, index, np.resize(x, padded_count), np.resize(y, padded_count), values)
    return values[: x.size].reshape(x.shape) / np.float32(WEIGHT_SUM**2)


@jit_releasing_gil
def _interpolate_arrays(spline: Singles, index: int, x: Singles, y: Singles, values: Singles) -> None:
    for start in range(0, len(values), LANE_COUNT):
        store_vector(
            values, start, interpolate_points(spline, index, load_vector(x, start), load_vector(y, start))
        )


@jit_helper
def compute_weights(t: Any) -> Any:
    """Return `WEIGHT_SUM` times the B-spline weights of the 5 coefficients around an offset t in [-1, 1]."""
    square = t * t
    cube = square * t
    last = clip_negative(cube)
    first = last - cube
    outer = first + last
    even, odd = square * 3.0 + 1.0 - outer * 2.0, t * 3.0 - cube
    return first, even - odd, WEIGHT_SUM - even * 2.0 - outer, even + odd, last


@jit_helper
def interpolate_points(spline: Singles, index: int, x: Any, y: Any) -> Any:
    """Interpolate one SIMD vector of arbitrary positions `x`, `y`, relative to the pixel at flat `index`.

    The values are scaled by `WEIGHT_SUM`^2.
    """
    columns, rows = round_down(x), round_down(y)
    # The first of the five weights is 0 for a non-negative offset.
    _, x0, x1, x2, x3 = compute_weights(x - columns)
    _, y0, y1, y2, y3 = compute_weights(y - rows)
    value = make_vector(0)
    index -= spline.shape[1] + 1
    for weight in (y0, y1, y2, y3):
        c0, c1, c2, c3 = gather_four_columns(spline, index, rows, columns)
        value += weight * (x0 * c0 + x1 * c1 + x2 * c2 + x3 * c3)
        index += spline.shape[1]
    return value
