"""Numba kernels that scale and phase-align a scan's paths and compare them with a reference.

Envelopes have shape (paths, samples), and per-path values have shape (paths,).
"""

import math

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.complex_math import (
    compute_abs_squared,
    compute_energy,
    compute_inner_product,
    compute_phasor,
    multiply_complex,
    multiply_conjugate,
    scale_complex,
)

# A floor on the relative scatter: no structure is more repeatable, whatever its baseline shows.
_MIN_SCATTER_SD = 0.015
# It keeps the normal equations solvable if a direction has no usable sample.
_RIDGE = 1e-9


@jit_holding_gil
def normalize_paths(values: Complexes, usable_counts: Ints) -> tuple[Complexes, Floats]:
    """Return each path scaled to unit power and zeroed past `usable_counts`, and its original rms."""
    scaled, rms = np.zeros(values.shape, np.complex128), np.empty(len(values))
    for path in range(len(values)):
        samples = values[path, : usable_counts[path]]
        energy = compute_energy(samples)
        rms[path] = math.sqrt(energy / len(samples)) if energy > 0 else 1.0
        scale = 1 / rms[path]
        for t in range(len(samples)):
            scaled[path, t] = scale_complex(samples[t], scale)
    return scaled, rms


@jit_holding_gil
def align_phase(signal: Complexes, reference: Complexes, max_phase: float) -> Floats:
    """Rotate each path towards `reference` in place, by at most `max_phase` radians.

    Returns each path's phase relative to `reference` before the rotation.
    """
    phase = np.empty(len(signal))
    for path in range(len(signal)):
        product = compute_inner_product(signal[path], reference[path])
        phase[path] = math.atan2(product.imag, product.real)
        correction = compute_phasor(-min(max(phase[path], -max_phase), max_phase))
        for t in range(signal.shape[1]):
            signal[path, t] = multiply_complex(signal[path, t], correction)
    return phase


@jit_holding_gil
def remove_detuning(signal: Complexes, reference: Complexes, stretch: float) -> None:
    """Remove, in place, the detuning of the burst that stretch compensation introduces.

    The burst itself is not stretched by temperature, so removing a stretch s detunes it by s. For five cycles
    that adds about 5 s i dz/dt to the envelope z. The coefficient depends on the transducers, so it is
    fitted, with a bound that is too small to absorb a crack.
    """
    projection, power, bound = 0.0, 0.0, 10 * abs(stretch)
    for path in range(len(signal)):
        for t in range(1, signal.shape[1] - 1):
            detuning = _compute_detuning_term(reference, path, t)
            projection += multiply_conjugate(signal[path, t] - reference[path, t], detuning).real
            power += compute_abs_squared(detuning)
    amount = min(max(projection / power, -bound), bound)
    for path in range(len(signal)):
        for t in range(1, signal.shape[1] - 1):
            signal[path, t] -= scale_complex(_compute_detuning_term(reference, path, t), amount)


@jit_helper
def _compute_detuning_term(reference: Complexes, path: int, t: int) -> complex:
    """Return i dz/dt of the reference by central differences."""
    change = reference[path, np.uint64(t + 1)] - reference[path, np.uint64(t - 1)]
    return complex(-change.imag, change.real)


