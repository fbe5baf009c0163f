"""Measures a tone burst from its drive record, to check that two scans had the same excitation."""

import math

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Singles
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil
from lambwatch.models.waves.clipping import find_extremes
from lambwatch.models.waves.envelope import compute_power_spectrum, estimate_burst_frequency

_HALF_WINDOW_PERIODS = 10
_NOISE_GATE = 0.2
# The rms duration of a Hann-windowed burst above the noise gate, as a fraction of the burst's length.
_HANN_RMS_DURATION = 0.133
# The frequency error per unit of out-of-band energy. It bounds the scatter of overdriven drive records.
_DISTORTION_ERROR = 0.3
# The band extends this fraction of the burst frequency to either side of it.
_HALF_BAND = 0.6


def measure_frequency(drive: NDArray[np.floating], sample_rate_hz: float) -> tuple[float, float]:
    """Return the burst frequency in Hz of `drive`, shape (rows, samples), and its relative uncertainty."""
    frequency_hz = estimate_burst_frequency(drive, sample_rate_hz)
    power = compute_power_spectrum(drive, drive.shape[1])
    # The first bin is the mean.
    power[0], burst_bin = 0, frequency_hz / sample_rate_hz * drive.shape[1]
    band = slice(math.floor((1 - _HALF_BAND) * burst_bin) + 1, math.ceil((1 + _HALF_BAND) * burst_bin))
    return frequency_hz, _DISTORTION_ERROR * float(1 - power[band].sum() / power.sum())


def measure_cycles(drive: NDArray[np.floating], samples_per_period: float) -> float | None:
    """Return the cycle count of a Hann-windowed burst with the rms duration of `drive`, shape (samples,).

    Returns None if `drive` is constant or not finite.
    """
    half_window = round(_HALF_WINDOW_PERIODS * samples_per_period)
    rms_duration = _measure_rms_duration(ensure_contiguous(np.asarray(drive, np.float32)), half_window)
    return None if math.isnan(rms_duration) else rms_duration / samples_per_period / _HANN_RMS_DURATION


@jit_holding_gil
def _measure_rms_duration(drive: Singles, half_window: int) -> float:
    """Return the rms duration in samples of what exceeds the noise gate near the peak, or NaN."""
    low, high = find_extremes(drive)
    if not -math.inf < low < high < math.inf:
        return math.nan
    total = 0.0
    for n in range(len(drive)):
        total += drive[n]
    mean = total / len(drive)
    peak_value, peak_index = high if high - mean > mean - low else low, 0
    while drive[peak_index] != peak_value:
        peak_index += 1
    burst = drive[max(peak_index - half_window, 0) : peak_index + half_window]
    min_power, energy, moment, second_moment = (_NOISE_GATE * (peak_value - mean)) ** 2, 0.0, 0.0, 0.0
    for n in range(len(burst)):
        power = (burst[n] - mean) ** 2
        weight = power if power >= min_power else 0.0
        energy, moment, second_moment = energy + weight, moment + weight * n, second_moment + weight * n * n
    return math.sqrt(max(second_moment / energy - (moment / energy) ** 2, 0.0))
