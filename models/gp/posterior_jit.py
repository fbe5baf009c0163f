"""The numba kernels of `MultiFidelityGP`. `PriorCovariance` and `Posterior` state the equations."""

import math

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.kernels import MAX_SCALED_DISTANCE, compute_matern52_jit
from lambwatch.models.jit import jit_helper, jit_holding_gil, jit_releasing_gil
from lambwatch.models.vector_math import compute_exp

# The last axis of `LatentPoints.loadings`.
_F, _DELTA, _OFFSET, _TREND = range(4)
_TERM_COUNT = 4


@jit_releasing_gil
def compute_covariance(
    is_matern: bool,
    inverse_lengths: Floats,
    a_x: Floats,
    a_loadings: Floats,
    b_x: Floats,
    b_loadings: Floats,
    trend_coefficients: Floats,
) -> tuple[Floats, Floats]:
    """Return the covariance (paths, n, m) of n points a with m points b, and the loadings of b.

    `inverse_lengths` is (paths, 2, d). `b_loadings` may have one row for all points. Their loading on c is
    increased by `trend_coefficients` (paths, k) times the correlation of f with the first k <= n points of a.
    """
    path_count, n, m = len(inverse_lengths), len(a_x), len(b_x)
    covariance, loadings = np.empty((path_count, n, m)), np.empty((m, path_count, _TERM_COUNT))
    b_columns, b = np.empty((b_x.shape[1], m)), np.empty((_TERM_COUNT, m))
    loading_stride = 1 if len(b_loadings) > 1 else 0
    for axis in range(len(b_columns)):
        for j in range(m):
            b_columns[axis, j] = b_x[j, axis]
    for path in range(path_count):
        for term in range(_TERM_COUNT):
            for j in range(m):
                b[term, j] = b_loadings[j * loading_stride, path, term]
        # Low-fidelity points come first, and do not depend on delta.
        start = 0
        while start < n and a_loadings[start, path, _DELTA] == 0:
            start += 1
        matrix, delta_correlation = covariance[path], np.empty((n - start, m))
        _fill_correlation(matrix, a_x, b_columns, inverse_lengths[path, _F], is_matern)
        _fill_correlation(delta_correlation, a_x[start:], b_columns, inverse_lengths[path, _DELTA], is_matern)
        for i in range(trend_coefficients.shape[1]):
            coefficient = trend_coefficients[path, i]
            for j in range(m):
                b[_TREND, j] += coefficient * matrix[i, j]
        for i in range(n):
            f, offset, trend = (
                a_loadings[i, path, _F],
                a_loadings[i, path, _OFFSET],
                a_loadings[i, path, _TREND],
            )
            for j in range(m):
                matrix[i, j] = f * b[_F, j] * matrix[i, j] + offset * b[_OFFSET, j] + trend * b[_TREND, j]
        for i in range(n - start):
            row, delta = matrix[start + i], a_loadings[start + i, path, _DELTA]
            for j in range(m):
                row[j] += delta * b[_DELTA, j] * delta_correlation[i, j]
        for j in range(m):
            for term in range(_TERM_COUNT):
                loadings[j, path, term] = b[term, j]
    return covariance, loadings


@jit_helper
def _fill_correlation(
    out: Floats, a: Floats, b_columns: Floats, inverse_length: Floats, is_matern: bool
) -> None:
    """Write the correlation of `a` (n, d) with `b_columns` (d, m) to `out` (n, m)."""
    for i in range(len(a)):
        # Subtracting before scaling keeps the precision of inputs that have a large offset.
        x, rate = a[i, 0], inverse_length[0]
        for j in range(out.shape[1]):
            out[i, j] = _limit_distance(abs(x - b_columns[0, j]) * rate)
        for axis in range(1, len(b_columns)):
            x, rate = a[i, axis], inverse_length[axis]
            for j in range(out.shape[1]):
                out[i, j] = _limit_distance(
                    math.sqrt(out[i, j] ** 2 + ((x - b_columns[axis, j]) * rate) ** 2)
                )
    values = out.reshape(out.size)
    if is_matern:
        for j in range(len(values)):
            values[j] = compute_matern52_jit(values[j])
    else:
        for j in range(len(values)):
            values[j] = compute_exp(-0.5 * values[j] ** 2)


@jit_helper
def _limit_distance(distance: float) -> float:
    return distance if distance < MAX_SCALED_DISTANCE else MAX_SCALED_DISTANCE


@jit_holding_gil
def compute_moments(v: Floats, z: Floats, loadings: Floats, prior_mean: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance, both (paths, m), from `v` (paths, n, m) and `z` (paths, at least n)."""
    path_count, n, m = v.shape
    mean, variance = np.zeros((path_count, m)), np.zeros((path_count, m))
    for path in range(path_count):
        for i in range(n):
            weight = z[path, i]
            for j in range(m):
                mean[path, j] += v[path, i, j] * weight
                variance[path, j] -= v[path, i, j] ** 2
        for j in range(m):
            mean[path, j] += prior_mean[path]
            for term in range(_TERM_COUNT):
                variance[path, j] += loadings[j, path, term] ** 2
    return mean, variance


@jit_releasing_gil
def extend_whitening(
    whitening: Floats, z: Floats, q: Floats, loadings: Floats, y: Floats, noise: Floats, prior_mean: Floats
) -> None:
    """Fill row n of `whitening` and `z`, which is 0, for a point with the covariance `q` (paths, n, 1).

    `loadings` is (1, paths, 4). Its observation `y`, `noise` variance and `prior_mean` are (paths,).
    """
    path_count, n, _ = q.shape
    for path in range(path_count):
        covariance, row = q[path].reshape(n), whitening[path, n]
        residual, variance = y[path] - prior_mean[path], 0.0
        for term in range(_TERM_COUNT):
            variance += loadings[0, path, term] ** 2
        for i in range(n):
            v = 0.0
            for j in range(n):
                v += whitening[path, i, j] * covariance[j]
            for j in range(n):
                row[j] -= v * whitening[path, i, j]
            residual, variance = residual - v * z[path, i], variance - v * v
        row[n], inverse_sd = 1.0, 1 / math.sqrt(max(variance, 0.0) + noise[path])
        for j in range(n + 1):
            row[j] *= inverse_sd
        z[path, n] = residual * inverse_sd


@jit_holding_gil
def arrange_prediction(
    mean: Floats, variance: Floats, added_variance: Floats, min_variance: Floats
) -> tuple[Floats, Floats]:
    """Return transposed copies of `mean` and `variance` (paths, m). The other arguments are (paths,)."""
    path_count, m = mean.shape
    new_mean, new_variance = np.empty((m, path_count)), np.empty((m, path_count))
    for path in range(path_count):
        for j in range(m):
            new_mean[j, path] = mean[path, j]
            new_variance[j, path] = max(variance[path, j] + added_variance[path], min_variance[path])
    return new_mean, new_variance
