"""Resampling of a spline under an affine warp, in strips that are one SIMD vector wide."""

from lambwatch.models.array_types import Singles
from lambwatch.models.dic.interpolation import compute_weights, interpolate_points
from lambwatch.models.dic.padded_image import allocate_aligned, compute_flat_index
from lambwatch.models.dic.simd import (
    LANE_COUNT,
    clip_negative,
    load_vector,
    make_lane_indices,
    prefetch,
    store_vector,
)
from lambwatch.models.jit import jit_helper

_MIDDLE_LANE = (LANE_COUNT - 1) / 2
_MAX_LANE_GRADIENT = 0.5 / (LANE_COUNT / 2)
"""Up to this displacement gradient, each lane is displaced within half a pixel of the middle lane."""
_MAX_ROW_GRADIENT = 0.3
"""Up to this gradient along y, the first of two passes stays within the padding and the strip's buffer."""
_FRACTION_BITS = 32
_FIXED_POINT_ONE = 1 << _FRACTION_BITS


def allocate_strip(row_count: int) -> Singles:
    """Return a buffer for `resample_strip`: the result's rows, then space for those of the first pass."""
    return allocate_aligned((3 * row_count + 8, LANE_COUNT))


@jit_helper
def resample_strip(
    spline: Singles,
    x: float,
    y: float,
    gradient: tuple[float, float, float, float],
    row_count: int,
    lane_count: int,
    prefetch_offset: int,
    strip: Singles,
) -> None:
    """Fill the first `row_count` rows of `strip`, in at least `lane_count` lanes, scaled by `WEIGHT_SUM`^2.

    (`x`, `y`) is the position of the first lane of the first row, and `gradient` is (du/dx, du/dy, dv/dx,
    dv/dy). The pixels `prefetch_offset` columns from those that are read are requested from memory.

    A small gradient is resampled in two passes (Catmull and Smith, 1980): along each row of the spline to
    where the strip's columns cross it, and then along those columns. That takes 10 taps instead of 25.
    """
    ux, uy, vx, vy = gradient
    stride, slope = spline.shape[1], uy / (1 + vy)
    row_ux = ux - slope * vx
    if max(abs(uy), abs(vy)) < _MAX_ROW_GRADIENT and max(abs(row_ux), abs(vx)) < _MAX_LANE_GRADIENT:
        middle_y = y + _MIDDLE_LANE * vx
        # The rows that the second pass reads, with a margin for its different rounding.
        top = int(middle_y + 0.499) - 2
        source_row_count = int(middle_y + (row_count - 1) * (1 + vy) + 0.501) + 3 - top
        first_x, first_index = x + slope * (top - y), compute_flat_index(0, top, stride)
        buffer_index = row_count * LANE_COUNT
        _resample_rows(
            spline,
            first_index,
            stride,
            1,
            first_x,
            slope,
            row_ux,
            prefetch_offset,
            source_row_count,
            strip,
            buffer_index,
        )
        _resample_rows(strip, buffer_index, LANE_COUNT, LANE_COUNT, y - top, vy, vx, 0, row_count, strip, 0)
        return
    # Unused lanes repeat the last one, so that they stay inside the image.
    lanes = make_lane_indices() - clip_negative(make_lane_indices() - (lane_count - 1))
    for row in range(row_count):
        index = compute_flat_index(int(x), int(y), stride)
        values = interpolate_points(spline, index, lanes * (1 + ux) + (x - int(x)), lanes * vx + (y - int(y)))
        store_vector(strip, row * LANE_COUNT, values)
        x, y = x + uy, y + 1 + vy


@jit_helper
def _resample_rows(
    source: Singles,
    source_index: int,
    row_stride: int,
    tap_stride: int,
    offset: float,
    offset_per_row: float,
    offset_per_lane: float,
    prefetch_offset: int,
    row_count: int,
    result: Singles,
    result_index: int,
) -> None:
    """Interpolate `row_count` vectors of `source` along the axis whose elements are `tap_stride` apart.

    The vectors start at `source_index`, `row_stride` apart. Each lane is displaced along the axis by `offset`
    plus its row times `offset_per_row` plus its index times `offset_per_lane`.
    """
    # The nearest whole offset is tracked in fixed point, to keep the floating-point units free.
    position = int((offset + _MIDDLE_LANE * offset_per_lane + 0.5) * _FIXED_POINT_ONE)
    position_step, whole_offset = int(offset_per_row * _FIXED_POINT_ONE), position >> _FRACTION_BITS
    fractions = make_lane_indices() * offset_per_lane + (offset - whole_offset)
    source_index += whole_offset * tap_stride
    for _ in range(row_count):
        prefetch(source, source_index + prefetch_offset)
        w0, w1, w2, w3, w4 = compute_weights(fractions)
        values = w0 * load_vector(source, source_index - 2 * tap_stride)
        values += w4 * load_vector(source, source_index + 2 * tap_stride)
        values += w1 * load_vector(source, source_index - tap_stride)
        values += w3 * load_vector(source, source_index + tap_stride)
        store_vector(result, result_index, values + w2 * load_vector(source, source_index))
        source_index, result_index = source_index + row_stride, result_index + LANE_COUNT
        position, fractions = position + position_step, fractions + offset_per_row
        carry = (position >> _FRACTION_BITS) - whole_offset
        if carry != 0:
            whole_offset += carry
            source_index += carry * tap_stride
            fractions = fractions - carry
