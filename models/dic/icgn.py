"""Inverse-compositional Gauss-Newton (IC-GN) matching of one subset.

It minimises the zero-normalised sum of squared differences between the reference f and the warped deformed
image g. A warp is p = (u, du/dx, du/dy, v, dv/dx, dv/dy). With the basis B of `subsets`, each iteration
computes

    (brightness, contrast, d) = sum(B B^T)^-1 sum(B (g - f))
    p <- p composed with the inverse of d
"""

import math

from lambwatch.models.array_types import Floats, Singles
from lambwatch.models.dic.affine_resampling import resample_strip
from lambwatch.models.dic.padded_image import compute_flat_index
from lambwatch.models.dic.simd import (
    LANE_COUNT,
    load_vector,
    make_vector,
    prefetch,
    sum_lanes,
)
from lambwatch.models.dic.smoothed_image import GRADIENT_SCALE, load_initial_rows, load_smoothed_row
from lambwatch.models.dic.subsets import BASIS_SIZE, COUNT, ENERGY, MEAN, Subsets
from lambwatch.models.jit import jit_helper

OUTSIDE = -2.0
"""The quality code of a subset that is outside the deformed image."""
_MAX_ITERATIONS = 20
_CONVERGENCE_PX = 0.03


@jit_helper
def refine_warp(
    subsets: Subsets, point: int, spline: Singles, warp: Floats, prefetch_offset: int, strip: Singles
) -> float:
    """Refine `warp` in place, and return the correlation coefficient.

    Returns 0 if the iteration does not converge, and `OUTSIDE` if the initial warp leaves the image.
    `prefetch_offset` is the distance along x to pixels that later subsets will need, and `strip` is from
    `allocate_strip`. With e = g - f, the accumulators sum_e, sum_ee and sum_fe sum e, e^2 and f e, and b0 to
    b5 sum the other terms of B e.
    """
    reference, x_powers, statistics, size = subsets.spline, subsets.x_powers, subsets.statistics, subsets.size
    stride, half_size = spline.shape[1], size // 2
    corner_index = compute_flat_index(subsets.x[point] - half_size, subsets.y[point] - half_size, stride)
    weight_offset = subsets.weight_offsets[point]
    weight_stride = x_powers.shape[1] if weight_offset else 0
    count, reference_energy = statistics[point, COUNT], statistics[point, ENERGY]
    u, ux, uy, v, vx, vy = warp[0], warp[1], warp[2], warp[3], warp[4], warp[5]
    for iteration in range(_MAX_ITERATIONS):
        x0, y0 = subsets.x[point] + u, subsets.y[point] + v
        extent_x, extent_y = half_size * (abs(1 + ux) + abs(uy)) + 1, half_size * (abs(vx) + abs(1 + vy)) + 1
        if not (
            extent_x <= x0 <= subsets.columns - 1 - extent_x and extent_y <= y0 <= subsets.rows - 1 - extent_y
        ):
            return 0.0 if iteration else OUTSIDE
        sum_e = sum_ee = sum_fe = b0 = b1 = b2 = b3 = b4 = b5 = make_vector(0)
        for column in range(0, size, LANE_COUNT):
            lane_mask, lane_x = (
                load_vector(x_powers, column),
                load_vector(x_powers, x_powers.shape[1] + column),
            )
            x = x0 + (column - half_size) * (1 + ux) - half_size * uy
            y = y0 + (column - half_size) * vx - half_size * (1 + vy)
            resample_strip(spline, x, y, (ux, uy, vx, vy), size, size - column, prefetch_offset, strip)
            index, weight_index = corner_index + column, weight_offset + column if weight_offset else 0
            row_y = make_vector(-half_size)
            sum_ex = sum_ey = make_vector(0)
            previous_rows = load_initial_rows(reference, index)
            for row in range(size):
                prefetch(reference, index + prefetch_offset)
                f, fx, fy, previous_rows = load_smoothed_row(reference, index, previous_rows)
                weight = load_vector(subsets.weights, weight_index) * lane_mask
                e = (load_vector(strip, row * LANE_COUNT) - f) * weight
                e_y = e * row_y
                sum_e, sum_ee, sum_fe = sum_e + e, sum_ee + e * e, sum_fe + e * f
                sum_ex, sum_ey, b2, b5 = sum_ex + e * fx, sum_ey + e * fy, b2 + e_y * fx, b5 + e_y * fy
                index, weight_index, row_y = index + stride, weight_index + weight_stride, row_y + 1
            b0, b1, b3, b4 = b0 + sum_ex, b1 + sum_ex * lane_x, b3 + sum_ey, b4 + sum_ey * lane_x
        total_e = sum_lanes(sum_e)
        covariance = reference_energy + sum_lanes(sum_fe) - statistics[point, MEAN] * total_e
        energy = 2 * covariance - reference_energy + sum_lanes(sum_ee) - total_e * total_e / count
        quality = covariance / math.sqrt(reference_energy * energy)
        if not (energy > 1e-3 * reference_energy and quality > min(0.2 + 0.1 * iteration, 0.6)):
            return 0.0
        d0 = d1 = d2 = d3 = d4 = d5 = 0.0
        step_scale = GRADIENT_SCALE * quality * reference_energy / covariance
        for j, term in enumerate((sum_e, sum_fe, b0, b1, b2, b3, b4, b5)):
            b = sum_lanes(term) * step_scale
            d0 += statistics[point, j] * b
            d1 += statistics[point, BASIS_SIZE + j] * b
            d2 += statistics[point, 2 * BASIS_SIZE + j] * b
            d3 += statistics[point, 3 * BASIS_SIZE + j] * b
            d4 += statistics[point, 4 * BASIS_SIZE + j] * b
            d5 += statistics[point, 5 * BASIS_SIZE + j] * b
        # Compose the warp with the inverse of the increment d.
        scale = 1 / ((1 + d1) * (1 + d5) - d2 * d4)
        ux, uy = ((1 + ux) * (1 + d5) - uy * d4) * scale - 1, (uy * (1 + d1) - (1 + ux) * d2) * scale
        vx, vy = (vx * (1 + d5) - (1 + vy) * d4) * scale, ((1 + vy) * (1 + d1) - vx * d2) * scale - 1
        u, v = u - (1 + ux) * d0 - uy * d3, v - vx * d0 - (1 + vy) * d3
        if (
            d0 * d0 + d3 * d3 + half_size * half_size / 12 * (d1 * d1 + d2 * d2 + d4 * d4 + d5 * d5)
            < _CONVERGENCE_PX**2
        ):
            warp[0], warp[1], warp[2], warp[3], warp[4], warp[5] = u, ux, uy, v, vx, vy
            return min(quality, 1.0) if 0.25 < (1 + ux) * (1 + vy) - uy * vx < 4 else 0.0
    return 0.0
