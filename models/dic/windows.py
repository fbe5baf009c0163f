"""Rectangular windows of an image: sliding reductions, and tiles that bound temporary arrays."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Bools, Complexes

type Window = tuple[slice, slice]
"""The rows and the columns of a rectangle. Both slices have a non-negative start and stop."""

TILE_SIDE = 384
"""Large enough to amortise numpy's call overhead, and small enough for the CPU cache."""


class Tile(NamedTuple):
    """One rectangle of a partition of an image."""

    core: Window
    extended: Window
    """`core` and the halo around it, clipped to the image."""
    core_in_extended: Window
    """`core`, relative to the corner of `extended`."""


def split_into_tiles(shape: tuple[int, ...], halo: int = 0) -> Iterator[Tile]:
    """Yield tiles whose cores partition an image of `shape`, each extended by `halo` pixels on every side."""
    for top, left in product(range(0, shape[0], TILE_SIDE), range(0, shape[1], TILE_SIDE)):
        core = slice(top, min(top + TILE_SIDE, shape[0])), slice(left, min(left + TILE_SIDE, shape[1]))
        yield extend_window(core, halo, shape)


def extend_window(core: Window, halo: int, shape: tuple[int, ...]) -> Tile:
    """Return the tile that extends `core` by `halo` pixels, within an image of `shape`."""
    rows, columns = (
        slice(max(axis.start - halo, 0), min(axis.stop + halo, length))
        for axis, length in zip(core, shape, strict=True)
    )
    inner_rows = slice(core[0].start - rows.start, core[0].stop - rows.start)
    inner_columns = slice(core[1].start - columns.start, core[1].stop - columns.start)
    return Tile(core, (rows, columns), (inner_rows, inner_columns))


def find_bounding_window(z: Complexes, margin: float, shape: tuple[int, ...]) -> Window:
    """Return a window of an image of `shape` that has every pixel within `margin` of the points x + iy."""
    rows, columns = (
        slice(*np.clip([values.min() - margin, values.max() + margin + 1], 0, length).astype(int).tolist())
        for values, length in zip((z.imag, z.real), shape, strict=True)
    )
    return rows, columns


def compute_pixel_positions(window: Window) -> Complexes:
    """Return x + iy of each pixel of `window`."""
    rows, columns = np.ogrid[window]
    return np.asarray(columns + 1j * rows)


def reduce_squares(operation: np.ufunc, image: NDArray[Any], side: int) -> NDArray[Any]:
    """Reduce the square of `side` pixels around each pixel with the associative `operation`.

    Edges and even sides are treated as in `scipy.ndimage.uniform_filter`. It takes about 2 log2(`side`)
    vectorised passes, which is several times faster than scipy's filters.
    """
    padded = np.pad(image, (side // 2, (side - 1) // 2), mode="symmetric")
    # In the flat array each pass is one contiguous loop. Runs that wrap around a row end in the padding.
    values = padded.ravel()
    for stride in (padded.shape[1], 1):
        values = _reduce_runs(operation, values, side, stride)
    return np.lib.stride_tricks.as_strided(
        values, image.shape, (padded.shape[1] * values.itemsize, values.itemsize)
    )


def _reduce_runs(operation: np.ufunc, values: NDArray[Any], count: int, stride: int) -> NDArray[Any]:
    """Reduce each run of `count` elements that are `stride` apart, from two runs of half the count."""
    if count == 1:
        return values
    halves, offset = _reduce_runs(operation, values, count // 2, stride), count // 2 * stride
    result: NDArray[Any] = operation(halves[:-offset], halves[offset:])
    if count % 2:
        result = operation(result[:-stride], values[2 * offset :], out=result[:-stride])
    return result


def erode_mask(mask: Bools, side: int) -> Bools:
    """Return the binary erosion of `mask` by a square of odd `side`."""
    return reduce_squares(np.logical_and, mask, side)
