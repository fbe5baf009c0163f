"""Converts raw records to complex envelopes that are band-passed and aligned on the drive.

An FFT selects the band around the burst frequency f. The envelope z(t) is defined by

    record(t) = Re(z(t) exp(2 pi i f t))

and is sampled twice per period from the end of the crosstalk. Time is measured in periods from the burst's
centre, so records with different sample rates or trigger delays can be compared sample by sample.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints, Singles
from lambwatch.models.errors import DataError, SignalError
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil
from lambwatch.models.waves.bandpass import END_MARGIN, Spectra, get_bandpass_filter
from lambwatch.models.waves.clipping import count_extreme_samples
from lambwatch.models.waves.complex_math import compute_abs_squared, multiply_complex, scale_complex
from lambwatch.models.waves.order_statistics import compute_row_medians
from lambwatch.models.waves.transmit_pulse import MIN_PULSE_RATIO, blank_transmit_pulse

STEP = 0.5
"""Periods between envelope samples."""
GATE = 3.5
"""Periods from the burst's centre to the first sample: half a five-cycle burst, plus filter ringing."""
FIRST_ARRIVAL_LENGTH = 6
"""Samples in the window of a first arrival."""
MIN_SAMPLES = 8
MAX_SAMPLES = 1024
"""Later echoes add computation, and decorrelate with very small changes of temperature."""

_GATE_STEPS = round(GATE / STEP)
_SPAN_PERIODS = GATE + STEP * MAX_SAMPLES + 1
_HALF_BURST_PERIODS = 2.5
# The minimum ratio of an arrival's peak to the noise rms. Noise exceeds it in one sample of 7e10.
_MIN_ARRIVAL_SNR = 5.0
# An echo must have this fraction of a blanked pulse's power, so that rounding errors are not one.
_MIN_BLANKED_ARRIVAL_POWER = 1e-7
# Periods after a blanked pulse's nominal end in which it may still saturate.
_SATURATION_MARGIN = 2.0


@dataclass(frozen=True, eq=False)
class Envelopes:
    """The complex envelopes of one scan, or the mean of repeated scans, divided by the drive amplitude."""

    paths: tuple[str, ...]
    frequency_hz: float
    duration_s: float
    """The duration of the raw record."""
    values: Complexes
    """Shape (paths, samples), at `get_sample_times(samples)`."""
    noise_variance: Floats
    """Shape (paths,): the noise variance of one sample."""
    unclipped_counts: Ints
    """Shape (paths,): the number of leading samples before any clipping."""
    has_arrival: Bools
    """Shape (paths,): whether a wave exceeds the noise."""

    @cached_property
    def usable_counts(self) -> Ints:
        """Shape (paths,): the number of valid leading samples, which is 0 for an unusable path."""
        pairs = zip(self.unclipped_counts.tolist(), self.has_arrival.tolist(), strict=True)
        return np.array(
            [count if has_arrival and count >= MIN_SAMPLES else 0 for count, has_arrival in pairs]
        )


def get_sample_times(sample_count: int) -> Floats:
    """Return the time of each envelope sample, in periods after the burst's centre."""
    return GATE + STEP * np.arange(sample_count, dtype=np.float64)


def build_usable_mask(usable_counts: Ints, sample_count: int) -> Bools:
    """Return a mask, shape (paths, sample_count), of the first `usable_counts[path]` samples per path."""
    return np.arange(sample_count) < usable_counts[:, None]


def find_first_arrival(values: Complexes, noise: Floats) -> Bools:
    """Return a mask, shape (paths, samples), of each path's first arrival.

    The window lasts three periods, from where the first wave packet reaches a third of its height.
    """
    magnitude, index = np.abs(values), np.arange(values.shape[1])
    threshold = np.minimum(
        np.maximum(0.15 * magnitude.max(axis=1), 3 * np.sqrt(noise)), magnitude.max(axis=1)
    )
    onset = (magnitude >= threshold[:, None]).argmax(axis=1)[:, None]
    height = (magnitude * (index <= onset + 4)).max(axis=1, keepdims=True)
    start = (magnitude >= height / 3).argmax(axis=1)[:, None]
    window: Bools = (index >= start) & (index < start + FIRST_ARRIVAL_LENGTH)
    return window


def compute_power_spectrum(records: NDArray[np.floating], fft_length: int) -> NDArray[np.floating]:
    """Return the power in each bin of a real FFT of `fft_length`, summed over the rows of `records`."""
    spectra = fft.rfft(records, fft_length)
    return np.asarray((spectra.real**2 + spectra.imag**2).sum(axis=0))


