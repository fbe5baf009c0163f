"""Band-pass filters records around the burst frequency, by FFT. Times are in burst periods."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lambwatch.models.array_types import Complexes, Floats, Singles
from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.chirp_transform import ChirpTransform
from lambwatch.models.waves.complex_math import compute_abs_squared, compute_phasor_ramp, multiply_complex
from lambwatch.models.waves.decimation import Decimator

Spectra = NDArray[np.complex64]

FREQUENCY_TOLERANCE = 0.15
"""The maximum relative difference between a burst's frequency and the baseline's."""
END_MARGIN = 2.0
"""Periods at the end of a record that are tapered, and excluded from the envelope."""

# The window is 1 up to the first relative frequency offset, and falls to 0 at the second.
_PASSBAND_EDGE, _STOPBAND_EDGE = 0.35, 0.6
_MAX_LEAD_PERIODS = 24.0
_MAX_PERIOD_COUNT = 16_000
# A tone burst has this fraction of its energy in the passband, and is shorter than this many periods.
_MIN_IN_BAND_FRACTION, _MAX_BURST_PERIODS = 0.2, 12
# A Hann-windowed burst's duration, in standard deviations of its power above a quarter of the peak.
_HANN_DURATION_PER_SD = 9.6


def compute_passband_gain(offset: Floats) -> Floats:
    """Return the filter's gain at each `offset`, which is frequency / burst frequency - 1."""
    taper = np.clip((_STOPBAND_EDGE - np.abs(offset)) / (_STOPBAND_EDGE - _PASSBAND_EDGE), 0, 1)
    return np.asarray(np.sin(taper * np.pi / 2) ** 2)


