"""The model under calibration: a low-fidelity surrogate plus a discrepancy fitted to high-fidelity runs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.calibration import hermite
from lambwatch.models.calibration.datasets import ModelRuns
from lambwatch.models.calibration.discrepancy import Discrepancy
from lambwatch.models.calibration.mcmc import sample_annealed
from lambwatch.models.calibration.polynomial_chaos import Chaos
from lambwatch.models.calibration.priors import standardize_columns, transform_normal_columns


@dataclass(frozen=True, eq=False)
class CorrectedSurrogate:
    """y(parameters, inputs) = surrogate + discrepancy, for each output.

    `parameters` have shape (draws, parameters), in physical units. `inputs` have shape (conditions, inputs).
    """

    surrogate: Chaos
    parameter_count: int
    output_mean: Floats
    output_sd: Floats
    """Each output's standard deviation over the low-fidelity runs."""
    high_fidelity: ModelRuns | None = None
    discrepancies: tuple[Discrepancy, ...] = ()

    def fit_correction(self, high_fidelity: ModelRuns, rng: np.random.Generator) -> Self:
        """Return a copy with a discrepancy fitted to `high_fidelity`.

        Parameters that the high-fidelity model lacks are calibrated on its runs, jointly with the
        discrepancy.
        """
        model, has_missing_parameters = (
            replace(self, high_fidelity=high_fidelity),
            np.isnan(high_fidelity.parameters[0]).any(),
        )
        normal = rng.standard_normal((64 if has_missing_parameters else 1, self.parameter_count))
        scales = np.maximum(
            np.sqrt((model._compute_residuals(self.to_parameters(normal)) ** 2).mean(axis=(0, 1))),
            1e-7 * self.output_sd,
        )
        features, surrogate_variances = (
            model._build_features(high_fidelity.variables),
            self.surrogate.residual_variance,
        )
        shared_count = int(model._shared_parameter_mask.sum())
        discrepancies = [
            Discrepancy.from_runs(output_features, shared_count, scale, surrogate_variance, rng)
            for output_features, scale, surrogate_variance in zip(
                features, scales, surrogate_variances, strict=True
            )
        ]
        model = replace(model, discrepancies=tuple(discrepancies))
        if has_missing_parameters:
            normal = sample_annealed(
                lambda z: model.compute_high_fidelity_log_likelihood(self.to_parameters(z)),
                self.parameter_count,
                rng,
            )
        residuals = model._compute_residuals(self.to_parameters(normal))
        return replace(
            model,
            discrepancies=tuple(
                discrepancy.condition_on(residuals[:, :, output_index])
                for output_index, discrepancy in enumerate(discrepancies)
            ),
        )

    @property
    def has_low_fidelity_only_parameters(self) -> bool:
        """Whether the high-fidelity model lacks some parameters, so that its runs constrain them."""
        return self.high_fidelity is not None and not self._shared_parameter_mask.all()

    def to_parameters(self, normal: Floats) -> Floats:
        """Map standard normal values, shape (draws, parameters), to the priors' physical units."""
        return transform_normal_columns(self.surrogate.variables[: self.parameter_count], normal)

    def compute_high_fidelity_log_likelihood(self, parameters: Floats) -> Floats:
        """Return the log likelihood of the high-fidelity runs for each draw, up to a constant."""
        if not self.has_low_fidelity_only_parameters:
            return np.zeros(len(parameters))
        residuals = self._compute_residuals(parameters)
        scores = [
            discrepancy.compute_log_likelihood(residuals[:, :, output_index])
            for output_index, discrepancy in enumerate(self.discrepancies)
        ]
        return np.asarray(np.sum(scores, axis=0))

    def predict_mean(self, parameters: Floats, inputs: Floats) -> Floats:
        """Return the predicted outputs, shape (draws, conditions, outputs)."""
        surrogate, parameter_count = self.surrogate, self.parameter_count
        parameter_basis = hermite.compute_basis(
            standardize_columns(surrogate.variables[:parameter_count], parameters),
            surrogate.exponents[:, :parameter_count],
        )
        input_basis = hermite.compute_basis(
            standardize_columns(surrogate.variables[parameter_count:], inputs),
            surrogate.exponents[:, parameter_count:],
        )
        mean = np.tensordot(
            parameter_basis, input_basis.T[:, :, None] * surrogate.coefficients[:, None, :], 1
        )
        if self.discrepancies:
            low_fidelity_outputs = (
                None if self.has_low_fidelity_only_parameters else mean.reshape(-1, mean.shape[2])
            )
            features, residuals = (
                self._build_features(_build_cartesian_product(parameters, inputs), low_fidelity_outputs),
                self._compute_residuals(parameters),
            )
            for output_index, discrepancy in enumerate(self.discrepancies):
                mean[:, :, output_index] += discrepancy.compute_mean(
                    features[output_index].reshape(*mean.shape[:2], -1), residuals[:, :, output_index]
                )
        return mean

    def compute_covariance(self, parameters: Floats, inputs: Floats) -> Floats:
        """Return the error covariance averaged over draws, shape (outputs, conditions, conditions)."""
        total = np.zeros((len(self.output_sd), len(inputs), len(inputs)))
        for draw in parameters[:, None]:
            variables = _build_cartesian_product(draw, inputs)
            leverage_factor = self.surrogate.compute_basis(variables) @ self.surrogate.covariance_factor
            total += self.surrogate.residual_variance[:, None, None] * (
                np.eye(len(inputs)) + leverage_factor @ leverage_factor.T
            )
            if self.discrepancies:
                features, residuals = self._build_features(variables), self._compute_residuals(draw)[0]
                total += [
                    discrepancy.compute_covariance(features[output_index], residuals[:, output_index])
                    for output_index, discrepancy in enumerate(self.discrepancies)
                ]
        return total / len(parameters)

    @cached_property
    def _shared_parameter_mask(self) -> Bools:
        assert self.high_fidelity
        return np.asarray(np.isfinite(self.high_fidelity.parameters[0]))

    @cached_property
    def _fixed_residuals(self) -> Floats:
        assert self.high_fidelity
        return (self.high_fidelity.outputs - self.surrogate.predict(self.high_fidelity.variables)[0])[None]

    def _compute_residuals(self, parameters: Floats) -> Floats:
        """Return the high-fidelity outputs minus the surrogate's, shape (draws or 1, runs, outputs)."""
        assert self.high_fidelity
        if not self.has_low_fidelity_only_parameters:
            return self._fixed_residuals
        variables = _build_cartesian_product(parameters, self.high_fidelity.inputs).reshape(
            len(parameters), len(self.high_fidelity.inputs), -1
        )
        variables[:, :, : self.parameter_count][:, :, self._shared_parameter_mask] = (
            self.high_fidelity.parameters[:, self._shared_parameter_mask]
        )
        low_fidelity_outputs = (
            self.surrogate.compute_basis(variables.reshape(-1, variables.shape[2]))
            @ self.surrogate.coefficients
        )
        return self.high_fidelity.outputs - low_fidelity_outputs.reshape(*variables.shape[:2], -1)

    def _build_features(self, variables: Floats, low_fidelity_outputs: Floats | None = None) -> list[Floats]:
        """Return each output's discrepancy features, which use only the high-fidelity model's variables."""
        is_shared = np.append(
            self._shared_parameter_mask, np.ones(variables.shape[1] - self.parameter_count, bool)
        )
        centres = [variable.from_standard(np.zeros(1))[0] for variable in self.surrogate.variables]
        xi = standardize_columns(self.surrogate.variables, np.where(is_shared, variables, centres))
        if low_fidelity_outputs is None:
            low_fidelity_outputs = (
                hermite.compute_basis(xi, self.surrogate.exponents) @ self.surrogate.coefficients
            )
        return [
            np.column_stack([xi[:, is_shared], column])
            for column in ((low_fidelity_outputs - self.output_mean) / self.output_sd).T
        ]


def _build_cartesian_product(parameters: Floats, inputs: Floats) -> Floats:
    return np.hstack([parameters.repeat(len(inputs), axis=0), np.tile(inputs, (len(parameters), 1))])
