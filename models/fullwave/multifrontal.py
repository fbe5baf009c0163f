"""Numba kernels that eliminate the unknowns of a complex symmetric finite-element matrix.

A front is a dense matrix, stored by columns in a flat workspace, of which only the lower triangle is used.
The factorisation is L L^T without pivoting. That is stable because, at a complex frequency, the imaginary
part of the matrix is definite. This module imports numba, so it is imported only for a simulation.
"""

# mypy: allow-untyped-calls
import math
from typing import Any

import numpy as np
from llvmlite import binding
from numba import types
from numba.extending import get_cython_function_address
from numpy.typing import NDArray

from lambwatch.models.array_types import Ints, Singles
from lambwatch.models.jit import jit_helper, jit_releasing_gil
from lambwatch.models.waves.complex_math import multiply_complex

type Workspace = NDArray[np.complex64]

_PANEL_WIDTH = 16
_ITEM_BYTES = 8


def _bind_blas(name: str, argument_count: int) -> Any:
    """Return SciPy's BLAS routine `name`, which takes addresses. Unlike a ctypes call, it can be cached."""
    symbol = f"lambwatch_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))
    return types.ExternalFunction(symbol, types.void(*[types.intp] * argument_count))


_cgemm, _csyrk, _ctrmm = _bind_blas("cgemm", 13), _bind_blas("csyrk", 10), _bind_blas("ctrmm", 11)


def make_blas_arguments() -> NDArray[np.int32]:
    """Return the buffer through which one thread passes scalars to BLAS.

    Its 4-byte slots are: the flags "LNTR", the complex numbers 1 and -1, and four integers.
    """
    constants = b"LNTR" + np.array([1, -1], np.complex64).tobytes()
    return np.frombuffer(bytearray(constants + bytes(16)), np.int32)


@jit_releasing_gil
def factor_front(
    workspace: Workspace, start: int, size: int, pivot_count: int, blas: NDArray[np.int32]
) -> None:
    """Eliminate the first `pivot_count` unknowns of the front of `size` rows at `workspace[start]`, in place.

    The trailing block becomes the Schur complement, and the block to its left becomes that of L.
    """
    lower = np.intp(blas.ctypes.data)
    plain, transposed, right, one, minus_one = lower + 1, lower + 2, lower + 3, lower + 4, lower + 12
    rows, columns, depth, stride = lower + 20, lower + 24, lower + 28, lower + 32
    front = np.intp(workspace.ctypes.data) + _ITEM_BYTES * start
    blas[8] = size
    for first in range(0, pivot_count, _PANEL_WIDTH):
        end = min(first + _PANEL_WIDTH, pivot_count)
        factored, panel = front + _ITEM_BYTES * first, front + _ITEM_BYTES * first * (size + 1)
        blas[5], blas[6], blas[7] = size - first, end - first, first
        if first:
            _cgemm(
                plain, transposed, rows, columns, depth,
                minus_one, factored, stride, factored, stride, one, panel, stride,
            )  # fmt: skip
        _invert_block_factor(workspace, start + first * (size + 1), end - first, size)
        blas[5] = size - end
        below = panel + _ITEM_BYTES * (end - first)
        _ctrmm(right, lower, transposed, plain, rows, columns, one, panel, stride, below, stride)
    blas[5], blas[7] = size - pivot_count, pivot_count
    factored, trailing = front + _ITEM_BYTES * pivot_count, front + _ITEM_BYTES * pivot_count * (size + 1)
    _csyrk(lower, plain, rows, depth, minus_one, factored, stride, one, trailing, stride)


@jit_helper
def _invert_block_factor(workspace: Workspace, start: int, size: int, stride: int) -> None:
    """Replace a small diagonal block by the inverse of its factor L, as `ctrmm` is faster than `ctrsm`."""
    for pivot in range(size):
        column = start + pivot * stride
        scale: Any = np.complex64(_compute_inverse_sqrt(workspace[column + pivot]))
        workspace[column + pivot] = scale
        for row in range(pivot + 1, size):
            workspace[np.uint64(column + row)] = multiply_complex(workspace[np.uint64(column + row)], scale)
        for other in range(pivot + 1, size):
            factor, target = workspace[column + other], start + other * stride
            for row in range(other, size):
                workspace[np.uint64(target + row)] -= multiply_complex(
                    factor, workspace[np.uint64(column + row)]
                )
    for pivot in range(size):
        column = start + pivot * stride
        for row in range(pivot + 1, size):
            total: Any = np.complex64(0)
            for other in range(pivot, row):
                total -= multiply_complex(
                    workspace[np.uint64(start + other * stride + row)], workspace[np.uint64(column + other)]
                )
            workspace[column + row] = multiply_complex(total, workspace[start + row * (stride + 1)])


