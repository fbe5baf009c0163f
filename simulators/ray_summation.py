"""Sums thousands of rays into a spectrum, at a cost per spectrum that is independent of the ray count."""

import math

import numpy as np
from numpy.typing import NDArray

_MAX_RADIANS_PER_BIN = 0.5
_COLUMN_COUNT = 64


class RaySum:
    """Evaluates H(k) = sum_j a_j exp(-i k L_j), with k in rad/mm and L_j in mm, in two steps.

    `build_profile` distributes each ray linearly between the two nearest bins of a grid of lengths, and is
    needed only when the rays change. `compute_spectrum` transforms that profile at any wavenumbers up to
    about `max_k_per_mm`, so a change of temperature costs one small matrix product.
    """

    def __init__(self, max_length_mm: float, max_k_per_mm: float) -> None:
        self._bin_width_mm = _MAX_RADIANS_PER_BIN / max_k_per_mm
        self._max_bin = math.ceil(max_length_mm / self._bin_width_mm)
        self._row_count = math.ceil((self._max_bin + 2) / _COLUMN_COUNT)
        # The bin offset of each column of a profile, followed by that of each row.
        bin_offsets = np.append(np.arange(_COLUMN_COUNT), _COLUMN_COUNT * np.arange(self._row_count))
        self._bin_offsets = bin_offsets.astype(np.float32)[:, None]

    def build_profile(
        self, length_mm: NDArray[np.float64], amplitude: NDArray[np.float64]
    ) -> NDArray[np.float32]:
        """Bin rays of shape (paths, rays) by length, into a profile of shape (paths, rows, columns).

        Profiles are additive. Rays longer than `max_length_mm` are dropped.
        """
        path_count, bins_per_path = len(length_mm), self._row_count * _COLUMN_COUNT
        position = np.clip(length_mm / self._bin_width_mm, 0, self._max_bin)
        amplitude = amplitude * (position < self._max_bin)
        lower_bin = position.astype(np.intp)
        upper_weight = amplitude * (position - lower_bin)
        flat_index = (lower_bin + bins_per_path * np.arange(path_count)[:, None]).ravel()
        bin_count = path_count * bins_per_path
        profile = np.bincount(flat_index, (amplitude - upper_weight).ravel(), bin_count).astype(np.float32)
        profile[1:] += np.bincount(flat_index, upper_weight.ravel(), bin_count)[:-1]
        return profile.reshape(path_count, self._row_count, _COLUMN_COUNT)

    def compute_spectrum(
        self, profile: NDArray[np.float32], k_per_mm: NDArray[np.float64]
    ) -> NDArray[np.complex64]:
        """Return H(k) for `profile`, with shape (paths, wavenumbers)."""
        radians_per_bin = (k_per_mm * self._bin_width_mm).astype(np.float32)
        # exp(-i k L) is the product of a row factor and a column factor, which avoids most sines and cosines.
        phasors = compute_phasors(self._bin_offsets * -radians_per_bin)
        row_sums = (profile @ phasors[:_COLUMN_COUNT].view(np.float32)).view(np.complex64)
        row_sums *= phasors[_COLUMN_COUNT:]
        # Linear binning is a sinc^2 low-pass filter. The last factor inverts it to second order.
        return np.asarray(row_sums.sum(axis=1) * (1 + radians_per_bin**2 / 12))


def compute_phasors(phase: NDArray[np.float32]) -> NDArray[np.complex64]:
    """Return exp(i phase) in single precision, for `phase` in radians."""
    phasors = np.empty(phase.shape, np.complex64)
    phasors.real, phasors.imag = np.cos(phase), np.sin(phase)
    return phasors
