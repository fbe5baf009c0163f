"""The message of the `forecast` topic."""

from dataclasses import astuple
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict, Field

from lambwatch.daemon.messages.core import IntervalEstimate, Message, SanitizedText, Time

if TYPE_CHECKING:
    from lambwatch.models.intervals import Interval

_MAX_TIME = datetime(9000, 1, 1, tzinfo=UTC)
"""Later times are clipped, since a `datetime` cannot hold every life."""


def add_days(time: datetime, day_count: float) -> datetime:
    """Return the time `day_count` days after `time`, rounded to a whole number of seconds after it."""
    offset = timedelta(days=min(day_count, (_MAX_TIME - time).days))
    return time + timedelta(seconds=round(offset.total_seconds()))


class TimeInterval(BaseModel):
    """An estimated time with its 95% interval, in UTC."""

    model_config = ConfigDict(frozen=True)

    estimate: Time = Field(description="The median of the posterior")
    low: Time = Field(description="The earliest time of the 95% interval")
    high: Time = Field(description="The latest time of the 95% interval")

    @classmethod
    def from_days(cls, start_time: datetime, days: Interval) -> Self:
        """Return the times that are `days` after `start_time`."""
        estimate, low, high = (add_days(start_time, bound) for bound in astuple(days))
        return cls(estimate=estimate, low=low, high=high)


class ForecastMessage(Message):
    """The remaining-life forecast: in cycles or, if there is no cycle count, in days."""

    seq: int = Field(description="The seq of the latest inspection")
    cycle: int | None = Field(description="The load frame's cycle count; null if it is unknown")
    limit_mm: float = Field(description="The crack size in mm at which the remaining life ends")
    cycles_left: IntervalEstimate | None = Field(
        description="The remaining cycles at the coming loads; null if there is no forecast in cycles"
    )
    cycle_at_limit: IntervalEstimate | None = Field(
        description="The cycle count at which the crack reaches limit_mm; null if cycles_left is"
    )
    next_inspection_cycle: int | None = Field(
        description="The cycle count by which the next inspection is due"
    )
    mm_per_cycle: float | None = Field(description="The current growth rate")
    days_left: IntervalEstimate | None = Field(
        default=None,
        description="The remaining days after the inspection; null if there is no forecast in days",
    )
    time_at_limit: TimeInterval | None = Field(
        default=None, description="When the crack reaches limit_mm; null if days_left is"
    )
    next_inspection_time: Time | None = Field(
        default=None, description="The time by which the next inspection is due, in UTC; null if days_left is"
    )
    mm_per_day: float | None = Field(
        default=None, description="The current growth rate, in a forecast in days"
    )
    reason: SanitizedText | None = Field(description="Why there is no forecast, or a caveat")
    specimen: str | None = Field(default=None, description="The specimen's name in a replayed scan list")

    @property
    def remaining_life(self) -> IntervalEstimate | None:
        """`cycles_left` or `days_left`, whichever is set."""
        return self.cycles_left or self.days_left


def format_days(day_count: float) -> str:
    """Format a number of days: with two significant digits below 10, and otherwise in whole days."""
    return f"{day_count:.2g}" if day_count < 10 else f"{day_count:,.0f}"


def format_remaining_life(forecast: ForecastMessage) -> str:
    """Format the remaining cycles or days with their interval, or the reason why there is no forecast."""
    limit_text = f"until {forecast.limit_mm:g} mm"
    if cycles := forecast.cycles_left:
        return f"{cycles.estimate:,.0f} ({cycles.low:,.0f} to {cycles.high:,.0f}) {limit_text}"
    if days := forecast.days_left:
        bounds_text = f"{format_days(days.low)} to {format_days(days.high)}"
        return f"{format_days(days.estimate)} days ({bounds_text}) {limit_text}"
    return forecast.reason or ""
