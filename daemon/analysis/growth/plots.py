"""Plots crack growth forecasts and growth rates."""

import textwrap
from dataclasses import astuple
from pathlib import Path

import numpy as np

from lambwatch.daemon.analysis.growth.axes import convert_to_axis, label_growth_axes
from lambwatch.daemon.analysis.growth.forecasts import SpecimenForecast
from lambwatch.daemon.analysis.growth.rates import RateCurve, pool_rate_curves
from lambwatch.daemon.analysis.interval_formatting import format_interval
from lambwatch.daemon.common.plotting import BLUE, GREY, RED, plot_panels, set_plain_log_ticks
from lambwatch.daemon.pipeline.growth_prior import GrowthPrior
from lambwatch.daemon.pipeline.growth_table import GrowthCurve
from lambwatch.models.growth.threshold import THRESHOLD_MM_PER_CYCLE

_MAX_PANELS = 12
_MAX_REFERENCE_CURVES = 60
_MAX_LEGEND_SPECIMENS = 8


def plot_forecasts(
    path: Path, forecasts: list[SpecimenForecast], limit_mm: float, prior: GrowthPrior | None
) -> None:
    """Save a figure with each specimen's measurements and forecast, over the reference specimens' curves."""
    title = f"Crack growth to {limit_mm:g} mm"
    if len(forecasts) > _MAX_PANELS:
        title += f": the first {_MAX_PANELS} of {len(forecasts)} specimens"
    with plot_panels(path, title, min(len(forecasts), _MAX_PANELS)) as axes:
        for panel, forecast in zip(axes, forecasts, strict=False):
            growth = forecast.growth
            for reference in prior.curves[:_MAX_REFERENCE_CURVES] if prior else ():
                panel.plot(
                    convert_to_axis(growth, reference.elapsed + _compute_offset(reference, growth)),
                    reference.crack_mm,
                    color=GREY,
                    lw=0.5,
                    alpha=0.25,
                    label="reference specimens",
                )
            panel.plot(
                convert_to_axis(growth, growth.elapsed),
                growth.crack_mm,
                ".",
                color=BLUE,
                ms=3,
                label="measured",
            )
            panel.axhline(limit_mm, color=GREY, ls="--", lw=0.8, label="limit")
            panel_title = growth.specimen or ""
            if forecast.elapsed_at_limit:
                positions = convert_to_axis(growth, np.array(astuple(forecast.elapsed_at_limit)))
                panel.plot(positions[1:], [limit_mm] * 2, "|-", color=RED, label="95% interval")
                panel.plot(positions[0], limit_mm, "o", color=RED, ms=5, label="forecast")
            else:
                panel_title += " (no forecast)"
            panel.set_title(panel_title)
            label_growth_axes(panel, growth)


def _compute_offset(reference: GrowthCurve, growth: GrowthCurve) -> float:
    """Return the days that make a dated `reference` pass through the last size of `growth`. For cycles, 0."""
    if not (growth.start_time and len(growth.elapsed) and len(reference.elapsed)):
        return 0.0
    sizes_mm = np.maximum.accumulate(reference.crack_mm)
    return float(growth.elapsed[-1] - np.interp(growth.crack_mm[-1], sizes_mm, reference.elapsed))


def plot_rates(path: Path, curves: list[RateCurve], *, is_simulated: bool = False) -> None:
    """Save a log-log plot of da/dN against delta-K, with the pooled Paris law and the thresholds."""
    pooled = pool_rate_curves(curves).analysis
    title = "Crack growth rate (simulated)" if is_simulated else "Crack growth rate"
    with plot_panels(path, title, 1) as (panel,):
        for curve in curves:
            analysis = curve.analysis
            delta_k, rates = analysis.delta_k, analysis.rates.mm_per_cycle
            is_positive, is_flagged = (
                (rates > 0) & (delta_k > 0),
                np.array([bool(names) for names in curve.list_flags()], bool),
            )
            label = (curve.specimen or "rates") if len(curves) <= _MAX_LEGEND_SPECIMENS else None
            panel.loglog(
                delta_k[is_positive & ~is_flagged], rates[is_positive & ~is_flagged], ".", ms=3, label=label
            )
            if (is_shown := is_positive & is_flagged).any():
                panel.loglog(
                    delta_k[is_shown], rates[is_shown], "x", color=GREY, ms=3, mew=0.6, label="flagged"
                )
            if threshold := analysis.threshold.delta_k:
                panel.plot(
                    [threshold.low, threshold.high],
                    [THRESHOLD_MM_PER_CYCLE] * 2,
                    "|-",
                    color=RED,
                    label="threshold, 95%",
                )
        if fit := pooled.paris_fit:
            fitted_delta_k = pooled.delta_k[pooled.is_fitted]
            delta_k = np.geomspace(fitted_delta_k.min(), fitted_delta_k.max(), 50)
            rate, low, high = fit.predict_rates(delta_k)
            panel.loglog(delta_k, rate, color="black", lw=1, label="da/dN = C ΔK^m")
            panel.fill_between(delta_k, low, high, color=GREY, alpha=0.25, lw=0, label="95% interval")
            panel.set_title(f"m = {format_interval(fit.exponent)}\nC = {format_interval(fit.coefficient)}")
        else:
            panel.set_title(textwrap.fill(pooled.reason or "", 50))
        panel.set(xlabel="ΔK (MPa √m)", ylabel="da/dN (mm/cycle)")
        for axis in (panel.xaxis, panel.yaxis):
            set_plain_log_ticks(axis)
