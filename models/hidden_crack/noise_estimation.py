"""Estimation of a strain field's noise covariance by restricted maximum likelihood (REML).

Each evaluation factorises the covariance, so the search is designed to need about 25 of them.
"""

from dataclasses import replace
from itertools import combinations

import numpy as np
import scipy  # Its submodules load on first use, which keeps them out of start-up.

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.noise import CellGeometry, NoiseKernel, NoiseModel

_DITHER_RATIO = 0.1
_MIN_WHITE_LOGIT, _MAX_WHITE_LOGIT = -6.0, 4.0
_MIN_LENGTH_PITCHES, _MAX_LOG_ANISOTROPY = 0.4, 2.0
_MIN_MODEL_GAIN = 2.0
"""The gain in log likelihood that justifies correlation over white noise, or anisotropy over isotropy."""
_MIN_STEP_GAIN = 0.2
_COARSE_STEPS, _FINE_STEPS = np.diag([1.6, 0.3, 0.12]), np.diag([0.5, 0.07, 0.05])
"""Each row is a step in (the white fraction's logit, the logarithm of the length, `log_anisotropy`)."""
_MAX_NEWTON_STEP, _MAX_NEWTON_ITERATIONS = 3.0, 3
"""The maximum step is a multiple of `_FINE_STEPS`."""


def fit_noise(geometry: CellGeometry, data: Floats, signals: Floats) -> NoiseModel:
    """Return the noise model with the highest restricted likelihood for `data`, shape (cells,).

    The columns of `signals`, shape (cells, terms), are excluded from the noise.
    """
    search = _KernelSearch(geometry, data, signals)
    kernel = search.find_best_kernel()
    matrix = geometry.compute_correlation(kernel)
    return NoiseModel(
        kernel, search.get_noise_sd(kernel), float(np.trace(matrix) ** 2 / np.vdot(matrix, matrix))
    )


