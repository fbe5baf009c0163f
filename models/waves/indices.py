"""Damage indices of band-passed signals, computed from their complex envelopes.

For real signals x = Re(z exp(2 pi i t)), sum(x1 x2) = Re(sum(z1 conj(z2))) / 2, so the results equal the
paper's sums over real samples.
"""

import math
from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.errors import DataError
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil
from lambwatch.models.waves.compensation import CompensatedScan
from lambwatch.models.waves.complex_math import compute_abs_squared, multiply_conjugate


@dataclass(frozen=True, eq=False)
class DamageIndices:
    """Damage indices. Each has shape (paths,), is 0 for no change, and is NaN on an excluded path."""

    janapati: Floats
    """Eq. 13: 1 - cos^2 of the angle between the signals."""
    rmsd: Floats
    """Eq. 14, with both signals divided by the baseline's rms."""
    correlation: Floats
    """1 - the correlation coefficient."""
    energy: Floats
    """The fraction of the baseline's energy that was lost, at equal drive amplitude."""
    delay_us: Floats
    """The delay of the first arrival's carrier."""


def compute_damage_indices(
    signal: Complexes, reference: Complexes, arrival_mask: Bools, frequency_hz: float
) -> DamageIndices:
    """Return the indices of envelopes of shape (paths, samples) that are zero where unusable.

    `arrival_mask` selects the first arrival, and is broadcast to that shape.
    """
    if signal.shape != reference.shape:
        raise DataError(f"envelopes of shapes {signal.shape} and {reference.shape} cannot be compared")
    if arrival_mask.shape != signal.shape:
        arrival_mask = np.broadcast_to(arrival_mask, signal.shape)
    return DamageIndices(
        *_compute_indices(
            ensure_contiguous(signal),
            ensure_contiguous(reference),
            ensure_contiguous(arrival_mask),
            np.zeros(len(signal)),
            float(frequency_hz),
        )
    )


def compute_compensated_indices(scan: CompensatedScan, frequency_hz: float) -> DamageIndices:
    """Return the indices of a compensated scan. All but `energy` are independent of each path's gain."""
    arrival_mask = scan.library.first_arrival
    return DamageIndices(
        *_compute_indices(scan.signal, scan.reference, arrival_mask, scan.log_gain, float(frequency_hz))
    )


@jit_holding_gil
def _compute_indices(
    signal: Complexes, reference: Complexes, arrival_mask: Bools, log_gain: Floats, frequency_hz: float
) -> Floats:
    """Return the fields of `DamageIndices` as rows. `log_gain` has been removed from `signal`."""
    indices = np.full((5, len(signal)), np.nan)
    for path in range(len(signal)):
        energy, reference_energy, product, difference_energy, arrival_product = 0.0, 0.0, 0.0, 0.0, 0j
        for t in range(signal.shape[1]):
            sample, reference_sample = signal[path, t], reference[path, t]
            energy += compute_abs_squared(sample)
            reference_energy += compute_abs_squared(reference_sample)
            difference_energy += compute_abs_squared(sample - reference_sample)
            sample_product = multiply_conjugate(sample, reference_sample)
            product += sample_product.real
            arrival_product += sample_product if arrival_mask[path, t] else 0j
        if reference_energy > 0:
            cosine = min(max(product / math.sqrt(max(energy, 1e-300) * reference_energy), -1.0), 1.0)
            indices[0, path] = 1 - cosine**2
            indices[1, path] = math.sqrt(difference_energy / reference_energy)
            indices[2, path] = 1 - cosine
            indices[3, path] = 1 - energy / reference_energy * math.exp(2 * log_gain[path])
            indices[4, path] = (
                -math.atan2(arrival_product.imag, arrival_product.real) / (2 * math.pi * frequency_hz) * 1e6
            )
    return indices
