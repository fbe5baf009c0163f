"""Formats intervals for the tables and plots of the analysis commands."""

import math
from collections.abc import Callable
from dataclasses import astuple

from lambwatch.models.intervals import Interval

_MIN_DIGITS, _MAX_DIGITS = 3, 15


def format_interval(
    interval: Interval | None, format_value: Callable[[float], str] = "{:.3g}".format, unit: str = ""
) -> str:
    """Return "estimate unit (low to high)", or "-" for None."""
    if interval is None:
        return "-"
    estimate, low, high = map(format_value, astuple(interval))
    return " ".join(filter(None, [estimate, unit, f"({low} to {high})"]))


def format_narrow_interval(interval: Interval) -> str:
    """Format `interval` with enough significant digits to resolve its width, even on a large offset."""
    width, magnitude = interval.high - interval.low, max(map(abs, astuple(interval)))
    digits = int(min(max(2.5 + math.log10(magnitude / width), _MIN_DIGITS), _MAX_DIGITS)) if width > 0 else 6
    return format_interval(interval, lambda value: f"{value:.{digits}g}")
