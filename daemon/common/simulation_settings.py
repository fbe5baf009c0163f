"""Chooses the wave solver's settings. Every command uses this module, so that they share cache entries."""

from collections.abc import Iterable

from lambwatch.models.fullwave import SolverSettings

# A stored wave model's key depends on these two values.
_MIN_MAX_CRACK_MM, _MAX_CRACK_FACTOR = 25.0, 1.25
# Later echoes cost simulation time, and depend too much on the drawing's errors to help.
_MAX_DURATION_PERIODS = 100


def compute_max_crack_mm(
    critical_mm: float, origin_mm: float = 0.0, min_mm: float = _MIN_MAX_CRACK_MM
) -> float:
    """Return the largest crack to simulate, which is at least `min_mm`.

    It exceeds `critical_mm` and the baseline's crack `origin_mm`, so that no interval is truncated.
    """
    return max(min_mm, _MAX_CRACK_FACTOR * max(critical_mm, _MAX_CRACK_FACTOR * origin_mm))


def limit_duration(record_duration_s: float, frequency_hz: float) -> float:
    """Return the duration in s to simulate, of a record whose lowest burst frequency is `frequency_hz`."""
    return min(record_duration_s, _MAX_DURATION_PERIODS / _round_to_three_digits(frequency_hz))


def create_solver_settings(
    frequencies_hz: Iterable[float], duration_s: float, cycle_count: int, max_crack_mm: float
) -> SolverSettings:
    """Return `SolverSettings.from_bursts` with rounded `frequencies_hz` and `duration_s`.

    The rounding gives configured and measured values of one set-up the same cache entry.
    """
    return SolverSettings.from_bursts(
        map(_round_to_three_digits, frequencies_hz),
        _round_to_three_digits(duration_s),
        cycle_count,
        max_crack_mm,
    )


def _round_to_three_digits(value: float) -> float:
    return float(f"{value:.3g}")
