"""The memory layout in which the kernels read images, and filters on it.

A padded image is a C-contiguous float32 array of shape (rows + 2 `PADDING`, stride). The padding repeats the
edge pixels, and keeps SIMD loads within the array.
"""

import math

import numpy as np

from lambwatch.models.array_types import Singles
from lambwatch.models.dic.simd import LANE_COUNT, load_vector, store_vector
from lambwatch.models.jit import jit_helper, jit_releasing_gil

PADDING = 4
PREFETCH_DISTANCE_PX = 32
"""Kernels that read down the columns prefetch this far along x, since the processor cannot predict it."""
_TAP_COUNT = 5
_CACHE_LINE_BYTES, _HUGE_PAGE_BYTES = 64, 2**21


def allocate_image(shape: tuple[int, ...]) -> Singles:
    """Return an uninitialised padded image of `shape`."""
    # With an even number of cache lines per row, the rows of a subset would compete for a few cache sets.
    stride = (-(-(shape[1] + 2 * PADDING) // LANE_COUNT) | 1) * LANE_COUNT
    return allocate_aligned((shape[0] + 2 * PADDING, stride))


def allocate_aligned(shape: tuple[int, ...]) -> Singles:
    """Return an uninitialised array that starts on a cache line, so that a SIMD access touches one line.

    A large array starts on a huge page, which avoids most of its page faults and TLB misses.
    """
    byte_count = math.prod(shape) * np.dtype(np.float32).itemsize
    alignment = _HUGE_PAGE_BYTES if byte_count >= _HUGE_PAGE_BYTES else _CACHE_LINE_BYTES
    buffer = np.empty(byte_count + alignment, dtype=np.uint8)
    return np.ndarray(shape, np.float32, buffer, -buffer.ctypes.data % alignment)


def remove_padding(padded: Singles, shape: tuple[int, ...]) -> Singles:
    """Return a view of the image of `shape` in `padded`."""
    return padded[PADDING : PADDING + shape[0], PADDING : PADDING + shape[1]]


def fill_padding(padded: Singles, shape: tuple[int, ...]) -> None:
    """Repeat the edge pixels of the image of `shape` over the padding."""
    rows, right = padded[PADDING:-PADDING], PADDING + shape[1]
    rows[:, :PADDING], rows[:, right:] = rows[:, [PADDING]], rows[:, [right - 1]]
    padded[:PADDING], padded[-PADDING:] = rows[0], rows[-1]


@jit_helper
def compute_flat_index(x: int, y: int, stride: int) -> int:
    """Return the flat index of the pixel (x, y) in a padded image."""
    return (y + PADDING) * stride + x + PADDING


def filter_image(
    padded: Singles, shape: tuple[int, ...], taps: tuple[float, ...], offset: float, scale: float
) -> None:
    """Replace the padded image of `shape` with `scale` (image - `offset`), filtered along both axes.

    `taps` are the 5 taps of the filter, and sum to 1.
    """
    row_buffer = allocate_aligned((_TAP_COUNT - 1, padded.shape[1]))
    row_buffer.fill(0)
    taps_by_axis = np.array([taps, np.multiply(taps, scale)], dtype=np.float32)
    _apply_separable_filter(padded, taps_by_axis, float(offset), row_buffer)
    fill_padding(padded, shape)


@jit_releasing_gil
def _apply_separable_filter(image: Singles, taps: Singles, offset: float, row_buffer: Singles) -> None:
    """Filter `image` in place, except for its padding. `row_buffer` is a ring of 4 rows, filtered along x."""
    row_count, stride = image.shape
    x0, x1, x2, x3, x4 = taps[0, 0], taps[0, 1], taps[0, 2], taps[0, 3], taps[0, 4]
    y0, y1, y2, y3, y4 = taps[1, 0], taps[1, 1], taps[1, 2], taps[1, 3], taps[1, 4]
    row0, row1, row2, row3 = 0, stride, 2 * stride, 3 * stride
    for row in range(PADDING - 2, row_count - PADDING + 2):
        for column in range(0, stride, LANE_COUNT):
            index = row * stride + column
            newest = x2 * load_vector(image, index) - offset
            newest += x0 * load_vector(image, index - 2)
            newest += x1 * load_vector(image, index - 1)
            newest += x3 * load_vector(image, index + 1)
            newest += x4 * load_vector(image, index + 2)
            value = y0 * load_vector(row_buffer, row0 + column)
            value += y1 * load_vector(row_buffer, row1 + column)
            value += y2 * load_vector(row_buffer, row2 + column)
            value += y3 * load_vector(row_buffer, row3 + column)
            store_vector(row_buffer, row0 + column, newest)
            store_vector(image, index - 2 * stride, value + y4 * newest)
        row0, row1, row2, row3 = row1, row2, row3, row0
