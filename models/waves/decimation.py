"""Decimates raw records by up to 8, to shorten the FFTs that follow."""

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Singles
from lambwatch.models.jit import jit_helper, jit_releasing_gil

_MAX_TAP_COUNT = 32
# With this many samples per period after decimation, aliases in the passband are attenuated by 70 dB.
_MIN_SAMPLES_PER_PERIOD = 12
_KAISER_BETA = 10.4


class Decimator:
    """A Kaiser low-pass filter followed by downsampling by `factor`.

    The caller removes the filter's passband droop by dividing the spectrum by `compute_response`.
    """

    def __init__(self, samples_per_period: float, fade_length: int) -> None:
        """The last `fade_length` samples are tapered, because an abrupt end leaks into every frequency."""
        self.factor = next(
            (factor for factor in (8, 4, 2) if samples_per_period >= factor * _MIN_SAMPLES_PER_PERIOD), 1
        )
        tap_count = 4 * self.factor if self.factor > 1 else 1
        self._window = np.kaiser(2 * tap_count + 1, _KAISER_BETA)[1::2].astype(np.float32)
        self._window /= self._window.sum()
        # A shorter filter than `_MAX_TAP_COUNT` would not be vectorised, but a single tap needs no vectors.
        self._taps = np.pad(self._window, (_MAX_TAP_COUNT - tap_count if tap_count > 1 else 0, 0))
        self._fade = np.cos(np.linspace(0, np.pi / 2, fade_length, dtype=np.float32)) ** 2

    def compute_response(self, cycles_per_sample: Floats) -> Complexes:
        """Return the ratio of the decimated record's spectrum to the original's at each frequency."""
        delays = np.arange(len(self._window))[::-1]
        return np.asarray(
            np.exp(-2j * np.pi * np.outer(cycles_per_sample, delays)) @ self._window / self.factor
        )

    def __call__(self, signals: Singles, drive: Singles, padded_length: int) -> tuple[Singles, Floats]:
        """Subtract each row's mean, zero-pad it to `padded_length` samples and decimate it.

        Returns the rows of `signals` followed by those of `drive`, shape (rows, padded_length // factor), and
        the variance of each original row.
        """
        return _decimate_rows(signals, drive, self._taps, self._fade, self.factor, padded_length)


@jit_releasing_gil
def _decimate_rows(
    signals: Singles, drive: Singles, taps: Singles, fade: Singles, factor: int, padded_length: int
) -> tuple[Singles, Floats]:
    row_count, sample_count = len(signals) + len(drive), signals.shape[1]
    decimated, variance = np.empty((row_count, padded_length // factor), np.float32), np.empty(row_count)
    padded = np.zeros(padded_length + len(taps), np.float32)
    centred, tail = (
        padded[len(taps) - 1 : len(taps) - 1 + sample_count],
        padded[len(taps) - 1 + sample_count - len(fade) :],
    )
    for row in range(row_count):
        record = signals[row] if row < len(signals) else drive[row - len(signals)]
        variance[row] = _subtract_mean(record, centred)
        for n in range(len(fade)):
            tail[n] *= fade[n]
        _filter_and_downsample(padded, taps, factor, decimated[row])
    return decimated, variance


@jit_helper
def _subtract_mean(record: Singles, centred: Singles) -> float:
    """Write `record` minus its mean to `centred`, and return the variance."""
    total, sum_of_squares = np.float32(0), np.float32(0)
    for n in range(len(record)):
        total += record[n]
    mean = total / np.float32(len(record))
    for n in range(len(record)):
        centred[n] = value = record[n] - mean
        sum_of_squares += value * value
    return float(sum_of_squares) / len(record)


@jit_helper
def _filter_and_downsample(padded: Singles, taps: Singles, factor: int, decimated: Singles) -> None:
    for n in range(len(decimated)):
        # An unsigned index avoids numba's check for a negative index, which prevents vectorisation.
        total, start = np.float32(0), np.uint64(n * factor)
        # The bound is len(taps) because a compile-time constant would be unrolled, not vectorised.
        for tap in range(len(taps)):
            total += taps[tap] * padded[start + np.uint64(tap)]
        decimated[n] = total