class _KernelSearch:
    """Maximises the restricted log likelihood over kernels.

    For a correlation matrix C, the signal columns X and the whitened residual r, it is

        -(log det C + log det(X^T C^-1 X) + (cells - terms) log(r^T r)) / 2
    """

    def __init__(self, geometry: CellGeometry, data: Floats, signals: Floats) -> None:
        signal_basis = np.linalg.qr(signals)[0]
        residual = data - signal_basis @ (data @ signal_basis)
        # Filtered noise has no white component, and a kernel with one would fit it only by shrinking. Dither
        # supplies that component.
        dither = (_DITHER_RATIO * residual.std() + 1e-6) * np.random.default_rng(0).standard_normal(len(data))
        residual += dither * np.sqrt(geometry.white_variance)
        self._columns = np.asfortranarray(np.column_stack([signal_basis, residual]), np.float32)
        self._geometry, self._degrees_of_freedom = geometry, len(data) - signals.shape[1]
        self._scores: dict[NoiseKernel, float] = {}
        self._noise_sds: dict[NoiseKernel, float] = {}

    def get_noise_sd(self, kernel: NoiseKernel) -> float:
        """Return the standard deviation that was estimated with the score of `kernel`."""
        return self._noise_sds[kernel]

    def find_best_kernel(self) -> NoiseKernel:
        """Optimise a Gaussian kernel, start the other kinds from it, and refine the best."""
        pitch_mm, white_score = self._geometry.pitch_mm, self._compute_score(NoiseKernel())
        gaussian = self._select_best(
            *(
                NoiseKernel("gaussian", pitches * pitch_mm, logit)
                for pitches, logit in ((0.8, -1.5), (1.8, -1.5), (1.5, 1.5), (5, 2.5))
            ),
            NoiseKernel("gaussian", 2.5 * pitch_mm, 1.5, 1.8),  # An error that is common to each row.
        )
        differentiated = NoiseKernel("differentiated", pitch_mm, 0.5)
        best = self._select_best(gaussian, differentiated)
        if self._compute_score(best) > white_score - _MIN_MODEL_GAIN:
            gaussian = self._search_coordinates(gaussian)
            best = self._select_best(gaussian, differentiated)
        if self._compute_score(best) > white_score:
            # An equivalent exponential kernel has less white noise and a greater length.
            exponential = self._move_kernel(replace(gaussian, kind="exponential"), np.array([-2, 0.5, 0]))
            if gaussian.white_logit > -2.5:
                exponential = self._search_coordinates(exponential)
            # Differentiation shortens the correlation in z, and leaves that in x unchanged.
            equivalent = replace(gaussian, kind="differentiated")
            differentiated = self._select_best(
                differentiated,
                self._move_kernel(equivalent, np.array([0, 0.2, -0.2])),
                NoiseKernel("differentiated", gaussian.x_length_mm, gaussian.white_logit),
            )
            best = self._select_best(gaussian, exponential, differentiated)
            best = self._refine_kernel(self._search_coordinates(best) if best is differentiated else best)
        return best if self._compute_score(best) > white_score + _MIN_MODEL_GAIN else NoiseKernel()

    def _select_best(self, *kernels: NoiseKernel) -> NoiseKernel:
        return max(kernels, key=self._compute_score)

    def _compute_score(self, kernel: NoiseKernel) -> float:
        """Return the restricted log likelihood, less the penalty for anisotropy; -inf if C is singular."""
        if kernel not in self._scores:
            correlation = self._geometry.compute_correlation(kernel).astype(np.float32, copy=False)
            factor, error_code = scipy.linalg.lapack.spotrf(correlation.T, lower=1, clean=0, overwrite_a=1)
            if error_code:
                return -np.inf
            whitened = scipy.linalg.lapack.strtrs(factor, self._columns, lower=1)[0].astype(np.float64)
            *signal_diagonal, residual_norm = np.linalg.cholesky(whitened.T @ whitened).diagonal()
            self._scores[kernel] = float(
                -np.log(factor.diagonal()).sum(dtype=float)
                - np.log(signal_diagonal).sum()
                - self._degrees_of_freedom * np.log(residual_norm)
                - _MIN_MODEL_GAIN * bool(kernel.log_anisotropy)
            )
            self._noise_sds[kernel] = float(residual_norm / np.sqrt(self._degrees_of_freedom))
        return self._scores[kernel]

    def _move_kernel(self, kernel: NoiseKernel, step: Floats) -> NoiseKernel:
        """Return `kernel` after `step`, shape (3,), within the bounds, and rounded for the cache."""
        white_logit, length_mm, log_anisotropy = (
            np.clip(
                [
                    kernel.white_logit + step[0],
                    kernel.length_mm * np.exp(step[1]),
                    kernel.log_anisotropy + step[2],
                ],
                [_MIN_WHITE_LOGIT, _MIN_LENGTH_PITCHES * self._geometry.pitch_mm, -_MAX_LOG_ANISOTROPY],
                [_MAX_WHITE_LOGIT, self._geometry.max_length_mm, _MAX_LOG_ANISOTROPY],
            )
            .round(7)
            .tolist()
        )
        return NoiseKernel(kernel.kind, length_mm, white_logit, log_anisotropy)

    def _search_coordinates(self, kernel: NoiseKernel) -> NoiseKernel:
        """Step along each coordinate while the score increases, and repeat once if the anisotropy changed."""
        for _ in range(2):
            initial_anisotropy = kernel.log_anisotropy
            for step in _COARSE_STEPS:
                moved = self._search_line(kernel, -step)
                kernel = self._search_line(kernel, step) if moved is kernel else moved
            if kernel.log_anisotropy == initial_anisotropy:
                break
        return kernel

    def _search_line(self, kernel: NoiseKernel, step: Floats) -> NoiseKernel:
        while (
            self._compute_score(candidate := self._move_kernel(kernel, step))
            > self._compute_score(kernel) + _MIN_STEP_GAIN
        ):
            kernel = candidate
        return kernel

    def _refine_kernel(self, kernel: NoiseKernel) -> NoiseKernel:
        """Take Newton steps. A coordinate search stalls on the ridge between length and white fraction."""
        steps = _FINE_STEPS if kernel.log_anisotropy else _FINE_STEPS[:2]
        offsets = [*steps, *-steps, *(first - second for first, second in combinations(steps, 2))]
        for _ in range(_MAX_NEWTON_ITERATIONS):
            score = self._compute_score(kernel)
            neighbours = [self._move_kernel(kernel, offset) for offset in offsets]
            gains = np.array([self._compute_score(neighbour) for neighbour in neighbours]) - score
            step = _compute_newton_step(gains, len(steps))
            kernel = self._select_best(kernel, *neighbours, self._move_kernel(kernel, step @ steps))
            has_converged = 0 < np.abs(step).max() < _MAX_NEWTON_STEP - 1
            if has_converged or self._compute_score(kernel) < score + _MIN_STEP_GAIN:
                break
        return kernel


def _compute_newton_step(gains: Floats, dimension_count: int) -> Floats:
    """Return the step towards the maximum of a quadratic, or zeros if it has no maximum.

    `gains` are its values at each unit vector e_i, then at each -e_i, then at each e_i - e_j with i < j. Its
    value at the origin is 0. No component of the step exceeds `_MAX_NEWTON_STEP`.
    """
    if not np.isfinite(gains).all():
        return np.zeros(dimension_count)
    forward, backward, diagonal = np.split(gains, [dimension_count, 2 * dimension_count])
    hessian, (rows, columns) = np.diag(forward + backward), np.triu_indices(dimension_count, 1)
    hessian[rows, columns] = hessian[columns, rows] = forward[rows] + backward[columns] - diagonal
    if np.linalg.eigvalsh(hessian)[-1] >= 0:
        return np.zeros(dimension_count)
    step = np.linalg.solve(hessian, (backward - forward) / 2)
    return np.asarray(step / max(np.abs(step).max() / _MAX_NEWTON_STEP, 1))