@jit_helper
def _compute_inverse_sqrt(value: complex) -> complex:
    """Return 1 / sqrt(`value`), for the principal root. Numba's version is slower, as it avoids overflow."""
    real, imag = 1.0 * value.real, 1.0 * value.imag
    magnitude = math.sqrt(real * real + imag * imag)
    major = math.sqrt((magnitude + abs(real)) / 2)
    minor = abs(imag) / (2 * major)
    root_real, root_imag = (major, minor) if real >= 0 else (minor, major)
    return complex(root_real / magnitude, -math.copysign(root_imag, imag) / magnitude)


@jit_releasing_gil
def condense_elements(
    workspace: Workspace,
    fronts: Ints,
    stiffness: Singles,
    mass: Singles,
    eigenvalue: np.complex64,
    blas: NDArray[np.int32],
) -> None:
    """Form `stiffness` - `eigenvalue` x `mass` for each element, and eliminate its interior unknowns.

    Each row of `fronts` holds a start, a size and a pivot count. The matrices are packed lower triangles.
    """
    source = 0
    for index in range(len(fronts)):
        start, size = fronts[index, 0], fronts[index, 1]
        for column in range(size):
            target = start + column * (size + 1)
            for row in range(size - column):
                entry = np.uint64(source + row)
                workspace[np.uint64(target + row)] = complex(
                    stiffness[entry] - eigenvalue.real * mass[entry], -eigenvalue.imag * mass[entry]
                )
            source += size - column
        factor_front(workspace, start, size, fronts[index, 2], blas)


@jit_releasing_gil
def merge_fronts(
    workspace: Workspace, fronts: Ints, children: Ints, rows: NDArray[np.uint32], blas: NDArray[np.int32]
) -> None:
    """Assemble each of `fronts` from the Schur complements of its two children, and factor it.

    Rows 2 i and 2 i + 1 of `children` describe the children of front i, like the rows of `fronts`. `rows`
    lists, child after child, the row of the parent to which each row of the Schur complement is added.
    """
    offset = 0
    for index in range(len(fronts)):
        start, size = fronts[index, 0], fronts[index, 1]
        for column in range(size):
            for entry in range(start + column * (size + 1), start + (column + 1) * size):
                workspace[np.uint64(entry)] = 0
        for child in range(2 * index, 2 * index + 2):
            child_size, pivot_count = children[child, 1], children[child, 2]
            count = child_size - pivot_count
            complement_start = children[child, 0] + pivot_count * (child_size + 1)
            _add_complement(
                workspace, complement_start, child_size, start, size, rows[offset : offset + count]
            )
            offset += count
        factor_front(workspace, start, size, fronts[index, 2], blas)


@jit_helper
def _add_complement(
    workspace: Workspace,
    source_start: int,
    source_stride: int,
    start: int,
    size: int,
    rows: NDArray[np.uint32],
) -> None:
    """Add the lower triangle at `source_start` to the rows and columns `rows` of the front at `start`.

    `rows` consists of runs of consecutive indices, so that whole blocks are added without indirection.
    """
    count, row_start = len(rows), 0
    while row_start < count:
        row_end = row_start + 1
        while row_end < count and rows[row_end] == rows[row_end - 1] + 1:
            row_end += 1
        for column in range(row_end):
            first_row = max(row_start, column)
            parent_row, parent_column = np.int64(rows[first_row]), np.int64(rows[column])
            source = source_start + column * source_stride + first_row
            if parent_row >= parent_column:
                target = start + parent_column * size + parent_row
                for n in range(row_end - first_row):
                    workspace[np.uint64(target + n)] += workspace[np.uint64(source + n)]
            else:
                # The rows of an element are in its own order, so a run may fall above the diagonal.
                target = start + parent_row * size + parent_column
                for n in range(row_end - first_row):
                    workspace[np.uint64(target + n * size)] += workspace[np.uint64(source + n)]
        row_start = row_end
