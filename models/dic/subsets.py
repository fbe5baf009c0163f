"""The subsets of a reference image, and the part of their least-squares problems that depends only on it.

With X and Y measured from a subset's centre, the difference between the images is modelled in the basis

    B = (1, f, fx, fx X, fx Y, fy, fy X, fy Y)

where f is the reference image. The first two terms absorb brightness and contrast, and the others are the
derivatives with respect to the warp. Each subset stores the last six rows of the inverse of sum(B B^T).
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from lambwatch.models.array_types import Bools, Ints, Singles
from lambwatch.models.dic.padded_image import PREFETCH_DISTANCE_PX, allocate_aligned, compute_flat_index
from lambwatch.models.dic.simd import LANE_COUNT, load_vector, make_vector, prefetch, store_vector, sum_lanes
from lambwatch.models.dic.smoothed_image import load_initial_rows, load_smoothed_row
from lambwatch.models.dic.specimen_mask import compute_subset_weights
from lambwatch.models.jit import jit_helper, jit_releasing_gil

BASIS_SIZE = 8
# Layout of a row of `Subsets.statistics`: six rows of the inverse Gram matrix, the pixel count, the mean of
# f, and sum((f - mean)^2).
COUNT, MEAN, ENERGY, _STATISTIC_COUNT = range(6 * BASIS_SIZE, 6 * BASIS_SIZE + 4)
_MIN_RELATIVE_ENERGY = 1e-6
"""Below this fraction of sum(f^2), the energy is rounding error."""
_MIN_RELATIVE_PIVOT = 1e-4

_BASIS_TERMS = [("1", 0, 0), ("f", 0, 0)] + [
    (gradient, *powers) for gradient in ("fx", "fy") for powers in ((0, 0), (1, 0), (0, 1))
]
"""The image, the power of X and the power of Y of each term of B."""
_COLUMN_SUM_NAMES = [
    (*images, y_power)
    for images in combinations_with_replacement(("1", "f", "fx", "fy"), 2)
    for y_power in range(1 + sum(image in ("fx", "fy") for image in images))
]
"""The two images and the power of Y whose product is summed in each row of the column sums."""
_GRAM_ENTRIES = np.array(
    [
        (i, j, _COLUMN_SUM_NAMES.index((image_i, image_j, y_power_i + y_power_j)), x_power_i + x_power_j)
        for (i, (image_i, x_power_i, y_power_i)), (j, (image_j, x_power_j, y_power_j)) in (
            combinations_with_replacement(enumerate(_BASIS_TERMS), 2)
        )
    ],
    dtype=np.uint32,
)
"""Per entry of the upper triangle: its row and column, its row of the column sums, and its power of X."""


class Subsets(NamedTuple):
    """A reference image and its subsets, as the kernels read them."""

    spline: Singles
    """The B-spline coefficients of f, as a padded image."""
    rows: int
    columns: int
    size: int
    x: Ints
    """The centres of the subsets, shape (points,)."""
    y: Ints
    x_powers: Singles
    """1, X and X^2 along a row of a subset, padded with zeros to whole SIMD vectors."""
    weights: Singles
    """The flat pixel weights from `compute_subset_weights`."""
    weight_offsets: Ints
    """The index in `weights` at which each subset's weights start; 0 if the subset is complete."""
    statistics: Singles
    """Shape (points, `_STATISTIC_COUNT`)."""


