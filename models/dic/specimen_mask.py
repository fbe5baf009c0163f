"""Segmentation of the specimen's pixels, and the pixel weights of subsets at its boundary."""

from functools import cache

import numpy as np

from lambwatch.models.array_types import Bools, Ints, Singles
from lambwatch.models.dic.padded_image import compute_flat_index
from lambwatch.models.dic.simd import LANE_COUNT, store_vector
from lambwatch.models.dic.smoothed_image import SmoothedImage, load_initial_rows, load_smoothed_row
from lambwatch.models.dic.windows import erode_mask, reduce_squares
from lambwatch.models.jit import jit_releasing_gil

BLOCK_PX = 4
_TEXTURELESS_ENERGY_RATIO = 0.025
"""An area is textureless if its mean squared gradient is below this fraction of the speckle pattern's."""
_MIN_TEXTURELESS_PX = 24
_MIN_SUBSET_FRACTION = 0.4


def find_speckled_pixels(image: SmoothedImage, subset: int) -> Bools:
    """Return a mask of the speckled pixels of `image`.

    It is false on holes, background and glare: low-contrast areas wider than a speckle. These may correlate
    well, but they do not move with the specimen.
    """
    rows, columns = (length // BLOCK_PX * BLOCK_PX for length in image.shape)
    energy = np.zeros((rows // BLOCK_PX, columns // BLOCK_PX), dtype=np.float32)
    _sum_gradient_energy(image.spline, np.empty(image.spline.shape[1], dtype=np.float32), energy)
    # The minimum filter removes sharp edges, which would dominate the quantile if the specimen is small.
    speckle_energy = reduce_squares(np.minimum, reduce_squares(np.add, energy[::2, ::2], 3), 3) / 3**2
    max_energy = _TEXTURELESS_ENERGY_RATIO * np.quantile(speckle_energy[::2, ::2], 0.97)
    window_blocks = max(_MIN_TEXTURELESS_PX, 3 * subset // 4) // BLOCK_PX | 1
    is_textureless = reduce_squares(np.add, energy, window_blocks) <= max_energy * window_blocks**2
    if not is_textureless.any():
        return np.ones(image.shape, dtype=np.bool_)
    # Two extra blocks on each side exclude the edge itself.
    material = erode_mask(~is_textureless, window_blocks + 4).repeat(BLOCK_PX, 1).repeat(BLOCK_PX, 0)
    return np.pad(material, ((0, image.shape[0] - rows), (0, image.shape[1] - columns)), mode="edge")


@jit_releasing_gil
def _sum_gradient_energy(spline: Singles, row_buffer: Singles, energy: Singles) -> None:
    """Add the squared gradient at two pixels of each block's diagonal to `energy`, in an arbitrary unit."""
    for y in range(1, energy.shape[0] * BLOCK_PX, 2):
        for x in range(0, energy.shape[1] * BLOCK_PX, LANE_COUNT):
            index = compute_flat_index(x, y, spline.shape[1])
            fx, fy = load_smoothed_row(spline, index, load_initial_rows(spline, index))[1:3]
            store_vector(row_buffer, x, fx * fx + fy * fy)
        for column in range(energy.shape[1]):
            energy[y // BLOCK_PX, column] += row_buffer[column * BLOCK_PX + y % BLOCK_PX]


def compute_subset_weights(
    material: Bools, x: Ints, y: Ints, size: int, usable: Bools
) -> tuple[Singles, Ints]:
    """Return the flat pixel weights of the subsets centred at `x`, `y`, and each subset's offset in them.

    The weights are 0 or 1, in rows that are padded to whole SIMD vectors. Every complete subset has the
    offset 0, where there is one vector of ones.

    A subset keeps the pixels that a straight line through material connects to its centre, so it never spans
    a masked crack. `usable` is cleared where less than `_MIN_SUBSET_FRACTION` of a subset remains.
    """
    half_size, padded_size = size // 2, -(-size // LANE_COUNT) * LANE_COUNT
    partial_subsets, is_visible = np.zeros(0, dtype=np.int64), np.zeros((size * size, 0), dtype=np.bool_)
    if not material.all():
        usable &= material[y, x]
        is_complete = erode_mask(material, 2 * half_size + 1)
        partial_subsets = np.flatnonzero(usable & ~is_complete[y, x])
        windows = np.lib.stride_tricks.sliding_window_view(material, (size, size))
        is_visible = (
            windows[y[partial_subsets] - half_size, x[partial_subsets] - half_size]
            .reshape(len(partial_subsets), size * size)
            .T.copy()
        )
        for ring, inner_ring in _compute_visibility_rings(size):
            is_visible[ring] &= is_visible[inner_ring]
        usable[partial_subsets] = is_visible.mean(axis=0) >= _MIN_SUBSET_FRACTION
    weights = np.zeros(LANE_COUNT + len(partial_subsets) * size * padded_size, dtype=np.float32)
    weights[:LANE_COUNT] = 1
    weights[LANE_COUNT:].reshape(-1, size, padded_size)[..., :size] = is_visible.T.reshape(-1, size, size)
    offsets = np.zeros(len(x), dtype=np.int64)
    offsets[partial_subsets] = LANE_COUNT + np.arange(len(partial_subsets)) * size * padded_size
    return weights, offsets


@cache
def _compute_visibility_rings(size: int) -> list[tuple[Ints, Ints]]:
    """Return the flat indices of each square ring, innermost first, and of the pixels one step inwards."""
    offsets = np.indices((size, size)).reshape(2, -1) - size // 2
    distance = np.abs(offsets).max(axis=0)
    row, column = np.rint(offsets * (1 - 1 / np.maximum(distance, 1))).astype(np.int64) + size // 2
    rings = [np.flatnonzero(distance == radius) for radius in range(1, size // 2 + 1)]
    return [(ring, row[ring] * size + column[ring]) for ring in rings]


def find_material_links(material: Bools, x: Ints, y: Ints) -> tuple[Bools, Bools]:
    """Return whether material connects each grid point to the next in x, and to the next in y.

    `x` and `y` are the grid's axes in pixels. Both results have shape (len(y), len(x)).
    """
    right = np.logical_and.reduceat(material[y], x, axis=1)
    return right, np.logical_and.reduceat(material.take(x, axis=1), y, axis=0)
