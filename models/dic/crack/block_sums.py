"""The normal equations of optical flow in blocks of 2 x 2 pixels, and their pooling into larger cells."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints, Singles
from lambwatch.models.dic.crack.geometry import compute_path_distance
from lambwatch.models.dic.crack.variable_projection import DisplacementSamples
from lambwatch.models.dic.windows import Window, compute_pixel_positions, split_into_tiles

SUM_COUNT = 5
"""A block has the sums of gx gx, gx gy, gy gy, gx reading and gy reading, over the noise variance."""
_MAX_SIZE_EXPONENT = 5
_SQUARE_PX = 2**_MAX_SIZE_EXPONENT
"""The side of the largest cell."""
_SQUARE_BLOCKS = _SQUARE_PX // 2
_SQUARE_RADIUS_PX = _SQUARE_PX / 2**0.5
_DISTANCE_PER_CELL_SIZE = 3
"""A cell is at least this many of its sides away from the ends of the crack."""


def sum_blocks(values: NDArray[Any]) -> Singles:
    """Sum blocks of 2 x 2 pixels. An odd last row or column is dropped."""
    rows: Singles = values[:-1:2] + values[1::2]
    return rows[:, :-1:2] + rows[:, 1::2]


def expand_blocks[Scalar: np.generic](blocks: NDArray[Scalar], shape: tuple[int, ...]) -> NDArray[Scalar]:
    """Repeat each block's value over its pixels, in an image of `shape`."""
    pixels = blocks.repeat(2, 1).repeat(2, 0)
    if pixels.shape == shape:
        return pixels
    return np.pad(pixels, ((0, shape[0] % 2), (0, shape[1] % 2)), mode="edge")