class BandpassFilter:
    """A band-pass filter and demodulator for one record length and sample rate.

    Envelopes are evaluated every `step` periods, up to `span` periods after the burst's centre.
    """

    def __init__(self, sample_count: int, samples_per_period: float, step: float, span: float) -> None:
        if samples_per_period < 2 * (1 + _STOPBAND_EDGE):
            raise DataError(
                f"the sample rate gives {samples_per_period:.1f} samples per burst period; the minimum is 3.2"
            )
        self.samples_per_period, self.period_count = samples_per_period, sample_count / samples_per_period
        if self.period_count > _MAX_PERIOD_COUNT:
            raise DataError(
                f"the record is {self.period_count:,.0f} periods long; the limit is {_MAX_PERIOD_COUNT:,}"
            )
        self._decimator = Decimator(
            samples_per_period, min(round(END_MARGIN * samples_per_period), sample_count)
        )
        # Zero padding prevents the end of the record from wrapping around to its start.
        factor = self._decimator.factor
        self._fft_length = fft_length = factor * fft.next_fast_len(
            math.ceil((sample_count + round(3 * samples_per_period)) / factor), True
        )
        offset = fft.rfftfreq(fft_length, 1 / samples_per_period) - 1
        band_bins = np.flatnonzero(np.abs(offset) < _STOPBAND_EDGE)
        self._lead_steps = int(min(self.period_count, _MAX_LEAD_PERIODS) / step)
        grid = step * np.arange(-self._lead_steps, int(min(self.period_count, span) / step) + 1)
        self._first_band_bin, self._offset = int(band_bins[0]), offset[band_bins]
        window = compute_passband_gain(self._offset) * 2 / fft_length
        self._window = window / self._decimator.compute_response(band_bins / fft_length)
        # The noise bins lie beyond the burst's side lobes, but below any anti-aliasing roll-off.
        self._first_noise_bin = int(
            min(band_bins[-1] + len(band_bins) // 2, (band_bins[-1] + len(offset)) // 2 + 1)
        )
        noise_bins = np.arange(len(offset))[self._first_noise_bin : self._first_noise_bin + len(band_bins)]
        # A low quantile is insensitive to harmonics. Noise power is exponentially distributed, so its 1/3
        # quantile is ln(1.5) times its mean.
        gain = np.sum(window**2) * fft_length / sample_count / np.log(1.5)
        self._noise_gain = gain / np.abs(self._decimator.compute_response(noise_bins / fft_length)) ** 2
        self._synthesis = ChirpTransform(self._offset, grid.astype(np.float64))
        self._chirped_window = self._window * self._synthesis.input_chirp
        self._search_length = fft.next_fast_len(2 * len(band_bins))

    def compute_spectra(self, signals: Singles, drive: Singles) -> tuple[Spectra, Floats]:
        """Return the spectra, shape (rows, bins), and variances of the rows of `signals`, then of `drive`."""
        decimated, variance = self._decimator(signals, drive, self._fft_length)
        return fft.rfft(decimated), variance

    def compute_envelopes(
        self, spectra: Spectra, centre: Floats, steps_before: int, steps_after: int
    ) -> Spectra:
        """Return complex envelopes from at most `steps_before` before `centre` to `steps_after` after it.

        `centre` is in periods, with shape (1,) or (rows,).
        """
        columns = slice(max(self._lead_steps - steps_before, 0), self._lead_steps + steps_after)
        band = self._extract_band(spectra, self._chirped_window, centre, self._synthesis.fft_length)
        return self._synthesis.evaluate_sums(band, columns)

    def estimate_noise_variance(self, spectra: Spectra) -> Floats:
        """Return each row's white-noise variance per envelope sample, from bins above the passband."""
        return _compute_lower_tercile(spectra, self._first_noise_bin, self._noise_gain)

    def locate_burst(self, spectra: Spectra, variance: Floats) -> tuple[Floats, Complexes, float]:
        """Return each drive's centre in periods and complex amplitude there, and the longest's duration.

        The centre aligns the envelope and the amplitude's angle sets the phase, so the phase is exact even if
        clipping or noise biases the centre. Raises `SignalError` if a drive has no burst, or its frequency is
        outside `FREQUENCY_TOLERANCE`.
        """
        lobe = self._extract_band(spectra, self._window, np.zeros(1), self._search_length)
        step = self._fft_length / self.samples_per_period / self._search_length
        envelope = fft.ifft(lobe, norm="forward")
        centre, phasor, duration, detuning = _measure_bursts(
            lobe, envelope, self._offset, variance, self.period_count, step
        )
        if math.isnan(detuning):
            raise SignalError("the drive record contains no tone burst at the expected frequency")
        if abs(detuning) > FREQUENCY_TOLERANCE:
            raise SignalError(f"the burst's frequency is {detuning:+.0%} off the baseline's")
        return centre, phasor, duration

    def _extract_band(
        self, spectra: Spectra, window: Complexes, centre: Floats, padded_length: int
    ) -> Spectra:
        return _window_and_shift(spectra, self._first_band_bin, window, self._offset, centre, padded_length)


get_bandpass_filter = lru_cache(maxsize=8)(BandpassFilter)


@jit_holding_gil
def _window_and_shift(
    spectra: Spectra, first_bin: int, window: Complexes, offset: Floats, centre: Floats, padded_length: int
) -> Spectra:
    """Return each row's windowed passband bins, zero-padded, with the time origin moved to `centre`."""
    shifted, shift = np.zeros((len(spectra), padded_length), np.complex64), window
    for row in range(len(spectra)):
        if row < len(centre):
            shift = _compute_time_shift(offset, centre[row])
            for k in range(len(window)):
                shift[k] = multiply_complex(shift[k], window[k])
        for k in range(len(window)):
            shifted[row, k] = multiply_complex(spectra[row, np.uint64(first_bin + k)], shift[k])
    return shifted


@jit_helper
def _compute_time_shift(offset: Floats, time: float) -> Complexes:
    """Return exp(2 pi i time offset), for evenly spaced `offset`."""
    spacing = (offset[-1] - offset[0]) / max(len(offset) - 1, 1)
    return compute_phasor_ramp(2 * math.pi * time * offset[0], 2 * math.pi * time * spacing, len(offset))


@jit_holding_gil
def _compute_lower_tercile(spectra: Spectra, first_bin: int, gain: Floats) -> Floats:
    """Return the 1/3 quantile of each row's scaled power, over len(gain) bins from `first_bin`.

    It bisects on the leading bits of the floats, which avoids the branch mispredictions of a sort.
    """
    terciles, power = np.zeros(len(spectra)), np.empty(len(gain))
    bits = power.view(np.int64)
    for row in range(len(spectra)):
        for k in range(len(gain)):
            power[k] = compute_abs_squared(spectra[row, np.uint64(first_bin + k)]) * gain[k]
        quantile_bits = 0
        for bit in range(62, 39, -1):
            candidate_bits, count_below = quantile_bits | (1 << bit), 0
            for k in range(len(bits)):
                count_below += bits[k] < candidate_bits
            quantile_bits = candidate_bits if count_below <= len(bits) // 3 else quantile_bits
        for k in range(len(bits)):
            if bits[k] >> 40 == quantile_bits >> 40:
                terciles[row] = power[k]
    return terciles


@jit_holding_gil
def _measure_bursts(
    lobe: Spectra, envelope: Spectra, offset: Floats, variance: Floats, period_count: float, step: float
) -> tuple[Floats, Complexes, float, float]:
    """Return each burst's centre and phasor, and the largest duration and detuning (NaN without a burst)."""
    centre, phasor = np.zeros(len(lobe)), np.empty(len(lobe), np.complex128)
    max_duration, max_detuning = 0.0, 0.0
    for row in range(len(lobe)):
        peak_power, band_energy = 0.0, 0.0
        for n in range(envelope.shape[1]):
            power = compute_abs_squared(envelope[row, n])
            peak_power, band_energy = max(peak_power, power), band_energy + power * step / 2
        weight, moment, second_moment, width = 0.0, 0.0, 0.0, 0.0
        for n in range(envelope.shape[1]):
            excess = compute_abs_squared(envelope[row, n]) - peak_power / 4
            if excess > 0:
                weight, moment, width = weight + excess, moment + excess * n, width + step
                second_moment += excess * n * n
        min_band_energy = _MIN_IN_BAND_FRACTION * variance[row] * period_count
        if not (band_energy > min_band_energy and width < _MAX_BURST_PERIODS):
            return centre, phasor, 0.0, math.nan
        centre[row] = moment / weight * step
        sd = math.sqrt(max(second_moment / weight - (moment / weight) ** 2, 0.0)) * step
        max_duration = max(max_duration, _HANN_DURATION_PER_SD * sd)
        shift, amplitude, spectral_energy, offset_moment = (
            _compute_time_shift(offset, centre[row]),
            0j,
            0.0,
            0.0,
        )
        for k in range(len(offset)):
            power = compute_abs_squared(lobe[row, k])
            spectral_energy, offset_moment = spectral_energy + power, offset_moment + power * offset[k]
            amplitude += multiply_complex(lobe[row, k], shift[k])
        phasor[row] = amplitude
        if abs(offset_moment / spectral_energy) > abs(max_detuning):
            max_detuning = offset_moment / spectral_energy
    return centre, phasor, max_duration, max_detuning