@jit_holding_gil
def adjust_reference(
    directions: Complexes, reference: Complexes, signal: Complexes, usable_counts: Ints, max_sds: float
) -> bool:
    """Move `reference` towards `signal` in place, by least squares on the usable samples.

    It moves at most `max_sds` along each of `directions`, which has shape (k, paths, samples). Returns
    whether there is any direction.
    """
    count = len(directions)
    # The last column is the right-hand side of the normal equations.
    system = np.zeros((count, count + 1))
    for i in range(count):
        system[i, i] = _RIDGE
        for path in range(len(signal)):
            direction = directions[i, path, : usable_counts[path]]
            for j in range(count):
                system[i, j] += compute_inner_product(direction, directions[j, path]).real
            system[i, count] += compute_inner_product(direction, signal[path]).real
            system[i, count] -= compute_inner_product(direction, reference[path]).real
    # Gauss-Jordan elimination needs no pivoting, since the matrix is positive definite.
    for i in range(count):
        for j in range(count):
            factor = system[j, i] / system[i, i] if j != i else 0.0
            for column in range(count + 1):
                system[j, column] -= factor * system[i, column]
    for i in range(count):
        coefficient = min(max(system[i, count] / system[i, i], -max_sds), max_sds)
        for path in range(len(signal)):
            for t in range(usable_counts[path]):
                reference[path, t] += scale_complex(directions[i, path, t], coefficient)
    return count > 0


@jit_holding_gil
def compute_gain_and_noise(
    rms: Floats, usable_rms: Floats, log_rms: Floats, noise_variance: Floats
) -> tuple[Floats, Floats]:
    """Return ln(rms / usable_rms) - log_rms, and `noise_variance` after dividing the signal by `rms`."""
    log_gain, noise = np.empty(len(rms)), np.empty(len(rms))
    for path in range(len(rms)):
        log_gain[path] = math.log(rms[path] / usable_rms[path]) - log_rms[path]
        noise[path] = noise_variance[path] / rms[path] ** 2
    return log_gain, noise


@jit_holding_gil
def compute_undamaged_variance(
    variance_ratio: float,
    library_noise: Floats,
    scatter_variance: float,
    power: Floats,
    stretch_variance: float,
    sensitivity: Floats,
    usable_rms: Floats,
    noise: Floats,
    usable_counts: Ints,
) -> tuple[Floats, float]:
    """Return the variance of signal - reference on an undamaged structure, shape (paths, samples).

        (variance_ratio library_noise + scatter_variance power + stretch_variance sensitivity) / usable_rms^2
        + noise

    Also returns the mean of `sensitivity` over the usable paths.
    """
    variance, total, count = np.empty(power.shape), 0.0, 0
    for path in range(len(power)):
        sensitivity_sum, reference_noise = 0.0, variance_ratio * library_noise[path]
        scale, signal_noise = 1 / usable_rms[path] ** 2, noise[path] + 1e-6
        for t in range(power.shape[1]):
            reference_variance = (
                reference_noise + scatter_variance * power[path, t] + stretch_variance * sensitivity[path, t]
            )
            variance[path, t] = reference_variance * scale + signal_noise
            sensitivity_sum += sensitivity[path, t]
        if usable_counts[path] > 0:
            total, count = total + sensitivity_sum, count + power.shape[1]
    return variance, total / count


@jit_holding_gil
def compute_path_differences(
    signal: Complexes,
    reference: Complexes,
    variance: Floats,
    usable_counts: Ints,
    usable_rms: Floats,
    power: Floats,
) -> tuple[Floats, Floats, Complexes]:
    """Return each path's rms difference, standardised rms difference and complex correlation."""
    residual, score, correlation = (
        np.empty(len(signal)),
        np.empty(len(signal)),
        np.empty(len(signal), np.complex128),
    )
    for path in range(len(signal)):
        error_sum, score_sum, min_variance, count = (
            0.0,
            0.0,
            (_MIN_SCATTER_SD / usable_rms[path]) ** 2,
            max(usable_counts[path], 1),
        )
        for t in range(signal.shape[1]):
            squared_error = compute_abs_squared(signal[path, t] - reference[path, t])
            error_sum, score_sum = (
                error_sum + squared_error,
                score_sum + squared_error / (variance[path, t] + min_variance * power[path, t]),
            )
        residual[path], score[path] = math.sqrt(error_sum / count), math.sqrt(score_sum / count)
        correlation[path] = scale_complex(compute_inner_product(signal[path], reference[path]), 1 / count)
    return residual, score, correlation
