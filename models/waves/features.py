"""Extracts two sets of crack-sizing features from a compensated scan.

Waveform features resolve size finely, but depend on one specimen's echoes. First-arrival features are less
sensitive, but transfer to reference specimens. Both are independent of gain, and are 0 on an undamaged
structure.
"""

import math
from statistics import median

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints
from lambwatch.models.jit import jit_holding_gil
from lambwatch.models.waves.compensation import CompensatedScan
from lambwatch.models.waves.complex_math import compute_abs_squared, multiply_conjugate, scale_complex


def extract_waveform_features(scan: CompensatedScan) -> tuple[Floats, float]:
    """Return the in-phase and quadrature change in each period, and its variance on an undamaged structure.

    The features have shape (paths, features), with NaN where unusable. Rotating by the reference's phase
    cancels the wave speed, so a simulation with a slightly wrong speed still agrees with the specimen.
    """
    return _compute_waveform_features(
        scan.signal, scan.reference, scan.variance, scan.usable_counts, scan.usable_rms
    )


def extract_arrival_features(scan: CompensatedScan) -> tuple[Floats, float]:
    """Return three features of each first arrival, and their variance on an undamaged structure.

    With rho the complex correlation with the reference, they are the distance sqrt(2 - 2 Re rho), the part
    sqrt(1 - |rho|^2) that no delay explains, and the phase term Im rho. Shape (paths, 3), NaN where unusable.
    """
    features, variance = _compute_arrival_features(
        scan.signal, scan.reference, scan.variance, scan.usable_counts, scan.library.first_arrival
    )
    return features, median(variance.tolist()) / 2 if len(variance) else 0.0


@jit_holding_gil
def _compute_waveform_features(
    signal: Complexes, reference: Complexes, variance: Floats, usable_counts: Ints, usable_rms: Floats
) -> tuple[Floats, float]:
    features, variance_sum, count = np.full((len(signal), (signal.shape[1] + 1) // 2 * 2), np.nan), 0.0, 0
    for path in range(len(signal)):
        power = usable_rms[path] ** 2
        for t in range(0, usable_counts[path], 2):
            reference_sample = reference[path, t]
            change = multiply_conjugate(signal[path, t] - reference_sample, reference_sample)
            scale = power / math.sqrt(compute_abs_squared(reference_sample) * power + 0.05)
            features[path, t], features[path, t + 1] = change.real * scale, change.imag * scale
        for t in range(usable_counts[path]):
            variance_sum += variance[path, t] * power
        count += usable_counts[path]
    return features, variance_sum / count / 2


@jit_holding_gil
def _compute_arrival_features(
    signal: Complexes, reference: Complexes, variance: Floats, usable_counts: Ints, window: Bools
) -> tuple[Floats, Floats]:
    features, variances, valid_count = np.full((len(signal), 3), np.nan), np.empty(len(signal)), 0
    for path in range(len(signal)):
        energy, reference_energy, product, variance_sum, has_samples = 1e-12, 1e-12, 0j, 0.0, False
        for t in range(usable_counts[path]):
            if window[path, t]:
                energy, reference_energy = (
                    energy + compute_abs_squared(signal[path, t]),
                    reference_energy + compute_abs_squared(reference[path, t]),
                )
                product += multiply_conjugate(signal[path, t], reference[path, t])
                variance_sum, has_samples = variance_sum + variance[path, t], True
        if has_samples:
            correlation = scale_complex(product, 1 / math.sqrt(energy * reference_energy))
            features[path, 0], features[path, 1] = (
                math.sqrt(abs(2 - 2 * correlation.real)),
                math.sqrt(abs(1 - compute_abs_squared(correlation))),
            )
            features[path, 2], variances[valid_count], valid_count = (
                correlation.imag,
                variance_sum / reference_energy,
                valid_count + 1,
            )
    return features, variances[:valid_count]