def build_subsets(spline: Singles, material: Bools, x: Ints, y: Ints, size: int, usable: Bools) -> Subsets:
    """Prepare the subsets of `spline` that have the side `size` and the centres `x`, `y`.

    Clears `usable`, shape (points,), where a subset has too little `material` or texture to determine a warp.
    """
    x_powers = np.zeros((3, -(-size // LANE_COUNT) * LANE_COUNT), dtype=np.float32)
    x_powers[:, :size] = (np.arange(size) - size // 2) ** np.arange(3)[:, None]
    weights = compute_subset_weights(material, x, y, size, usable)
    statistics = np.empty((len(x), _STATISTIC_COUNT), dtype=np.float32)
    rows, columns = material.shape
    subsets = Subsets(spline, rows, columns, size, x, y, x_powers, *weights, statistics)
    column_sums = np.zeros((len(_COLUMN_SUM_NAMES), spline.shape[1] + LANE_COUNT), dtype=np.float32)
    _compute_statistics(subsets, usable, column_sums, allocate_aligned((BASIS_SIZE, LANE_COUNT)))
    return subsets


@jit_releasing_gil
def _compute_statistics(subsets: Subsets, usable: Bools, column_sums: Singles, gram: Singles) -> None:
    """Fill `subsets.statistics` and update `usable`. `column_sums` and `gram` are scratch space.

    Complete subsets in one row overlap, so they share the sums over the image's columns.
    """
    size, x_powers = subsets.size, subsets.x_powers
    summed_y, summed_start, summed_stop = -1, 0, 0
    for point in range(len(usable)):
        if not usable[point]:
            continue
        left, y, weight_offset = subsets.x[point] - size // 2, subsets.y[point], subsets.weight_offsets[point]
        if weight_offset or y != summed_y or not summed_start <= left <= summed_stop:
            summed_start = summed_stop = left
        summed_y = -1 if weight_offset else y
        while summed_stop < left + size:
            weight_index = weight_offset + summed_stop - left if weight_offset else 0
            weight_stride = x_powers.shape[1] if weight_offset else 0
            _sum_columns(
                subsets.spline,
                summed_stop,
                y,
                size,
                subsets.weights,
                weight_index,
                weight_stride,
                column_sums,
            )
            summed_stop += LANE_COUNT
        for entry in range(len(_GRAM_ENTRIES)):
            sums_index = _GRAM_ENTRIES[entry, 2] * column_sums.shape[1] + left
            power_index, total = _GRAM_ENTRIES[entry, 3] * x_powers.shape[1], make_vector(0)
            for column in range(0, size, LANE_COUNT):
                sums = load_vector(column_sums, sums_index + column)
                total += sums * load_vector(x_powers, power_index + column)
            i, j = _GRAM_ENTRIES[entry, 0], _GRAM_ENTRIES[entry, 1]
            gram[i, j] = gram[j, i] = sum_lanes(total)
        usable[point] = _invert_gram_matrix(gram, subsets.statistics, point)


@jit_helper
def _sum_columns(
    spline: Singles,
    left: int,
    centre_y: int,
    size: int,
    weights: Singles,
    weight_index: int,
    weight_stride: int,
    column_sums: Singles,
) -> None:
    """Fill one SIMD vector of `column_sums`, from the column `left`, with the sums over `size` rows.

    In an accumulator's name, x and y stand for fx and fy, and the digit is the power of Y.
    """
    stride = spline.shape[1]
    index, y = compute_flat_index(left, centre_y - size // 2, stride), make_vector(-(size // 2))
    count = f0 = x0 = x1 = y0 = y1 = ff0 = fx0 = fx1 = fy0 = fy1 = make_vector(0)
    xx0 = xx1 = xx2 = xy0 = xy1 = xy2 = yy0 = yy1 = yy2 = make_vector(0)
    previous_rows = load_initial_rows(spline, index)
    for _ in range(size):
        prefetch(spline, index + PREFETCH_DISTANCE_PX)
        # A weight is 0 or 1, so it equals its square.
        weight = load_vector(weights, weight_index)
        f, fx, fy, previous_rows = load_smoothed_row(spline, index, previous_rows)
        f, fx, fy = weight * f, weight * fx, weight * fy
        fx_y, fy_y = fx * y, fy * y
        count, f0, ff0 = count + weight, f0 + f, ff0 + f * f
        x0, x1, y0, y1 = x0 + fx, x1 + fx_y, y0 + fy, y1 + fy_y
        fx0, fx1, fy0, fy1 = fx0 + f * fx, fx1 + f * fx_y, fy0 + f * fy, fy1 + f * fy_y
        xx0, xx1, xx2 = xx0 + fx * fx, xx1 + fx * fx_y, xx2 + fx_y * fx_y
        xy0, xy1, xy2 = xy0 + fx * fy, xy1 + fx * fy_y, xy2 + fx_y * fy_y
        yy0, yy1, yy2 = yy0 + fy * fy, yy1 + fy * fy_y, yy2 + fy_y * fy_y
        index, weight_index, y = index + stride, weight_index + weight_stride, y + 1
    # The order is that of `_COLUMN_SUM_NAMES`.
    for total in (
        count,
        f0,
        x0,
        x1,
        y0,
        y1,
        ff0,
        fx0,
        fx1,
        fy0,
        fy1,
        xx0,
        xx1,
        xx2,
        xy0,
        xy1,
        xy2,
        yy0,
        yy1,
        yy2,
    ):
        store_vector(column_sums, left, total)
        left += column_sums.shape[1]


@jit_helper
def _invert_gram_matrix(gram: Singles, statistics: Singles, point: int) -> bool:
    """Fill the `statistics` of `point` from its Gram matrix, or return False if that is singular.

    Each row of `gram` is one SIMD vector: the matrix on the left, and space for its inverse on the right.
    The method is Gauss-Jordan elimination.
    """
    statistics[point, COUNT], statistics[point, MEAN] = gram[0, 0], gram[0, 1] / gram[0, 0]
    min_pivot = _MIN_RELATIVE_ENERGY * gram[1, 1]
    for i in range(BASIS_SIZE):
        for j in range(BASIS_SIZE):
            gram[i, BASIS_SIZE + j] = i == j
    for i in range(BASIS_SIZE):
        if i == 1:
            statistics[point, ENERGY] = gram[1, 1]
        elif i == 2:
            min_pivot = _MIN_RELATIVE_PIVOT * (gram[2, 2] + gram[5, 5])
        if i and not gram[i, i] > min_pivot > 0:
            return False
        pivot_row = load_vector(gram, i * LANE_COUNT) * (np.float32(1) / gram[i, i])
        for row in range(BASIS_SIZE):
            store_vector(
                gram, row * LANE_COUNT, load_vector(gram, row * LANE_COUNT) - gram[row, i] * pivot_row
            )
        store_vector(gram, i * LANE_COUNT, pivot_row)
    for i in range(6):
        for j in range(BASIS_SIZE):
            statistics[point, i * BASIS_SIZE + j] = gram[2 + i, BASIS_SIZE + j]
    return True
