"""Evaluates a Fourier series at evenly spaced times, by Bluestein's chirp z-transform.

Unlike an inverse FFT, it allows any ratio of the time step to the series' period. `scipy.signal.CZT` computes
the same, but only in double precision and with several times the overhead per call.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from lambwatch.models.array_types import Floats


class ChirpTransform:
    """The sums over k of x[k] exp(2 pi i frequencies[k] times[n]). Both arrays are evenly spaced.

    With k n = (k^2 + n^2 - (n - k)^2) / 2, the sums become a convolution between two multiplications.
    """

    def __init__(self, frequencies: Floats, times: Floats) -> None:
        k, n = np.arange(len(frequencies)), np.arange(len(times))
        rate = np.pi * _compute_spacing(frequencies) * _compute_spacing(times)
        self.fft_length = fft.next_fast_len(len(k) + len(n) - 1)
        self.input_chirp = np.exp(2j * np.pi * (frequencies - frequencies[0]) * times[0] + 1j * rate * k**2)
        """The factor by which the caller multiplies x, so that it can be combined with other weights."""
        output_chirp = np.exp(2j * np.pi * frequencies[0] * times + 1j * rate * n**2)
        lags, kernel = np.arange(1 - len(k), len(n)), np.zeros(self.fft_length, complex)
        kernel[lags] = np.exp(-1j * rate * lags**2)
        self._output_chirp = output_chirp.astype(np.complex64)
        self._kernel_spectrum = fft.fft(kernel).astype(np.complex64)

    def evaluate_sums(self, chirped: NDArray[np.complex64], columns: slice) -> NDArray[np.complex64]:
        """Return the sums at `times[columns]` for each row of `chirped`, which is overwritten.

        Each row is x times `input_chirp`, zero-padded to `fft_length`.
        """
        spectra = fft.fft(chirped, overwrite_x=True)
        spectra *= self._kernel_spectrum
        convolved = fft.ifft(spectra, overwrite_x=True)[:, : len(self._output_chirp)]
        return np.asarray(convolved[:, columns] * self._output_chirp[columns])


def _compute_spacing(values: Floats) -> float:
    return float(values[-1] - values[0]) / max(len(values) - 1, 1)