def estimate_burst_frequency(records: NDArray[np.floating], sample_rate_hz: float) -> float:
    """Return the centroid in Hz of the strongest spectral lobe of `records`, shape (rows, samples)."""
    fft_length = fft.next_fast_len(4 * records.shape[1], real=True)
    power = compute_power_spectrum(records - compute_row_medians(records).astype(np.float64), fft_length)
    # A component with fewer than four periods in the record is drift, not a burst.
    power[:16] = 0
    centre = float(peak_bin := power.argmax())
    if not power[peak_bin] > 0:
        raise SignalError("the record contains no tone burst")
    for _ in range(3):
        start, stop = math.floor(centre / 2) + 1, min(math.ceil(1.5 * centre), len(power))
        centre = float(np.arange(start, stop, 1.0).dot(power[start:stop]) / power[start:stop].sum())
    return centre * sample_rate_hz / fft_length


def demodulate(
    paths: tuple[str, ...],
    signals: NDArray[np.floating],
    drive: NDArray[np.floating] | None,
    sample_rate_hz: float,
    frequency_hz: float,
) -> Envelopes:
    """Return the envelopes of `signals`, shape (paths, n).

    `drive` has shape (1, n) or (paths, n). If it is None, the burst is assumed to start at time 0.
    A transmit pulse or crosstalk that outlasts `GATE` is blanked. Raises
    `SignalError` if the drive has no burst at `frequency_hz`, and `DataError` if the records are too short or
    not finite.
    """
    bandpass, row_count = (
        get_bandpass_filter(signals.shape[1], sample_rate_hz / frequency_hz, STEP, _SPAN_PERIODS),
        len(signals),
    )
    signals = _to_float32(signals)
    spectra, variance = bandpass.compute_spectra(
        signals, signals[:0] if drive is None else _to_float32(drive, signals)
    )
    if not math.isfinite(sum(variance[:row_count].tolist())):
        raise DataError("the record contains values that are not finite numbers")
    if drive is None:
        centre, phasor, duration = np.array([_HALF_BURST_PERIODS]), np.ones(1, complex), 0.0
    else:
        centre, phasor, duration = bandpass.locate_burst(spectra[row_count:], variance[row_count:])
    min_centre, max_centre = min(centre.tolist()), max(centre.tolist())
    sample_count = min(int((bandpass.period_count - max_centre - GATE - END_MARGIN) / STEP) + 1, MAX_SAMPLES)
    if sample_count < MIN_SAMPLES:
        raise DataError(
            f"the record ends {bandpass.period_count - max_centre:.1f} periods after the burst's centre, "
            "before a wave can arrive; it may be cut short"
        )
    quiet_steps = int((min_centre - GATE - END_MARGIN) / STEP)
    steps = ((_GATE_STEPS + quiet_steps) * (quiet_steps >= 4), _GATE_STEPS + sample_count)
    spectra, gate_time, burst_end_time = spectra[:row_count], max_centre + GATE, max_centre + duration / 2
    ungated = bandpass.compute_envelopes(spectra, centre, *steps)
    pulse_ratios, may_outlast_gate = _compare_pulses(ungated, sample_count)
    min_arrival_power = np.zeros(row_count)
    pulse_end_time = burst_end_time
    if may_outlast_gate or burst_end_time > gate_time:
        blanked, blanked_time = blank_transmit_pulse(
            signals, bandpass.samples_per_period, gate_time, burst_end_time, pulse_ratios
        )
        pulse_end_time = max(blanked_time + _SATURATION_MARGIN, burst_end_time)
        if blanked_time or burst_end_time > gate_time:
            min_arrival_power = (
                _MIN_BLANKED_ARRIVAL_POWER * np.abs(ungated).max(axis=1).astype(np.float64) ** 2
            )
            spectra = bandpass.compute_spectra(blanked, blanked[:0])[0]
            ungated = bandpass.compute_envelopes(spectra, centre, *steps)
    values, noise, has_arrival = _gate_envelopes(
        ungated, bandpass.estimate_noise_variance(spectra), min_arrival_power, phasor, sample_count
    )
    unclipped_counts = _count_unclipped_samples(
        signals, gate_time, max(pulse_end_time, gate_time), bandpass.samples_per_period, sample_count
    )
    return Envelopes(
        paths, frequency_hz, signals.shape[1] / sample_rate_hz, values, noise, unclipped_counts, has_arrival
    )


def _to_float32(records: NDArray[np.floating], signals: Singles | None = None) -> Singles:
    """Convert `records` for the kernels. If `signals` is given, check that the shapes match."""
    if signals is not None and (
        records.shape[1] != signals.shape[1] or len(records) not in (1, len(signals))
    ):
        raise DataError(
            f"the drive's shape {records.shape} does not match the signals' shape {signals.shape}"
        )
    return ensure_contiguous(np.asarray(records, np.float32))


