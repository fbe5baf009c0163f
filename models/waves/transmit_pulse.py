"""Removes a transmit pulse that outlasts the crosstalk gate, before the record is filtered.

In pulse-echo the pulse saturates the receiver and then rings down. It can be a hundred times stronger than
the echoes, so it would also leak through the filter. Every quantity here is a continuous function of the
record, because a blanking time that jumped between scans would look like damage. Times are in burst periods.
"""

import math

from lambwatch.models.array_types import Floats, Singles
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.clipping import find_extremes
from lambwatch.models.waves.order_statistics import compute_row_medians

MIN_PULSE_RATIO = 16.0
"""A pulse is blanked if it is this many times stronger than the echoes, and fully from twice that."""

# The pulse is the run of samples above the first fraction of its peak. They have full weight from the second.
_EDGE_LEVEL, _FULL_LEVEL = 0.3, 0.7
# A saturated pulse spends this fraction of its time above this fraction of its peak. For a sine, it is 0.3.
_MIN_SATURATED_FRACTION, _SATURATION_LEVEL = 0.4, 0.9
# The time allowed for the ring-down, and the duration of the taper after it.
_RING_DOWN_PERIODS, _TAPER_PERIODS = 4.0, 2.5
_MIN_TAPER_PERIODS = 1.0


def blank_transmit_pulse(
    signals: Singles, samples_per_period: float, gate_time: float, burst_end_time: float, pulse_ratios: Floats
) -> tuple[Singles, float]:
    """Return `signals`, shape (paths, n), without the pulses, and the time at which the last pulse ends.

    Times are from the record's start. A path is blanked if the drive's `burst_end_time` is after `gate_time`,
    if its pulse is still saturated near `gate_time`, or if the ratio of its pulse to its echoes, in
    `pulse_ratios`, exceeds `MIN_PULSE_RATIO`. Other paths only lose their offset.
    """
    blanked = signals - compute_row_medians(signals)
    return blanked, _blank_rows(blanked, samples_per_period, gate_time, burst_end_time, pulse_ratios)


@jit_holding_gil
def _blank_rows(
    records: Singles, samples_per_period: float, gate_time: float, burst_end_time: float, pulse_ratios: Floats
) -> float:
    """Blank the pulses of `records` in place, and return the time at which the last one ends."""
    last_end_time = 0.0
    for row in range(len(records)):
        record = records[row]
        end_time, is_saturated = _measure_pulse(record, samples_per_period, gate_time)
        strength = math.log2(max(pulse_ratios[row] / MIN_PULSE_RATIO, 1.0))
        strength = min(max(strength, end_time - gate_time + 1 if is_saturated else 0.0), 1.0)
        if strength > 0 and end_time > 0:
            taper_periods = _MIN_TAPER_PERIODS + strength * (_TAPER_PERIODS - _MIN_TAPER_PERIODS)
            _apply_taper(record, samples_per_period, end_time + strength * _RING_DOWN_PERIODS, taper_periods)
            last_end_time = max(last_end_time, end_time)
        if burst_end_time > gate_time:
            _apply_taper(record, samples_per_period, burst_end_time - _MIN_TAPER_PERIODS, _MIN_TAPER_PERIODS)
    return last_end_time


@jit_helper
def _apply_taper(record: Singles, samples_per_period: float, start_time: float, duration: float) -> None:
    """Multiply `record` in place by a gain that rises from 0 at `start_time` to 1 after `duration`."""
    for n in range(min(math.ceil((start_time + duration) * samples_per_period), len(record))):
        fraction = (n / samples_per_period - start_time) / duration
        record[n] *= math.sin(math.pi / 2 * fraction) ** 2 if fraction > 0 else 0.0


@jit_helper
def _measure_pulse(record: Singles, samples_per_period: float, gate_time: float) -> tuple[float, bool]:
    """Return the end time of the pulse before `gate_time`, and whether it is saturated.

    The time is 0 if a later part of the record is stronger.
    """
    peak, peak_index = 0.0, 0
    for n in range(min(int(gate_time * samples_per_period) + 1, len(record))):
        if abs(record[n]) > peak:
            peak, peak_index = abs(record[n]), n
    low, high = find_extremes(record)
    if peak <= _SATURATION_LEVEL * max(-low, high):
        return 0.0, False
    # The pulse extends to either side of its peak until a whole period is below the edge level.
    first_index = last_index = peak_index
    for n in range(peak_index, -1, -1):
        if first_index - n <= samples_per_period and abs(record[n]) > _EDGE_LEVEL * peak:
            first_index = n
    weight_sum, moment, second_moment, saturated_count = 0.0, 0.0, 0.0, 0
    for n in range(first_index, len(record)):
        if n - last_index > samples_per_period:
            break
        level = abs(record[n]) / peak
        if level > _EDGE_LEVEL:
            weight, offset = min((level - _EDGE_LEVEL) / (_FULL_LEVEL - _EDGE_LEVEL), 1.0), n - peak_index
            weight_sum, moment = weight_sum + weight, moment + weight * offset
            second_moment += weight * offset * offset
            last_index, saturated_count = max(last_index, n), saturated_count + (level > _SATURATION_LEVEL)
    variance = max(second_moment / weight_sum - (moment / weight_sum) ** 2, 0.0)
    # A rectangular pulse ends sqrt(3) standard deviations after its centre.
    end_time = (peak_index + moment / weight_sum + math.sqrt(3 * variance)) / samples_per_period
    return end_time, saturated_count > _MIN_SATURATED_FRACTION * (last_index - first_index + 1)
