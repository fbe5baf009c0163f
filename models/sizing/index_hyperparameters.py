"""Fit the hyperparameters of `IndexSizingModel`, whose indices have only their size and load in common.

All indices share the kernel's shape. Each index has its own factors on the amplitude, the deviation and the
scatter, so that a noisy or irrelevant index does not degrade the others.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.gp.linalg import compute_gaussian_cost
from lambwatch.models.sizing.covariance import CurveKernel, CurvePoints

SHAPE_PRIORS = {
    "amplitude": (0.4, 1.0),
    "length": (0.7, 0.7),
    "stray_length": (0.6, 0.6),
    "stray": (0.1, 0.8),
    "stray_slope": (1.0, 0.8),
    "stray_offset": (0.2, 1.5),
    "slope": (0.7, 1.0),
    "own_scatter": (0.02, 0.6),
    "low_scatter": (0.005, 1.5),
    "load_length": (3.0, 1.0),
    "offset": (0.3, 1.5),
}
"""The median, and the standard deviation of the log, of each shared hyperparameter.

The keys are those of saved models: `stray` is the deviation from the common curve, and `own_scatter` and
`low_scatter` are the scatter of measured and of simulated rows, as fractions of an index's range.
"""
_FACTOR_LOG_SDS = np.array([1.0, 0.7, 1.3])
_MAX_SHAPE_INDICES = 8
_MIN_RELATIVE_SIGNAL_TO_NOISE = 0.02
_MISSING_VALUE_VARIANCE = 1e8
# Finer detail in a simulation never transfers to measurements, and would outweigh them in the fit.
_MIN_SIMULATION_SD = 2e-3


@dataclass(frozen=True, eq=False)
class IndexTrainingData:
    """The n training rows, with each index divided by its range.

    Attributes:
        points: The inputs of the rows.
        values: The indices, (indices, n). NaN marks a missing one.
        noise: Their known variances, (indices, n).
        is_simulated: Whether each row comes from a simulation, (n,).
    """

    points: CurvePoints
    values: Floats
    noise: Floats
    is_simulated: Bools


@dataclass(frozen=True, eq=False)
class IndexHyperparameters:
    """The shared `shape`, with the keys of `SHAPE_PRIORS`, and the `factors` (indices, 3) of each index.

    The columns of `factors` multiply the amplitude, the deviation and the scatter.
    """

    shape: dict[str, float]
    factors: Floats

    @classmethod
    def fit(cls, data: IndexTrainingData) -> IndexHyperparameters:
        """Estimate the factors, then the shape, then the factors again."""
        medians = {name: median for name, (median, _) in SHAPE_PRIORS.items()}
        initial = cls(medians, np.ones((len(data.values), 3)))
        return initial._fit_factors(data, pass_count=1)._fit_shape(data)._fit_factors(data, pass_count=2)

    def compute_scatter_variance(self) -> Floats:
        """Return the variance between inspections (indices,), in excess of their known noise."""
        return (self.factors[:, 2] * self.shape["own_scatter"]) ** 2

    def compute_components(self, a: CurvePoints, b: CurvePoints) -> tuple[Floats, Floats]:
        """Return the covariances (len(a), len(b)) of the common curve and the deviation, at factors of 1.

        `b` holds the training points.
        """
        common_kernel, deviation_kernel = self._build_kernels()
        source_count = b.source_count
        common = common_kernel.compute_covariance(a, b, source_count)
        if not source_count:
            return common, np.zeros_like(common)
        with_deviation, without_deviation = (
            kernel.compute_covariance(a, b, source_count)
            for kernel in (deviation_kernel, replace(deviation_kernel, deviation_amplitude=0.0))
        )
        return common, with_deviation - without_deviation

    def compute_prior_variance(self, sizes: Floats, source_count: int) -> Floats:
        """Return the monitored specimen's prior variance, (indices, sizes), including a unit offset."""
        common_kernel, deviation_kernel = self._build_kernels()
        common = common_kernel.compute_monitored_variance(sizes, source_count)[0]
        deviation = np.zeros_like(common)
        if source_count:
            deviation = deviation_kernel.compute_monitored_variance(sizes, source_count)[1]
        return np.asarray(self.factors[:, :2] ** 2 @ np.array([common, deviation]) + 1)

    def compute_observed_covariance(
        self, data: IndexTrainingData, components: tuple[Floats, Floats], index: int, factors: Floats
    ) -> Floats:
        """Return the covariance (m, n, n) of one index's rows, for each row of `factors` (m, 3).

        `components` is the result of `compute_components` on the training points.
        """
        amplitude, deviation, scatter = factors.T[:, :, None] ** 2
        covariance = amplitude[:, None] * components[0] + deviation[:, None] * components[1]
        # Noisy simulations may raise the scatter factor, but noise-free ones must not lower it.
        simulated_scatter = np.maximum(scatter, 1) * self.shape["low_scatter"] ** 2 + _MIN_SIMULATION_SD**2
        scatter = np.where(data.is_simulated, simulated_scatter, scatter * self.shape["own_scatter"] ** 2)
        # Each fidelity has a free offset. Both were centred on these rows, which does not show agreement.
        covariance += data.is_simulated[:, None] == data.is_simulated
        noise = np.where(np.isnan(data.values[index]), _MISSING_VALUE_VARIANCE, data.noise[index])
        diagonal = np.einsum("kii->ki", covariance)
        diagonal += noise + scatter + 1e-9 * diagonal.max(axis=1, keepdims=True)
        return np.asarray(covariance)

    def compute_index_covariances(self, data: IndexTrainingData, indices: Iterable[int]) -> Floats:
        """Return the covariance of the rows of each of `indices` at its own factors, (len(indices), n, n)."""
        components = self.compute_components(data.points, data.points)
        return np.concatenate(
            [
                self.compute_observed_covariance(data, components, index, self.factors[[index]])
                for index in indices
            ]
        )

    def _build_kernels(self) -> tuple[CurveKernel, CurveKernel]:
        """Return the kernels of the common curve and of the deviation.

        They have separate shapes, since a linear simulation says nothing about how a specimen deviates.
        """
        shape = self.shape
        common = CurveKernel(
            amplitude=shape["amplitude"],
            length=shape["length"],
            deviation_length=shape["length"],
            deviation_amplitude=0.0,
            slope=shape["slope"],
            load_length=shape["load_length"],
            offset=shape["offset"],
        )
        deviation = replace(
            common,
            amplitude=shape["stray"],
            deviation_length=shape["stray_length"],
            deviation_amplitude=1.0,
            slope=shape["stray_slope"],
            offset=shape["stray_offset"],
        )
        return common, deviation

    def _fit_factors(self, data: IndexTrainingData, pass_count: int) -> Self:
        """Set the factors to their posterior means on a grid, which each pass refines.

        With few states, the posterior mode would be overconfident.
        """
        components, factors = self.compute_components(data.points, data.points), self.factors.copy()
        offsets = np.linspace(-2, 2, 5)
        deviation_offsets = offsets[::2] * 0.75 if data.points.source_count else [0.0]
        grid = np.array([*product(offsets, deviation_offsets, offsets)])
        for index, values in enumerate(np.nan_to_num(data.values)):
            mean, step = np.zeros(3), 1.3 * _FACTOR_LOG_SDS
            for _ in range(pass_count):
                log_factors = mean + step * grid
                covariance = self.compute_observed_covariance(data, components, index, np.exp(log_factors))
                cost = compute_gaussian_cost(covariance, values)
                cost += ((log_factors / _FACTOR_LOG_SDS) ** 2).sum(axis=1) / 2
                weights = np.exp(cost.min() - cost)
                mean = np.average(log_factors, axis=0, weights=weights)
                variance = np.average((log_factors - mean) ** 2, axis=0, weights=weights)
                step = np.maximum(np.sqrt(variance), step / 3)
            factors[index] = np.exp(mean + variance * [0.5, 0.5, 0.8])
        return replace(self, factors=factors)

    def _fit_shape(self, data: IndexTrainingData) -> IndexHyperparameters:
        """Set the shape to its posterior mode, given the indices with the best signal-to-noise ratio."""
        from scipy.optimize import minimize

        signal_to_noise = self.factors[:, 0] ** 2 / (
            data.noise.mean(axis=1) + self.compute_scatter_variance()
        )
        threshold = _MIN_RELATIVE_SIGNAL_TO_NOISE * signal_to_noise.max()
        indices = [
            i for i in np.argsort(-signal_to_noise)[:_MAX_SHAPE_INDICES] if signal_to_noise[i] > threshold
        ]
        values = np.nan_to_num(data.values[indices])
        # The indices of one structure are correlated, so their likelihoods are down-weighted.
        weight = len(indices) ** -0.3

        def build_hyperparameters(z: Floats) -> IndexHyperparameters:
            priors_and_scores = zip(SHAPE_PRIORS.items(), z.tolist(), strict=True)
            shape = {name: median * math.exp(sd * score) for (name, (median, sd)), score in priors_and_scores}
            return replace(self, shape=shape)

        def compute_cost(z: Floats) -> float:
            covariances = build_hyperparameters(z).compute_index_covariances(data, indices)
            return float(weight * compute_gaussian_cost(covariances, values).sum() + z @ z / 2)

        options = {"maxiter": 20, "eps": 1e-4, "gtol": 0.05, "ftol": 1e-14}
        start, bounds = np.zeros(len(SHAPE_PRIORS)), [(-4, 4)] * len(SHAPE_PRIORS)
        result = minimize(compute_cost, start, method="L-BFGS-B", bounds=bounds, options=options)  # type: ignore[call-overload]
        return build_hyperparameters(result.x)