@jit_holding_gil
def _compare_pulses(ungated: Spectra, sample_count: int) -> tuple[Floats, bool]:
    """Return each row's ratio of the pulse to the echoes, and whether any pulse may need blanking."""
    ratios, start, may_outlast_gate = np.zeros(len(ungated)), ungated.shape[1] - sample_count, False
    for row in range(len(ungated)):
        pulse_power, echo_power = compute_abs_squared(ungated[row, start - _GATE_STEPS]), 1e-300
        for t in range(start + FIRST_ARRIVAL_LENGTH, ungated.shape[1]):
            echo_power = max(echo_power, compute_abs_squared(ungated[row, t]))
        ratios[row] = math.sqrt(pulse_power / echo_power)
        # A saturated pulse is the strongest part of the record, and a five-cycle burst is over by this
        # sample.
        is_sustained = ratios[row] > 0.7 and compute_abs_squared(ungated[row, start - 2]) > 0.1 * pulse_power
        may_outlast_gate |= is_sustained or ratios[row] > MIN_PULSE_RATIO
    return ratios, may_outlast_gate


@jit_holding_gil
def _gate_envelopes(
    ungated: Spectra, white_noise: Floats, min_arrival_power: Floats, phasor: Complexes, sample_count: int
) -> tuple[Complexes, Floats, Bools]:
    """Return the last `sample_count` samples of `ungated`, their noise variance and the arrival flags.

    Values and variances are scaled to a drive of unit amplitude.
    """
    row_count, start = len(ungated), ungated.shape[1] - sample_count
    values, noise, has_arrival = (
        np.empty((row_count, sample_count), np.complex128),
        np.empty(row_count),
        np.empty(row_count, np.bool_),
    )
    for row in range(row_count):
        power_scale = 1 / compute_abs_squared(phasor[row % len(phasor)])
        scale = scale_complex(phasor[row % len(phasor)].conjugate(), power_scale)
        peak, pre_burst_power = 0.0, 0.0
        for t in range(sample_count):
            values[row, t] = multiply_complex(ungated[row, np.uint64(start + t)], scale)
        for t in range(sample_count):
            peak = max(peak, compute_abs_squared(values[row, t]))
        # Coloured interference is measurable only before the burst, where no wave can have arrived.
        for t in range(start - 2 * _GATE_STEPS):
            pre_burst_power += compute_abs_squared(ungated[row, t]) / (start - 2 * _GATE_STEPS)
        noise[row] = max(white_noise[row], pre_burst_power) * power_scale
        # In a noiseless record, residual crosstalk must not count as an arrival.
        crosstalk = compute_abs_squared(ungated[row, start - _GATE_STEPS])
        min_power = max(1e-3 * crosstalk, min_arrival_power[row]) * power_scale
        has_arrival[row] = peak > max(_MIN_ARRIVAL_SNR**2 * noise[row], min_power)
    return values, noise, has_arrival


def _count_unclipped_samples(
    signals: Singles, gate_time: float, start: float, samples_per_period: float, sample_count: int
) -> Ints:
    """Count each path's envelope samples before the record first saturates after the time `start`."""
    unclipped_counts, start_index = [sample_count] * len(signals), int(start * samples_per_period)
    for path, count in enumerate(count_extreme_samples(signals, start_index).tolist()):
        if (
            count <= 3 + 0.25 * samples_per_period
            or len(levels := np.unique(gated_record := signals[path, start_index:])) < 3
        ):
            continue
        # A low-resolution ADC flattens every crest, for a duration that depends on its quantisation step.
        crest = np.arccos(max(float(1 - 2 * np.diff(levels).min() / np.ptp(levels)), -1)) / np.pi
        if count > 3 + max(0.25, 6 * crest) * samples_per_period:
            periods = (
                (gated_record == levels[0]) | (gated_record == levels[-1])
            ).argmax() / samples_per_period - END_MARGIN
            unclipped_counts[path] = int(np.clip((periods + start - gate_time) / STEP, 0, sample_count))
    return np.array(unclipped_counts)


def average_envelopes(repeats: Sequence[Envelopes]) -> Envelopes:
    """Return the mean of repeated scans. For each path, only the repeats with most valid samples are used."""
    first = repeats[0]
    if len(repeats) == 1:
        return first
    sample_count = min(repeat.values.shape[1] for repeat in repeats)
    usable_counts = np.minimum([repeat.usable_counts for repeat in repeats], sample_count)
    is_included = usable_counts == usable_counts.max(axis=0)
    weight = is_included / is_included.sum(axis=0)
    return Envelopes(
        first.paths,
        first.frequency_hz,
        first.duration_s,
        np.einsum("rp,rpt->pt", weight, [repeat.values[:, :sample_count] for repeat in repeats]),
        (weight**2 * [repeat.noise_variance for repeat in repeats]).sum(axis=0),
        np.where(is_included, [repeat.unclipped_counts for repeat in repeats], sample_count)
        .min(axis=0)
        .clip(max=sample_count),
        np.any([repeat.has_arrival for repeat in repeats], axis=0),
    )
