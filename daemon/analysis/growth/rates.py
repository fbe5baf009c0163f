"""Reports crack growth rate against stress intensity range, with the Paris law and the threshold."""

import math
from collections import Counter
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lambwatch.daemon.analysis.growth.loading import CyclicLoading
from lambwatch.daemon.analysis.interval_formatting import format_interval
from lambwatch.daemon.common.text_table import format_text_table
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.growth_table import GrowthCurve
from lambwatch.models.errors import DataError
from lambwatch.models.growth import Geometry
from lambwatch.models.growth.paris import fit_pooled_line
from lambwatch.models.growth.rate import GrowthRates
from lambwatch.models.growth.rate_analysis import RateAnalysis, RateMethod, analyze_rates
from lambwatch.models.intervals import Interval

RATE_CSV_HEADER = (
    "specimen",
    "cycle",
    "crack_mm",
    "delta_k_mpa_sqrt_m",
    "mm_per_cycle",
    "load_ratio",
    "fitted",
    "flags",
)


@dataclass(frozen=True, eq=False)
class RateCurve:
    """One specimen's rates and their analysis."""

    specimen: str | None
    analysis: RateAnalysis

    @property
    def is_ligament_checked(self) -> bool:
        return "ligament" in self.analysis.flags

    def get_intervals(self) -> tuple[Interval | None, Interval | None]:
        """Return the 95% intervals of the Paris coefficient and exponent."""
        fit = self.analysis.paris_fit
        return (fit.coefficient, fit.exponent) if fit else (None, None)

    def list_flags(self) -> list[list[str]]:
        """Return, for each rate, the names of the criteria that it fails."""
        flags = self.analysis.flags
        return [[name for name in flags if flags[name][index]] for index in range(len(self.analysis.delta_k))]

    def to_rows(self) -> list[list[str | float]]:
        """Return one row of `RATE_CSV_HEADER` for each rate."""
        cells = zip(*self._to_numeric_columns(), self.analysis.is_fitted, self.list_flags(), strict=True)
        return [
            [self.specimen or "", *numbers, int(is_fitted), " ".join(flags)]
            for *numbers, is_fitted, flags in cells
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data of the fit, the threshold and the rates."""
        analysis, summary = self.analysis, dict[str, Any](specimen=self.specimen)
        intervals = (*self.get_intervals(), analysis.threshold.delta_k)
        for name, interval in zip(("paris_c", "paris_m", "threshold"), intervals, strict=True):
            summary[name] = interval.estimate if interval else None
            summary[f"{name}_interval"] = asdict(interval) if interval else None
        *columns, load_ratios = self._to_numeric_columns()
        known_ratios = [None if math.isnan(ratio) else ratio for ratio in load_ratios]
        point_columns = (*columns, known_ratios, analysis.is_fitted.tolist(), self.list_flags())
        return summary | {
            "reason": analysis.reason,
            "threshold_reason": analysis.threshold.reason,
            "unchecked": [] if self.is_ligament_checked else ["ligament"],
            **dict(zip(RATE_CSV_HEADER[1:], point_columns, strict=True)),
        }

    def _to_numeric_columns(self) -> list[list[float]]:
        """Return the numeric columns of `RATE_CSV_HEADER`, rounded to 9 significant digits."""
        analysis, rates = self.analysis, self.analysis.rates
        arrays = (rates.cycle, rates.crack_mm, analysis.delta_k, rates.mm_per_cycle, analysis.load_ratio)
        return [[float(f"{value:.9g}") for value in array] for array in arrays]


def compute_rate_curves(
    path: Path,
    specimens: list[GrowthCurve],
    geometry: Geometry,
    loading: CyclicLoading,
    method: RateMethod | None,
    window_size: int,
) -> list[RateCurve]:
    """Return each specimen's curve. `window_size` is the number of points in each fitted polynomial.

    Raises `InputError`, naming `path`, if there are no cycles or no specimen has any rate.
    """
    if specimens[0].start_time:
        raise InputError(f"{path}: da/dN needs a 'cycle' column, and the table has only dates")
    curves = [
        RateCurve(growth.specimen, _analyze_curve(growth, geometry, loading, method, window_size))
        for growth in specimens
    ]
    if not any(len(curve.analysis.delta_k) for curve in curves):
        raise InputError(f"{path}: {curves[0].analysis.reason}")
    return curves


def pool_rate_curves(curves: list[RateCurve]) -> RateCurve:
    """Return one curve, named "all", with every specimen's rates and a pooled Paris fit."""
    analyses = [curve.analysis for curve in curves]
    columns = (
        (*vars(item.rates).values(), item.delta_k, item.load_ratio, item.is_fitted) for item in analyses
    )
    *rate_columns, delta_k, load_ratio, is_fitted = map(np.concatenate, zip(*columns, strict=True))
    pooled = RateAnalysis(GrowthRates(*rate_columns), delta_k, load_ratio, is_fitted)
    growing = [item for item in analyses if np.any(item.rates.mm_per_cycle > 0)] or analyses[:1]
    if len(growing) == 1:
        return RateCurve("all", replace(pooled, reason=growing[0].reason, paris_fit=growing[0].paris_fit))
    samples = [(item.delta_k[item.is_fitted], item.rates.mm_per_cycle[item.is_fitted]) for item in growing]
    specimen_fits = [item.paris_fit for item in growing if item.paris_fit]
    try:
        return RateCurve("all", replace(pooled, paris_fit=fit_pooled_line(samples, specimen_fits)))
    except DataError as error:
        return RateCurve("all", replace(pooled, reason=f"no Paris fit: {error}"))


def format_rate_table(curves: list[RateCurve], *, is_simulated: bool = False) -> str:
    """Return a table with one row for each specimen and a pooled row, and then the flags and thresholds."""
    rows = [
        ["specimen", "rates", "delta-K, MPa sqrt(m)", "da/dN, mm/cycle", "Paris C (95%)", "Paris m (95%)", ""]
    ]
    for curve in [*curves, pool_rate_curves(curves)] if len(curves) > 1 else curves:
        analysis = curve.analysis
        ranges = [
            f"{values.min():.3g} to {values.max():.3g}" if len(values) else "-"
            for values in (analysis.delta_k, analysis.rates.mm_per_cycle)
        ]
        constants = [format_interval(interval) for interval in curve.get_intervals()]
        rows.append(
            [curve.specimen or "-", str(len(analysis.delta_k)), *ranges, *constants, analysis.reason or ""]
        )
    notes = _list_notes(curves)
    if is_simulated:
        notes.append("The data is simulated")
    return "\n".join([format_text_table(rows), "", *notes])


def _list_notes(curves: list[RateCurve]) -> list[str]:
    flag_counts = Counter(name for curve in curves for names in curve.list_flags() for name in names)
    notes = [
        "Flagged rates: " + (", ".join(f"{name} {count}" for name, count in flag_counts.items()) or "none")
    ]
    if not any(curve.is_ligament_checked for curve in curves):
        notes.append(
            "The ligament is not checked: it needs a geometry, --yield-strength-mpa, "
            "and peak loads or --load-ratio"
        )
    for curve in curves:
        if (threshold := curve.analysis.threshold).delta_k:
            label = f"Threshold of {curve.specimen}" if curve.specimen else "Threshold"
            estimate = f"{label} (95%): {format_interval(threshold.delta_k)} MPa sqrt(m)"
            notes.append("; ".join(filter(None, [estimate, threshold.reason])))
    if not any(curve.analysis.threshold.delta_k for curve in curves):
        reasons = dict.fromkeys(filter(None, (curve.analysis.threshold.reason for curve in curves)))
        notes.append(f"No threshold: {'; '.join(reasons)}")
    return notes


def _analyze_curve(
    growth: GrowthCurve,
    geometry: Geometry,
    loading: CyclicLoading,
    method: RateMethod | None,
    window_size: int,
) -> RateAnalysis:
    # Measurements at the same cycle are averaged.
    is_cracked = growth.crack_mm > 0
    cycle, cycle_indices, counts = np.unique(
        growth.elapsed[is_cracked], return_inverse=True, return_counts=True
    )
    crack_mm, sd_mm = (
        np.bincount(cycle_indices, column[is_cracked]) / counts for column in (growth.crack_mm, growth.sd_mm)
    )
    stress = loading.build_stress_history(growth, geometry)
    try:
        return analyze_rates(
            cycle,
            crack_mm,
            sd_mm,
            stress,
            geometry,
            method=method,
            window_size=window_size,
            yield_strength_mpa=loading.yield_strength_mpa,
        )
    except DataError as error:
        return RateAnalysis(
            GrowthRates(*np.empty((3, 0))), np.empty(0), np.empty(0), np.empty(0, bool), reason=str(error)
        )
