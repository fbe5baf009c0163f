"""The posterior of one model's parameters, given measurements."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import logsumexp

from lambwatch.models.array_types import Floats
from lambwatch.models.calibration.corrected_surrogate import CorrectedSurrogate
from lambwatch.models.calibration.datasets import Measurements
from lambwatch.models.calibration.likelihood import OutputLikelihood
from lambwatch.models.calibration.mcmc import Chains, sample_annealed, sample_chains
from lambwatch.models.calibration.priors import standardize_columns
from lambwatch.models.intervals import INTERVAL_PROBABILITIES, Interval

ModelForm = Literal["auto", "always", "never"]

_ANCHOR_COUNT = 8
_ERROR_SCALE_DRAW_COUNT = 300
_PREDICTIVE_DRAW_COUNT = 4000
_MIN_FORM_ERROR_BAYES_FACTOR = 12.0


@dataclass(frozen=True, eq=False)
class _MeasurementLikelihood:
    """The likelihood of all measured outputs.

    The model's error covariance varies slowly with the parameters, so it is evaluated only at a few draws,
    the anchors.
    """

    model: CorrectedSurrogate
    inputs: Floats
    output_likelihoods: dict[int, OutputLikelihood]

    @classmethod
    def from_anchors(
        cls,
        model: CorrectedSurrogate,
        measurements: Measurements,
        anchors: Floats,
        has_form_error: dict[int, bool],
    ) -> Self:
        inputs, condition_indices = measurements.find_conditions()
        covariance, output_likelihoods = model.compute_covariance(anchors, inputs), {}
        xi = standardize_columns(model.surrogate.variables[model.parameter_count :], inputs)
        for output_index in np.flatnonzero(np.isfinite(measurements.outputs).any(axis=0)).tolist():
            output_likelihood = OutputLikelihood.from_values(
                condition_indices,
                measurements.outputs[:, output_index],
                measurements.sd[:, output_index],
                xi,
                covariance[output_index],
                model.output_sd[output_index],
            )
            output_likelihoods[output_index] = (
                output_likelihood.select_form_error(has_form_error[output_index])
                if output_index in has_form_error
                else output_likelihood
            )
        return cls(model, inputs, output_likelihoods)

    def __call__(self, parameters: Floats) -> Floats:
        mean = self.model.predict_mean(parameters, self.inputs)
        scores = [
            output_likelihood.compute_log_likelihood(mean[:, :, output_index])
            for output_index, output_likelihood in self.output_likelihoods.items()
        ]
        return np.asarray(np.sum(scores, axis=0))

    def compute_joint_log_likelihood(self, normal: Floats) -> Floats:
        """Return the log likelihood of the measurements and high-fidelity runs, at standard normal values."""
        parameters = self.model.to_parameters(normal)
        return self(parameters) + self.model.compute_high_fidelity_log_likelihood(parameters)

    def compute_error_posterior(self, parameters: Floats) -> dict[int, Floats]:
        mean = self.model.predict_mean(parameters, self.inputs)
        return {
            output_index: output_likelihood.compute_error_posterior(mean[:, :, output_index])
            for output_index, output_likelihood in self.output_likelihoods.items()
        }


@dataclass(frozen=True, eq=False)
class Posterior:
    """Posterior draws of the parameters, with the median error scales of each output."""

    model: CorrectedSurrogate
    measurements: Measurements
    chains: Chains
    draws: Floats
    """Shape (draws, parameters), in physical units and random order."""
    form_sd: dict[int, float]
    """The model-form error's standard deviation by output index, or 0 if none was included."""
    noise_sd: dict[int, float]
    """The measurement noise's standard deviation by output index, or NaN if it was stated."""

    @classmethod
    def from_measurements(
        cls,
        model: CorrectedSurrogate,
        measurements: Measurements,
        model_form: ModelForm,
        rng: np.random.Generator,
    ) -> Self:
        """Sample the posterior. `model_form` is as for `calibrate`."""
        parameter_count, outputs = model.parameter_count, range(len(model.output_sd))
        has_form_error = {} if model_form == "auto" else dict.fromkeys(outputs, model_form == "always")
        likelihood = _MeasurementLikelihood.from_anchors(
            model,
            measurements,
            model.to_parameters(rng.standard_normal((_ANCHOR_COUNT, parameter_count))),
            has_form_error,
        )
        initial_draws = model.to_parameters(
            rng.permutation(sample_annealed(likelihood.compute_joint_log_likelihood, parameter_count, rng))
        )
        if model_form == "auto":
            # A model-form error without supporting evidence is omitted, since it would only reproduce the
            # prior.
            form_posteriors = {
                output_index: joint.sum(axis=1)
                for output_index, joint in likelihood.compute_error_posterior(initial_draws).items()
            }
            has_form_error = dict.fromkeys(outputs, False) | {
                output_index: bool(marginal[1:].mean() > _MIN_FORM_ERROR_BAYES_FACTOR * marginal[0])
                for output_index, marginal in form_posteriors.items()
            }
        likelihood = _MeasurementLikelihood.from_anchors(
            model, measurements, initial_draws[:_ANCHOR_COUNT], has_form_error
        )
        chains = sample_chains(
            likelihood.compute_joint_log_likelihood,
            sample_annealed(likelihood.compute_joint_log_likelihood, parameter_count, rng),
            rng,
        )
        draws = model.to_parameters(rng.permutation(chains.flat_draws))
        form_sds, noise_sds = {}, {}
        for output_index, error_posterior in likelihood.compute_error_posterior(
            draws[:_ERROR_SCALE_DRAW_COUNT]
        ).items():
            output_likelihood = likelihood.output_likelihoods[output_index]
            form_sds[output_index] = float(
                np.interp(0.5, _compute_midpoint_cdf(error_posterior.sum(axis=1)), output_likelihood.form_sd)
            )
            noise_sds[output_index] = float(
                np.interp(0.5, _compute_midpoint_cdf(error_posterior.sum(axis=0)), output_likelihood.noise_sd)
            )
        return cls(model, measurements, chains, draws, form_sds, noise_sds)

    @property
    def intervals(self) -> list[Interval]:
        return compute_intervals(self.draws)

    def compute_log_predictive(self, held_out: Measurements) -> float:
        """Return ln p(held_out | measurements). Its difference between two models is the log Bayes factor."""
        has_form_error = {
            output_index: self.form_sd.get(output_index, 0) > 0
            for output_index in range(len(self.model.output_sd))
        }
        joint_likelihood, training_likelihood = (
            _MeasurementLikelihood.from_anchors(
                self.model, data_set, self.draws[:_ANCHOR_COUNT], has_form_error
            )
            for data_set in (self.measurements.concatenate(held_out), self.measurements)
        )
        log_ratios = np.concatenate(
            [
                joint_likelihood(block) - training_likelihood(block)
                for block in np.array_split(self.draws[:_PREDICTIVE_DRAW_COUNT], 16)
            ]
        )
        return float(logsumexp(log_ratios) - np.log(len(log_ratios)))


def compute_intervals(draws: Floats) -> list[Interval]:
    """Return the median and central 95% interval of each column of `draws`."""
    return [Interval(*row) for row in np.quantile(draws, INTERVAL_PROBABILITIES, axis=0).T.tolist()]


def _compute_midpoint_cdf(probabilities: Floats) -> Floats:
    return np.asarray(probabilities.cumsum() - probabilities / 2)
