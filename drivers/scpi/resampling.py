"""Oscilloscope traces, and their resampling to the acquisition's time base."""

import math
from dataclasses import dataclass

import numpy as np
import scipy  # scipy loads ndimage lazily, which keeps it out of start-up.
from numpy.typing import NDArray

MARGIN_POINTS = 16
"""The number of extra output samples to record at each end, for the filter's edge effects."""
_CUTOFF_FRACTION = 0.4
"""The low-pass cut-off frequency as a fraction of the output sample rate."""


_KAISER_BETA = 7


@dataclass(frozen=True, eq=False)
class Trace:
    """Uniformly sampled voltages from an oscilloscope."""

    volts: NDArray[np.float64]
    start_s: float
    """The time of the first sample, relative to the trigger."""
    step_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + (len(self.volts) - 1) * self.step_s

    def resample(self, sample_rate_hz: float, points: int) -> NDArray[np.float64]:
        """Return `points` samples at `sample_rate_hz`, starting at the trigger.

        A windowed-sinc anti-aliasing filter is followed by cubic spline interpolation.
        """
        volts, decimation_ratio = self.volts, 1 / (self.step_s * sample_rate_hz)
        if decimation_ratio > 1:
            half_width = math.ceil((MARGIN_POINTS - 4) * decimation_ratio)
            window = np.kaiser(2 * half_width + 1, _KAISER_BETA)
            taps = (
                np.sinc(2 * _CUTOFF_FRACTION / decimation_ratio * np.arange(-half_width, half_width + 1))
                * window
            )
            volts = np.convolve(np.pad(volts, half_width, "edge"), taps / taps.sum(), "valid")
        source_positions = (np.arange(points) / sample_rate_hz - self.start_s) / self.step_s
        return np.asarray(
            scipy.ndimage.map_coordinates(volts, source_positions[None], order=3, mode="nearest")
        )
