"""Batched Cholesky factorisation and Gaussian log densities, shared by the Gaussian processes."""

from collections.abc import Iterator

import numpy as np
import scipy  # Its submodules load at first use, which keeps them out of start-up.

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import ModelError

_MAX_BLOCK_ELEMENTS = 1 << 16
# Any corner element that keeps a bordered matrix positive definite gives the same result.
_BORDER_CORNER = 1e30


def get_block_size(elements_per_item: int) -> int:
    """Return the number of items whose temporary arrays fit in the processor cache."""
    return max(1, _MAX_BLOCK_ELEMENTS // max(1, elements_per_item))


def iterate_blocks(item_count: int, elements_per_item: int) -> Iterator[slice]:
    """Split `range(item_count)` into slices of `get_block_size` items."""
    step = get_block_size(elements_per_item)
    return (slice(start, min(start + step, item_count)) for start in range(0, item_count, step))


def whiten_in_place(covariance: Floats) -> Floats:
    """Replace each K = L L' of `covariance` (batch, n, n) with W = L^-1, so that K^-1 = W' W.

    Returns the same array. Raises ModelError if a matrix is not positive definite.
    """
    for matrix in covariance:
        # LAPACK reads the transpose of a C-ordered array, so its upper triangle is the lower one here.
        factor, error_code = scipy.linalg.lapack.dpotrf(matrix.T, lower=0, overwrite_a=1)
        if error_code:
            raise ModelError("the covariance matrix is not positive definite")
        matrix[:] = scipy.linalg.lapack.dtrtri(factor, lower=0, overwrite_c=1)[0].T
    return covariance


def compute_whitened_log_density(whitening: Floats, z: Floats) -> Floats:
    """Return log N(y; 0, K) (batch,) from `whitening` W = L^-1 (batch, n, n) and z = W y (batch, n).

    log N = sum(log diag W) - (z . z + n log 2 pi) / 2
    """
    log_determinant = np.log(whitening.diagonal(axis1=1, axis2=2)).sum(axis=1)
    density: Floats = log_determinant - 0.5 * (np.vecdot(z, z) + z.shape[1] * np.log(2 * np.pi))
    return density


def compute_gaussian_cost(covariance: Floats, y: Floats) -> Floats:
    """Return (y' K^-1 y + log det K) / 2 (batch,), for K (batch, n, n) and y (n,) or (batch, n).

    This is -log N(y; 0, K) up to a constant. The last row of the Cholesky factor of [[K, y], [y', c]] is
    L^-1 y, so one batched factorisation replaces a triangular solve per matrix.
    """
    batch_size, n, _ = covariance.shape
    bordered = np.empty((batch_size, n + 1, n + 1))
    bordered[:, :-1, :-1], bordered[:, -1, -1] = covariance, _BORDER_CORNER
    bordered[:, -1, :-1] = bordered[:, :-1, -1] = y
    factor = np.linalg.cholesky(bordered)
    half_log_determinant = np.log(np.einsum("kii->ki", factor)[:, :-1]).sum(axis=1)
    return np.asarray(half_log_determinant + (factor[:, -1, :-1] ** 2).sum(axis=1) / 2)
