"""Plots each parameter's prior and posterior, and the calibrated model against the measurements."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr

from lambwatch.daemon.analysis.calibration.dataset import CalibrationDataset
from lambwatch.daemon.common.plotting import BLUE, GREEN, GREY, ORANGE, plot_panels
from lambwatch.models.array_types import Floats
from lambwatch.models.calibration import Calibration

_MAX_OUTPUT_PANELS = 6
_PREDICTION_DRAW_COUNT = 100


def plot_calibration(path: Path, dataset: CalibrationDataset, result: Calibration) -> None:
    """Save a figure with one panel for each parameter and each measured output."""
    output_indices = list(result.preferred_posterior.form_sd)[:_MAX_OUTPUT_PANELS]
    stages = [
        ("after high-fidelity runs", GREEN, result.high_fidelity_draws),
        ("uncorrected model", ORANGE, result.uncorrected.draws if result.corrected else None),
        ("posterior", BLUE, result.preferred_posterior.draws),
    ]
    z_scores = np.linspace(-3, 3, 121)
    with plot_panels(path, "Calibration", len(dataset.priors) + len(output_indices)) as axes:
        for index, (name, prior) in enumerate(dataset.priors.items()):
            edges = prior.from_normal(z_scores)
            density = np.diff(ndtr(z_scores)) / np.diff(edges)
            axes[index].stairs(
                density / density.max(), edges, fill=True, color=GREY, alpha=0.2, label="prior"
            )
            for label, colour, draws in stages:
                if draws is not None:
                    axes[index].plot(*_estimate_density(draws[:, index]), color=colour, label=label)
            axes[index].set(xlabel=name, ylabel="relative density", ylim=(0, 1.05))
        for panel, index in zip(axes[len(dataset.priors) :], output_indices, strict=True):
            _draw_predictions(panel, dataset, result, index)


def _estimate_density(draws: Floats) -> tuple[Floats, Floats]:
    """Return the bin centres and a smoothed histogram that is scaled to a maximum of 1."""
    counts, edges = np.histogram(draws, 80, tuple(np.quantile(draws, [0.0005, 0.9995])))
    density = gaussian_filter1d(counts.astype(float), 2.0)
    return (edges[1:] + edges[:-1]) / 2, density / density.max()


def _draw_predictions(
    panel: Axes, dataset: CalibrationDataset, result: Calibration, output_index: int
) -> None:
    """Plot an output against the input if there is exactly one, and otherwise against its measurements."""
    name, measured_values = dataset.output_names[output_index], dataset.measurements.outputs[:, output_index]
    inputs, condition_indices = dataset.measurements.find_conditions()
    has_one_input = len(dataset.input_names) == 1
    posteriors = [(result.uncorrected, ORANGE)] if result.corrected else []
    for posterior, colour in [*posteriors, (result.preferred_posterior, BLUE)]:
        mean = posterior.model.predict_mean(posterior.draws[:_PREDICTION_DRAW_COUNT], inputs).mean(axis=0)[
            :, output_index
        ]
        if has_one_input:
            panel.plot(inputs[:, 0], mean, ".-", color=colour, lw=1, ms=4)
        else:
            panel.plot(measured_values, mean[condition_indices], ".", color=colour, ms=4)
    if has_one_input:
        panel.plot(
            dataset.measurements.inputs[:, 0], measured_values, "x", color="black", ms=4, label="measured"
        )
        panel.set(xlabel=dataset.input_names[0], ylabel=name)
    else:
        centre = float(np.nanmean(measured_values))
        panel.axline((centre, centre), slope=1, color=GREY, lw=0.8)
        panel.set(xlabel=f"measured {name}", ylabel=f"predicted {name}")
