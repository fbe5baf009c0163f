"""Fits a surrogate, corrects it with high-fidelity runs, and calibrates it on measurements."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.calibration.corrected_surrogate import CorrectedSurrogate
from lambwatch.models.calibration.datasets import Measurements, ModelRuns
from lambwatch.models.calibration.mcmc import sample_annealed, sample_chains
from lambwatch.models.calibration.polynomial_chaos import Chaos
from lambwatch.models.calibration.posterior import ModelForm, Posterior
from lambwatch.models.calibration.priors import Prior
from lambwatch.models.errors import DataError

MAX_HIGH_FIDELITY_RUN_COUNT = 300
MAX_CONDITION_COUNT = 500
MAX_OUTPUT_COUNT = 32


@dataclass(frozen=True, eq=False)
class Calibration:
    """The posteriors with and without the high-fidelity correction."""

    corrected: Posterior | None
    """None if there are no high-fidelity runs."""
    uncorrected: Posterior
    """The posterior of the uncorrected low-fidelity model."""

    @property
    def preferred_posterior(self) -> Posterior:
        return self.corrected or self.uncorrected

    @cached_property
    def high_fidelity_draws(self) -> Floats | None:
        """Draws of the parameters given the high-fidelity runs alone, shape (draws, parameters).

        None if the high-fidelity model has every parameter, since its runs then do not constrain them.
        """
        model, rng = self.preferred_posterior.model, np.random.default_rng(0)
        if not model.has_low_fidelity_only_parameters:
            return None

        def compute_log_likelihood(normal: Floats) -> Floats:
            return model.compute_high_fidelity_log_likelihood(model.to_parameters(normal))

        return model.to_parameters(
            sample_chains(
                compute_log_likelihood,
                sample_annealed(compute_log_likelihood, model.parameter_count, rng),
                rng,
            ).flat_draws
        )

    def compute_log_bayes_factor(self, held_out: Measurements) -> float:
        """Return the log Bayes factor of the corrected model over the uncorrected one, on held-out data."""
        if self.corrected is None:
            raise DataError("without high-fidelity runs there is only one model, and nothing to compare")
        _validate_measurements(self.uncorrected.model, self.uncorrected.measurements.concatenate(held_out))
        return self.corrected.compute_log_predictive(held_out) - self.uncorrected.compute_log_predictive(
            held_out
        )


def calibrate(
    priors: Sequence[Prior],
    low_fidelity: ModelRuns,
    high_fidelity: ModelRuns | None,
    measurements: Measurements,
    *,
    degree: int | None = None,
    model_form: ModelForm = "auto",
    seed: int = 0,
) -> Calibration:
    """Calibrate the parameters, which have one of `priors` each, on `measurements`.

    `degree` is the surrogate's; None selects it by cross-validation. `model_form` includes a model-form error
    always, never, or if the data support one. The result is deterministic for a given `seed`. Raises
    `DataError` if the data sets are inconsistent or exceed the limits.
    """
    if not np.ptp(low_fidelity.variables, axis=0).all() or not np.ptp(low_fidelity.outputs, axis=0).all():
        raise DataError("every parameter, input and output must vary over the low-fidelity runs")
    input_priors = [Prior("uniform", column.min(), column.max()) for column in low_fidelity.inputs.T]
    surrogate = Chaos.fit(
        [*priors, *input_priors], low_fidelity.variables, low_fidelity.outputs, degree, len(priors)
    )
    model = CorrectedSurrogate(
        surrogate, len(priors), low_fidelity.outputs.mean(axis=0), low_fidelity.outputs.std(axis=0)
    )
    _validate_measurements(model, measurements)
    rng = np.random.default_rng(seed)
    uncorrected = Posterior.from_measurements(model, measurements, model_form, rng)
    if high_fidelity is None:
        return Calibration(None, uncorrected)
    if high_fidelity.column_counts != low_fidelity.column_counts:
        raise DataError(
            f"the high-fidelity runs have {high_fidelity.column_counts} parameters, inputs and outputs, "
            f"but the low-fidelity runs have {low_fidelity.column_counts}"
        )
    if not 2 <= len(high_fidelity.outputs) <= MAX_HIGH_FIDELITY_RUN_COUNT:
        raise DataError(
            f"the correction needs 2 to {MAX_HIGH_FIDELITY_RUN_COUNT} high-fidelity runs, "
            f"not {len(high_fidelity.outputs)}"
        )
    return Calibration(
        Posterior.from_measurements(model.fit_correction(high_fidelity, rng), measurements, model_form, rng),
        uncorrected,
    )


def _validate_measurements(model: CorrectedSurrogate, measurements: Measurements) -> None:
    input_count, output_count = len(model.surrogate.variables) - model.parameter_count, len(model.output_sd)
    if (measurements.inputs.shape[1], measurements.outputs.shape[1]) != (input_count, output_count):
        raise DataError(
            f"the measurements must have the low-fidelity runs' {input_count} inputs "
            f"and {output_count} outputs"
        )
    if output_count > MAX_OUTPUT_COUNT or len(measurements.find_conditions()[0]) > MAX_CONDITION_COUNT:
        raise DataError(
            f"the limits are {MAX_OUTPUT_COUNT} outputs, and {MAX_CONDITION_COUNT} distinct measured inputs"
        )