def convert_to_blocks(window: Window) -> Window:
    """Return the window of the whole blocks in a window of pixels that starts at an even row and column."""
    rows, columns = (slice(axis.start // 2, axis.stop // 2) for axis in window)
    return rows, columns


def compute_block_centres(window: Window) -> Complexes:
    """Return the centres x + iy, in pixels, of a `window` of blocks."""
    return 2 * compute_pixel_positions(window) + (0.5 + 0.5j)


def compute_block_shape(image_shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the rows and columns of blocks that cover an image, rounded up to whole cells of any size."""
    rows, columns = (-(-length // _SQUARE_PX) * _SQUARE_BLOCKS for length in image_shape)
    return rows, columns


class BlockSums:
    """Pools `sums`, of shape (`SUM_COUNT`, *`compute_block_shape`), which is 0 where there is no reading."""

    def __init__(self, sums: Singles) -> None:
        self._sums = sums
        row_count, column_count = (length // _SQUARE_BLOCKS for length in sums.shape[1:])
        self._sums_by_square = sums.reshape(
            SUM_COUNT, row_count, _SQUARE_BLOCKS, column_count, _SQUARE_BLOCKS
        )
        self._square_corners = _SQUARE_PX * compute_pixel_positions(np.s_[0:row_count, 0:column_count])
        self._block_offsets = compute_block_centres(np.s_[0:_SQUARE_BLOCKS, 0:_SQUARE_BLOCKS])
        column_sums = self._sums_by_square.sum(axis=2)
        self._square_sums = column_sums.sum(axis=-1, dtype=np.float64)
        row_weights = sum(np.einsum("rick->rci", self._sums_by_square[index]) for index in (0, 2))
        offsets = self._block_offsets[0].real
        moments = _compute_weights(column_sums) @ offsets + 1j * (row_weights @ offsets)
        self._square_centroids = self._square_corners + moments / (
            _compute_weights(self._square_sums) + 1e-300
        )

    def pool_cells(self, cells: NDArray[np.int16], cell_count: int) -> tuple[DisplacementSamples, Bools]:
        """Pool the blocks into `cells`, which numbers each block's cell from 1; 0 excludes the block.

        Returns the samples, and a mask of shape (`cell_count`,) of the cells that have one.
        """
        totals = np.zeros((SUM_COUNT + 2, cell_count))
        for window, _, _ in split_into_tiles(cells.shape):
            if cells[window].any():
                z, sums = compute_block_centres(window), self._sums[:, *window]
                totals += _sum_cells(z, sums, cells[window].astype(np.int64), cell_count)
        return _whiten_cells(totals)

    def select_samples(
        self, path: Complexes, radius: float, exclusion_band: float, other_paths: list[Complexes]
    ) -> DisplacementSamples:
        """Return cells within `radius` of the tip of `path`, and over `exclusion_band` from every crack.

        The cells are smallest at the two ends of `path`.
        """
        paths = [path, *other_paths]
        z, sums = self._select_parts(paths, radius, exclusion_band)
        cell_size = np.minimum(np.abs(z - path[-1]), np.abs(z - path[0])) / _DISTANCE_PER_CELL_SIZE
        size_exponent = np.clip(np.log2(cell_size + 1e-9), 1, _MAX_SIZE_EXPONENT).astype(np.int64)
        side_bits = np.zeros(len(z), dtype=np.int64)
        for crack_path in paths:
            side_bits = 2 * side_bits + (_compute_lateral_offset(z, crack_path) > 0)
        x, y = z.real.astype(np.int64) >> size_exponent, z.imag.astype(np.int64) >> size_exponent
        cell_keys, index = np.unique(
            ((y << 20 | x) << 3 | size_exponent) << 8 | side_bits, return_inverse=True
        )
        return _whiten_cells(_sum_cells(z, sums, index + 1, len(cell_keys)))[0]

    def _select_parts(
        self, paths: list[Complexes], radius: float, exclusion_band: float
    ) -> tuple[Complexes, Floats]:
        """Return the centroids and the sums of the parts of the region that `select_samples` pools.

        A part is a whole square if all of the square's blocks belong to one cell, and otherwise one block.
        """
        centres, (mouth, tip) = self._square_corners + self._block_offsets.mean(), paths[0][[0, -1]]
        tip_distance = np.abs(centres - tip)
        is_in_range = tip_distance < radius + _SQUARE_RADIUS_PX
        is_near_crack = np.any(
            [compute_path_distance(centres, path) < exclusion_band + _SQUARE_RADIUS_PX for path in paths],
            axis=0,
        )
        boundary_distances = [
            radius - tip_distance,
            np.minimum(tip_distance, np.abs(centres - mouth)) - _DISTANCE_PER_CELL_SIZE * _SQUARE_PX,
            *(np.abs(_compute_lateral_offset(centres, path)) for path in paths),
        ]
        is_whole = ~is_near_crack & (np.min(boundary_distances, axis=0) > _SQUARE_RADIUS_PX)
        rows, columns = np.nonzero(is_in_range & ~is_whole)
        z = self._square_corners[rows, columns, None, None] + self._block_offsets
        sums = self._sums_by_square[:, rows, :, columns].swapaxes(0, 1)
        is_selected = np.abs(z - tip) < radius
        is_checked = is_near_crack[rows, columns]
        for path in paths:
            is_selected[is_checked] &= compute_path_distance(z[is_checked], path) > exclusion_band
        return (
            np.append(self._square_centroids[is_whole], z[is_selected]),
            np.hstack([self._square_sums[:, is_whole], [values[is_selected] for values in sums]]),
        )


def _compute_weights(sums: NDArray[Any]) -> NDArray[Any]:
    """Return the sums of gx gx + gy gy, which weight a centroid."""
    return np.asarray(sums[0] + sums[2])


def _compute_lateral_offset(z: Complexes, path: Complexes) -> Floats:
    """Return the signed distance of the points `z` from the line through the last segment of `path`."""
    return np.asarray(((z - path[-1]) * np.sign(path[-1] - path[-2]).conj()).imag)


def _sum_cells(z: Complexes, sums: NDArray[Any], cells: Ints, cell_count: int) -> Floats:
    """Return the totals of weight x, weight y and `sums` per cell, shape (2 + `SUM_COUNT`, cell_count)."""
    weights = _compute_weights(sums)
    return np.array(
        [
            np.bincount(cells.ravel(), values.ravel(), cell_count + 1)[1:]
            for values in (weights * z.real, weights * z.imag, *sums)
        ]
    )


def _whiten_cells(totals: Floats) -> tuple[DisplacementSamples, Bools]:
    """Return samples with unit noise variance, and a mask of the cells whose sums have full rank.

    `totals` is from `_sum_cells`. Each cell is whitened by the Cholesky factor of its 2 x 2 matrix.
    """
    xx, xy, yy = totals[2:5]
    is_used = xx * yy - xy**2 > 1e-6 * (xx + yy) ** 2
    x, y, xx, xy, yy, xr, yr = totals[:, is_used]
    cholesky_xx, cholesky_yy = np.sqrt(xx), np.sqrt(yy - xy * xy / xx)
    weights = np.array([cholesky_xx + 1j * xy / cholesky_xx, 1j * cholesky_yy])
    readings = np.array([xr / cholesky_xx, (yr - xr * xy / xx) / cholesky_yy])
    return DisplacementSamples((x + 1j * y) / (xx + yy), weights, readings), is_used
