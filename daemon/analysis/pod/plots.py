"""Plots a probability of detection curve, and the signal responses that it was fitted to."""

from pathlib import Path
from typing import Any

from matplotlib.axes import Axes

from lambwatch.daemon.analysis.pod.detection_curve import PodAnalysis
from lambwatch.daemon.common.plotting import BLUE, GREY, RED, plot_panels, set_plain_log_ticks
from lambwatch.models.array_types import Floats, Ints


def plot_detection(path: Path, analysis: PodAnalysis, summary: dict[str, Any]) -> None:
    """Save the figure. `summary` is the result of `analysis.to_dict()`."""
    data, trials, curve = analysis.inspections, analysis.hit_trials, summary["curve"]
    with plot_panels(path, "Probability of detection", 1 if data.response is None else 2) as axes:
        panel = axes[0]
        panel.plot(trials.crack_mm, trials.value, "|", color="black", alpha=0.5, label="hits and misses")
        panel.semilogx(curve["crack_mm"], curve["pod"], color=BLUE, label="POD")
        panel.semilogx(curve["crack_mm"], curve["pod_low"], "--", color=RED, label="95% lower bound")
        panel.axhline(0.9, color=GREY, lw=0.6)
        for name, colour, size_mm in (
            ("a90", BLUE, summary["a90_mm"]),
            ("a90/95", RED, summary["a90_95_mm"]),
        ):
            if size_mm:
                panel.plot(size_mm, 0.9, "o", color=colour, label=f"{name} = {size_mm:.3g} mm")
        panel.set(xlabel="crack size (mm)", ylabel="probability of detection")
        set_plain_log_ticks(panel.xaxis)
        if data.response is not None and data.threshold is not None:
            is_cracked = data.crack_mm > 0
            specimen = None if data.specimen is None else data.specimen[is_cracked]
            _draw_responses(
                axes[1], data.crack_mm[is_cracked], data.response[is_cracked], data.threshold, specimen
            )


def _draw_responses(
    panel: Axes, crack_mm: Floats, responses: Floats, threshold: float, specimen: Ints | None
) -> None:
    if specimen is None:
        panel.scatter(crack_mm, responses, s=8)
    else:
        panel.scatter(crack_mm, responses, s=8, c=specimen % 10, cmap="tab10", vmin=0, vmax=10)
    panel.axhline(threshold, color=GREY, ls=":", label="threshold")
    panel.set(
        xlabel="crack size (mm)", ylabel="response" if specimen is None else "response, coloured by specimen"
    )
    if min(responses.min(), threshold) > 0:
        panel.set(xscale="log", yscale="log")
        set_plain_log_ticks(panel.xaxis)
        set_plain_log_ticks(panel.yaxis)
