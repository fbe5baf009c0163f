"""Computes the number of cycles until the next inspection from the crack's growth rate."""

import math
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.messages.core import StateMessage

type InspectionSchedule = Callable[[StateMessage, tuple[float, float], float], float]
"""Returns the next block's cycle count, which the caller clamps.

Its arguments are a state that allows cycling, the block's mean load and amplitude in kN, and the crack length
in mm at which the step ends.
"""

_MAX_HISTORY_LENGTH = 1000
_MIN_STEP_FRACTION = 0.25
"""The minimum target growth per block, as a fraction of `growth_mm`."""
_MAX_INTERVAL_INCREASE_FACTOR = 2
"""Limits how far a measured growth rate is extrapolated, relative to the previous interval."""
_RATE_WINDOW_FACTOR = 1.5
"""The growth over which the rate is measured, as a multiple of `growth_mm`."""
_PARIS_EXPONENT = 3.0


class _SizeSample(NamedTuple):
    equivalent_cycles: float
    size_mm: float


class GrowthRateSchedule:
    """An `InspectionSchedule` that targets `fatigue.growth_mm` per block, and less near `critical_mm`.

    Rates and intervals are in equivalent cycles at the load of `[fatigue]`, so that a rate measured at a low
    load does not give a long block at a high one.
    """

    def __init__(self, fatigue: FatigueConfig, critical_mm: float) -> None:
        self._fatigue, self._critical_mm = fatigue, critical_mm
        self._history: deque[_SizeSample] = deque(maxlen=_MAX_HISTORY_LENGTH)
        self._interval_cycles: float = fatigue.least_block_cycles
        self._last_cycle, self._equivalent_cycles, self._cycle_weight = 0, 0.0, 1.0

    def __call__(self, state: StateMessage, load_kn: tuple[float, float], end_mm: float) -> float:
        cycle = state.cycle or 0
        self._equivalent_cycles += self._cycle_weight * (cycle - self._last_cycle)
        self._last_cycle, self._cycle_weight = cycle, self._compute_cycle_weight(*load_kn)
        sample = _SizeSample(self._equivalent_cycles, state.crack_mm.estimate if state.crack_mm else 0.0)
        if state.state == "healthy":
            self._interval_cycles = cycles = self._fatigue.block_cycles
        elif state.crack_mm is None:
            return self._fatigue.least_block_cycles
        else:
            self._interval_cycles = self._compute_interval_cycles(sample, min(end_mm, self._critical_mm))
            cycles = round(self._interval_cycles / self._cycle_weight)
        self._history.append(sample)
        return cycles

    def _compute_cycle_weight(self, mean_kn: float, amplitude_kn: float) -> float:
        """Return the equivalent cycles of one cycle, from Walker's range with an exponent of 1/2."""
        fatigue = self._fatigue
        product_ratio = amplitude_kn / fatigue.amplitude_kn * (abs(mean_kn) + amplitude_kn) / fatigue.peak_kn
        return max(math.pow(product_ratio, _PARIS_EXPONENT / 2), 1 / fatigue.block_cycles)

    def _compute_interval_cycles(self, latest: _SizeSample, limit_mm: float) -> float:
        fatigue = self._fatigue
        margin_mm = limit_mm - latest.size_mm
        step_mm = min(fatigue.growth_mm, max(margin_mm, _MIN_STEP_FRACTION * fatigue.growth_mm))
        mm_per_cycle = self._estimate_mm_per_cycle(latest)
        # A block that its step cut short, such as an overload, does not justify a longer interval.
        observed_cycles = self._interval_cycles
        if self._history:
            observed_cycles = min(
                observed_cycles, latest.equivalent_cycles - self._history[-1].equivalent_cycles
            )
        max_cycles = max(_MAX_INTERVAL_INCREASE_FACTOR * observed_cycles, self._interval_cycles)
        max_cycles = min(max_cycles, fatigue.block_cycles)
        cycles = min(step_mm / mm_per_cycle, max_cycles) if mm_per_cycle > 0 else max_cycles
        # `least_block_cycles` counts cycles at the block's own load.
        return max(cycles, fatigue.least_block_cycles * self._cycle_weight)

    def _estimate_mm_per_cycle(self, latest: _SizeSample) -> float:
        """Return the growth rate over the shortest recent window whose growth exceeds the sizing noise."""
        earlier_samples = [
            sample for sample in self._history if sample.equivalent_cycles < latest.equivalent_cycles
        ]
        if not earlier_samples:
            return 0.0
        max_start_mm = latest.size_mm - _RATE_WINDOW_FACTOR * self._fatigue.growth_mm
        start = next(
            (sample for sample in reversed(earlier_samples) if sample.size_mm <= max_start_mm),
            earlier_samples[0],
        )
        return (latest.size_mm - start.size_mm) / (latest.equivalent_cycles - start.equivalent_cycles)
