"""Forecasts the cycle or date at which each specimen of a growth table reaches a crack size limit."""

from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from lambwatch.daemon.analysis.growth.strain_history import StrainHistory
from lambwatch.daemon.analysis.interval_formatting import format_interval
from lambwatch.daemon.common.text_table import format_text_table
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import Time
from lambwatch.daemon.messages.forecast import TimeInterval, add_days, format_days
from lambwatch.daemon.pipeline.growth_prior import GrowthPrior
from lambwatch.daemon.pipeline.growth_table import GrowthCurve
from lambwatch.models.growth import LifeForecast, ParisLaw, Population, forecast_remaining_life
from lambwatch.models.growth.usage import NO_USAGE_REASON
from lambwatch.models.intervals import Interval

_DAY_DECIMALS = 4
_TIME_ADAPTER: TypeAdapter[Time] = TypeAdapter(Time)


@dataclass(frozen=True, eq=False)
class SpecimenForecast:
    """One specimen's forecast, in the unit of `growth.elapsed`. If there is none, `reason` explains why."""

    growth: GrowthCurve
    elapsed_at_limit: Interval | None
    reason: str | None

    @property
    def remaining_life(self) -> Interval | None:
        """The cycles or days from the last measurement to the limit, or 0 if it has been reached."""
        if self.elapsed_at_limit is None:
            return None
        last_elapsed = float(self.growth.elapsed[-1])
        return Interval(*(max(bound - last_elapsed, 0.0) for bound in astuple(self.elapsed_at_limit)))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON data of the forecast. The fields of the unit that does not apply are None."""
        growth, start_time = self.growth, self.growth.start_time
        has_measurements = len(growth.elapsed) > 0
        data: dict[str, Any] = {
            "specimen": growth.specimen,
            "cycle": None,
            "crack_mm": float(growth.crack_mm[-1]) if has_measurements else None,
            "cycle_at_limit": None,
            "cycles_left": None,
            "reason": self.reason,
        }
        if start_time is None:
            return data | {
                "cycle": round(growth.elapsed[-1]) if has_measurements else None,
                "cycle_at_limit": _round_interval(self.elapsed_at_limit),
                "cycles_left": _round_interval(self.remaining_life),
            }
        at_limit = self.elapsed_at_limit
        return data | {
            "time": _TIME_ADAPTER.dump_python(add_days(start_time, growth.elapsed[-1]))
            if has_measurements
            else None,
            "time_at_limit": TimeInterval.from_days(start_time, at_limit).model_dump() if at_limit else None,
            "days_left": _round_interval(self.remaining_life, _DAY_DECIMALS),
        }


def forecast_specimen(
    growth: GrowthCurve,
    limit_mm: float,
    law: ParisLaw,
    prior: GrowthPrior | None,
    strain: StrainHistory | None = None,
) -> SpecimenForecast:
    """Forecast when the crack reaches `limit_mm`, if the last row's load or the mean of `strain` continues.

    Raises `InputError` if the tables differ in having cycles or dates.
    """
    if prior and prior.is_in_days != (growth.start_time is not None):
        present, missing = ("dates", "cycles") if prior.is_in_days else ("cycles", "dates")
        raise InputError(
            f"{prior.path}: the prior has {present}, but the growth table has {missing}; both need the same"
        )
    load, reference_load = 1.0, 1.0
    if growth.load_range_kn is not None and len(growth.load_range_kn):
        load = float(growth.load_range_kn[-1])
        # Reference specimens without loads are assumed to have had this specimen's median load.
        if prior and not prior.has_loads:
            reference_load = float(np.median(growth.load_range_kn)) or 1.0
    elif prior:
        load = prior.get_common_load()
    population = prior.fit_population(growth) if prior else Population(law)

    def forecast_curve(curve: GrowthCurve) -> LifeForecast:
        history = curve.to_history(law, load, reference_load)
        return forecast_remaining_life(history, limit_mm, population, load / reference_load)

    if strain and len(growth.elapsed):
        exposure, usage = strain.measure_usage(growth)
        if not usage.mean_rate:
            return SpecimenForecast(growth, None, NO_USAGE_REASON)
        life = usage.widen_forecast(forecast_curve(replace(growth, elapsed=exposure / usage.mean_rate)))
    else:
        life = forecast_curve(growth)
    if life.remaining_cycles is None:
        return SpecimenForecast(growth, None, life.reason)
    if life.has_reached_limit:
        return SpecimenForecast(
            growth, _estimate_crossing(growth, limit_mm, life.remaining_cycles.high), life.reason
        )
    return SpecimenForecast(
        growth,
        Interval(*(float(growth.elapsed[-1] + bound) for bound in astuple(life.remaining_cycles))),
        life.reason,
    )


def format_forecast_table(forecasts: list[SpecimenForecast], limit_mm: float) -> str:
    """Return a table with one row for each specimen."""
    position, unit = ("date", "days") if forecasts[0].growth.start_time else ("cycle", "cycles")
    rows = [
        ["specimen", "last measurement", f"{position} at {limit_mm:g} mm (95%)", f"{unit} left (95%)", ""]
    ]
    rows += [
        [result.growth.specimen or "-", *_format_cells(result), result.reason or ""] for result in forecasts
    ]
    return format_text_table(rows)


def _format_cells(forecast: SpecimenForecast) -> list[str]:
    growth, start_time = forecast.growth, forecast.growth.start_time

    def format_position(elapsed: float) -> str:
        return f"{add_days(start_time, elapsed):%Y-%m-%d}" if start_time else f"{elapsed:,.0f}"

    measurement = "-"
    if len(growth.elapsed):
        preposition = "on" if start_time else "at"
        measurement = f"{growth.crack_mm[-1]:.4g} mm {preposition} {format_position(growth.elapsed[-1])}"
    return [
        measurement,
        format_interval(forecast.elapsed_at_limit, format_position),
        format_interval(forecast.remaining_life, format_days if start_time else format_position),
    ]


def _estimate_crossing(growth: GrowthCurve, limit_mm: float, max_remaining_life: float) -> Interval:
    """Return when the limit was crossed, bounded by the measurements that are 2 sd on either side of it."""
    elapsed, crack_mm, margin_mm = growth.elapsed, growth.crack_mm, 2 * growth.sd_mm
    first_index = int(np.argmax(crack_mm + margin_mm >= limit_mm))
    may_be_below = crack_mm - margin_mm < limit_mm
    last_index = min(int(np.flatnonzero(may_be_below)[-1]) + 1, len(elapsed) - 1) if may_be_below.any() else 0
    estimate = float(np.interp(limit_mm, np.maximum.accumulate(crack_mm), elapsed))
    low = float(elapsed[first_index - 1]) if first_index else 0.0
    return Interval(estimate, low, float(max(elapsed[last_index] + max_remaining_life, estimate)))


def _round_interval(interval: Interval | None, decimals: int | None = None) -> dict[str, float] | None:
    return {name: round(value, decimals) for name, value in asdict(interval).items()} if interval else None
