"""Predicts each path of a scan by ridge regression on earlier scans, with complex weights.

With the earlier scans as the columns of A and the ridge penalty as lambda, the prediction of x is

    A (A^H A + lambda I)^-1 A^H x = Q Q^H x,    where Q = A L^-H and L L^H = A^H A + lambda I.

L is triangular, so the first k columns of Q give the prediction from the first k scans alone. One pass
therefore predicts from the oldest scans and from all of them, and a new scan adds one column.

The complex weights remove each bond's gain and phase. Three more columns, computed from the reference z,
remove each path's own stretch and attenuation (t z), its delay and detuning (dz/dt), and its dispersion (t
dz/dt).
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg.lapack import zpotri

from lambwatch.models.array_types import Complexes, Floats, Ints, Singles
from lambwatch.models.detection.alignment import AlignedScan
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.envelope import get_sample_times

# The ridge penalty per sample is the noise variance, but at least this, for paths of unit rms.
_MIN_RIDGE_PENALTY = 1e-3
# The prior standard deviations of the weights of t z, dz/dt and t dz/dt, with t in units of its mean.
_PHYSICAL_WEIGHT_SDS = np.array([0.3, 0.3, 0.1])
_PHYSICAL_COLUMN_COUNT = len(_PHYSICAL_WEIGHT_SDS)
_GROWTH_COLUMN_COUNT = 8
# Rows are padded with zeros to a multiple of this length, so that vectorised loops have no scalar remainder.
_ROW_ALIGNMENT = 32


class NestedRegression:
    """A ridge regression on `scans`, in that order. The first scan is the reference.

    Q is stored in single precision, because reading it dominates the time of a prediction. The rounding error
    of a residual is about 1e-5 for paths of unit rms. It depends only on the scans and their order.
    """

    def __init__(self, scans: Sequence[AlignedScan]) -> None:
        reference = scans[0].values
        path_count, sample_count = reference.shape
        self._penalty = scans[0].noise_variance.clip(_MIN_RIDGE_PENALTY, 1.0) * sample_count
        self._columns: list[Complexes] = []
        padded_count = math.ceil(sample_count / _ROW_ALIGNMENT) * _ROW_ALIGNMENT
        self._basis = np.zeros((path_count, 0, 2, padded_count), np.float32)
        """Q. Real and imaginary parts are separate rows, so that the compiler vectorises loops over them."""
        self._factor = np.zeros((path_count, 0, 0), np.complex64)
        """L*, the complex conjugate of L, in the lower triangle."""
        self._append_columns([*_build_physical_columns(reference), *(scan.values for scan in scans)])

    def add_scan(self, scan: AlignedScan) -> None:
        """Append `scan` as the last column."""
        self._append_columns([scan.values])

    def remove_scans(self, indices: Sequence[int]) -> None:
        """Remove the scans at `indices`, which is not empty. Only the scans after the first are refitted."""
        start = min(indices)
        later_columns = self._columns[_PHYSICAL_COLUMN_COUNT + start :]
        del self._columns[_PHYSICAL_COLUMN_COUNT + start :]
        if kept := [column for index, column in enumerate(later_columns, start) if index not in indices]:
            self._append_columns(kept)

    def compute_residuals(self, values: Complexes, scan_counts: Sequence[int]) -> Complexes:
        """Return `values` minus its prediction from the first k scans, for each k of ascending `scan_counts`.

        The result has shape (len(scan_counts), paths, samples).
        """
        column_counts = np.array([count + _PHYSICAL_COLUMN_COUNT for count in scan_counts])
        return _subtract_predictions(self._basis, values, column_counts)

    def compute_held_out_residuals(self, scan_count: int) -> Complexes:
        """Return each of the first `scan_count` scans minus its prediction from the others among them.

        The result has shape (scans, paths, samples). With M = (A^H A + lambda I)^-1, the residual of column k
        is A M[:, k] / M[k, k].
        """
        column_count = _PHYSICAL_COLUMN_COUNT + scan_count
        inverse = self._invert_gram_matrix(0, column_count)
        weights = (inverse.conj() / np.einsum("pkk->pk", inverse).real[..., None])[:, _PHYSICAL_COLUMN_COUNT:]
        residuals = weights @ np.stack(self._columns[:column_count], axis=1)
        return np.ascontiguousarray(residuals.transpose(1, 0, 2))

    def find_redundant_scans(self, candidates: range, count: int) -> list[int]:
        """Return the indices of the `count` scans among `candidates` that the other scans predict best."""
        inverse = self._invert_gram_matrix(_PHYSICAL_COLUMN_COUNT + candidates.start, len(self._columns))
        diagonal = np.einsum("pkk->pk", inverse).real.copy()
        # Removing a scan subtracts u u^H from M. Each u is a row of `updates`.
        updates = np.zeros((len(inverse), count, inverse.shape[1]), np.complex128)
        remaining, redundant = list(range(len(candidates))), []
        for step in range(count):
            index = remaining.pop(int((1 / diagonal[:, remaining]).sum(axis=0).argmin()))
            redundant.append(candidates[index])
            column = inverse[:, :, index] - np.vecmat(updates[:, :step, index], updates[:, :step])
            updates[:, step] = column / np.sqrt(diagonal[:, [index]])
            diagonal -= np.abs(updates[:, step]) ** 2
        return redundant

    def _invert_gram_matrix(self, start: int, stop: int) -> Complexes:
        """Return M[start:, start:] of the first `stop` columns, for each path."""
        factors = self._factor[:, start:stop, start:stop]
        upper = np.array([zpotri(factor.T)[0] for factor in factors])
        return np.where(np.tri(stop - start, dtype=bool), upper.conj().mT, upper)

    def _append_columns(self, columns: Sequence[Complexes]) -> None:
        start = len(self._columns)
        self._columns += columns
        if (missing_count := len(self._columns) - self._basis.shape[1]) > 0:
            growth = (0, missing_count + _GROWTH_COLUMN_COUNT)
            self._basis = np.pad(self._basis, ((0, 0), growth, (0, 0), (0, 0)))
            self._factor = np.pad(self._factor, ((0, 0), growth, growth))
        _factorize_columns(self._basis, self._factor, start, np.array(columns), self._penalty)


def _build_physical_columns(reference: Complexes) -> list[Complexes]:
    t, slope = get_sample_times(reference.shape[1]), np.gradient(reference, axis=1)
    terms = (reference * t / t.mean(), slope, slope * t / t.mean())
    return [sd * term for sd, term in zip(_PHYSICAL_WEIGHT_SDS, terms, strict=True)]


@jit_holding_gil
def _subtract_predictions(basis: Singles, values: Complexes, column_counts: Ints) -> Complexes:
    residuals = np.empty((len(column_counts), len(values), values.shape[1]), np.complex128)
    rows, weights = np.zeros((4, basis.shape[3]), np.float32), np.empty(basis.shape[1], np.complex64)
    for path in range(len(values)):
        _load_rows(values[path], rows)
        start = np.int64(0)
        for index in range(len(column_counts)):
            _subtract_projections(basis[path], start, column_counts[index], rows, weights)
            start = column_counts[index]
            for t in range(values.shape[1]):
                residuals[index, path, t] = complex(rows[2, t], rows[3, t])
    return residuals


@jit_holding_gil
def _factorize_columns(
    basis: Singles, factor: NDArray[np.complex64], start: int, columns: Complexes, penalty: Floats
) -> None:
    """Write `columns`, shape (columns, paths, samples), to `basis` and `factor`, from index `start`."""
    rows = np.zeros((4, basis.shape[3]), np.float32)
    for path in range(len(basis)):
        for index in range(start, start + len(columns)):
            _load_rows(columns[index - start, path], rows)
            _subtract_projections(basis[path], np.int64(0), index, rows, factor[path, index])
            energy = np.float32(0)
            for t in range(rows.shape[1]):
                energy += rows[0, t] * rows[2, t] + rows[1, t] * rows[3, t]
            norm = math.sqrt(penalty[path] + energy)
            factor[path, index, index], scale = norm, np.float32(1 / norm)
            for t in range(rows.shape[1]):
                basis[path, index, 0, t], basis[path, index, 1, t] = rows[2, t] * scale, rows[3, t] * scale


@jit_helper
def _load_rows(values: Complexes, rows: Singles) -> None:
    """Write the real and imaginary parts of `values` to rows 0 and 1, and as the residual to rows 2 and 3."""
    for t in range(len(values)):
        rows[0, t] = rows[2, t] = values[t].real
        rows[1, t] = rows[3, t] = values[t].imag


@jit_helper
def _subtract_projections(
    basis: Singles, start: np.int64, stop: int, rows: Singles, weights: NDArray[np.complex64]
) -> None:
    """Subtract the projections on columns `start` to `stop` from the residual, and write their `weights`."""
    for index in range(start, stop):
        column = np.uint64(index)
        real, imag = np.float32(0), np.float32(0)
        for t in range(rows.shape[1]):
            u, v = basis[column, 0, t], basis[column, 1, t]
            real += rows[0, t] * u + rows[1, t] * v
            imag += rows[1, t] * u - rows[0, t] * v
        for t in range(rows.shape[1]):
            u, v = basis[column, 0, t], basis[column, 1, t]
            rows[2, t] -= real * u - imag * v
            rows[3, t] -= real * v + imag * u
        weights[column] = complex(real, imag)
