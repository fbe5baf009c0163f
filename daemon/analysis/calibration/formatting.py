"""Summarizes a calibration as JSON data and as text."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
from scipy.special import ndtri

from lambwatch.daemon.analysis.calibration.dataset import CalibrationDataset
from lambwatch.daemon.analysis.interval_formatting import format_narrow_interval
from lambwatch.daemon.common.text_table import format_text_table
from lambwatch.models.array_types import Floats
from lambwatch.models.calibration import Calibration
from lambwatch.models.calibration.posterior import compute_intervals
from lambwatch.models.intervals import INTERVAL_PROBABILITIES, Interval

_NORMAL_QUANTILES = ndtri(INTERVAL_PROBABILITIES)
_PRIOR_TAIL_QUANTILES = ndtri([0.002, 0.998])
# As a fraction of the range of the low-fidelity runs.
_MAX_EXTRAPOLATION = 0.15
_MIN_DECISIVE_LOG10_BAYES_FACTOR = 0.5


def summarize_calibration(dataset: CalibrationDataset, result: Calibration) -> dict[str, Any]:
    """Return the JSON data of a calibration: each parameter's 95% intervals, the errors and any warnings."""
    posterior = result.preferred_posterior
    surrogate, chains = posterior.model.surrogate, posterior.chains
    stages = {
        "prior": [
            Interval(*prior.from_normal(_NORMAL_QUANTILES).tolist()) for prior in dataset.priors.values()
        ],
        "after_costly": None
        if result.high_fidelity_draws is None
        else compute_intervals(result.high_fidelity_draws),
        "cheap_alone": result.uncorrected.intervals,
        "posterior": posterior.intervals,
    }
    parameters = {
        name: {
            **{stage: asdict(values[index]) if values else None for stage, values in stages.items()},
            "mean": float(posterior.draws[:, index].mean()),
            "sd": float(posterior.draws[:, index].std()),
            "r_hat": round(float(chains.r_hat[index]), 4),
            "effective_draws": round(chains.effective_sample_size[index]),
        }
        for index, name in enumerate(dataset.priors)
    }
    outputs = {}
    for index, name in enumerate(dataset.output_names):
        noise_sd = posterior.noise_sd.get(index, math.nan)
        outputs[name] = {
            "surrogate_sd": float(surrogate.held_out_sd[index]),
            "model_form_sd": posterior.form_sd.get(index),
            "noise_sd": None if math.isnan(noise_sd) else noise_sd,
        }
    held_out = dataset.held_out_measurements
    return {
        "parameters": parameters,
        "inputs": dataset.input_names,
        "outputs": outputs,
        "degree": surrogate.degree,
        "corrected": result.corrected is not None,
        "converged": chains.converged,
        "log10_bayes_factor": result.compute_log_bayes_factor(held_out) / math.log(10) if held_out else None,
        "warnings": _collect_warnings(dataset, result),
    }


def format_calibration_summary(summary: dict[str, Any]) -> str:
    """Return the text form of the result of `summarize_calibration`."""
    lines = [f"Inputs: {', '.join(summary['inputs']) or 'none'}. Surrogate degree: {summary['degree']}."]
    if (log10_factor := summary["log10_bayes_factor"]) is not None:
        if abs(log10_factor) < _MIN_DECISIVE_LOG10_BAYES_FACTOR:
            favoured_model = "neither model"
        else:
            favoured_model = "the corrected model" if log10_factor > 0 else "the uncorrected model"
        lines.append(
            f"The held-out measurements favour {favoured_model}: "
            f"log10 of the Bayes factor is {log10_factor:.1f}."
        )
    lines += [f"Warning: {warning}." for warning in summary["warnings"]]
    return "\n\n".join([_format_parameter_table(summary), _format_error_table(summary), "\n".join(lines)])


def _collect_warnings(dataset: CalibrationDataset, result: Calibration) -> list[str]:
    posterior, warnings = result.preferred_posterior, []
    if not posterior.chains.converged:
        warnings.append("the chains did not converge, so the intervals are unreliable; narrow the priors")
    for index, (name, prior) in enumerate(dataset.priors.items()):
        interval, run_values = posterior.intervals[index], dataset.low_fidelity_runs.parameters[:, index]
        prior_low, prior_high = prior.from_normal(_PRIOR_TAIL_QUANTILES)
        if interval.low < prior_low or interval.high > prior_high:
            warnings.append(f"{name} is at the edge of its prior; widen the prior, or check the model")
        elif _is_extrapolated(interval.low, interval.high, run_values):
            warnings.append(
                f"{name} is outside the low-fidelity runs, where the surrogate extrapolates; add runs"
            )
        elif len(np.unique(run_values)) < 3:
            warnings.append(f"{name} was run at only two values, so a nonlinear effect cannot be detected")
    for name, run_values, measured_values in zip(
        dataset.input_names, dataset.low_fidelity_runs.inputs.T, dataset.measurements.inputs.T, strict=True
    ):
        if _is_extrapolated(measured_values.min(), measured_values.max(), run_values):
            warnings.append(
                f"{name} was measured outside the low-fidelity runs, where the surrogate extrapolates"
            )
    if names := [name for index, name in enumerate(dataset.output_names) if posterior.form_sd.get(index)]:
        warnings.append(f"the intervals include model-form error in {', '.join(names)}")
    return warnings


def _is_extrapolated(low: float, high: float, run_values: Floats) -> bool:
    return bool(
        max(run_values.min() - low, high - run_values.max()) > _MAX_EXTRAPOLATION * np.ptp(run_values)
    )


def _format_parameter_table(summary: dict[str, Any]) -> str:
    parameters = summary["parameters"]
    titles = {"prior": "prior"}
    if any(parameter["after_costly"] for parameter in parameters.values()):
        titles["after_costly"] = "after high-fidelity runs"
    if summary["corrected"]:
        titles["cheap_alone"] = "uncorrected"
    titles["posterior"] = "posterior"
    rows = [["parameter", *(f"{title} (95%)" for title in titles.values()), "R-hat", "effective draws"]]
    for name, parameter in parameters.items():
        cells = [format_narrow_interval(Interval(**parameter[stage])) for stage in titles]
        rows.append([name, *cells, f"{parameter['r_hat']:.3f}", str(parameter["effective_draws"])])
    return format_text_table(rows)


def _format_error_table(summary: dict[str, Any]) -> str:
    rows = [["output", "surrogate sd", "model-form sd", "noise sd"]]
    for name, output in summary["outputs"].items():
        form_sd, noise_sd = output["model_form_sd"], output["noise_sd"]
        if form_sd is None:
            cells = ["not measured", ""]
        else:
            cells = [
                f"{form_sd:.2g}" if form_sd else "not detected",
                f"{noise_sd:.2g}" if noise_sd else "as stated",
            ]
        rows.append([name, f"{output['surrogate_sd']:.2g}", *cells])
    return format_text_table(rows)
