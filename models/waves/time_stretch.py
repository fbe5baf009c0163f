"""Estimates and removes the time stretch that temperature and load cause by changing the wave speed."""

import math
from functools import lru_cache

import numpy as np

from lambwatch.models.array_types import Complexes, Ints, Singles
from lambwatch.models.jit import jit_helper, jit_holding_gil
from lambwatch.models.waves.complex_math import (
    compute_energy,
    compute_phasor_ramp,
    multiply_complex,
    multiply_conjugate,
    scale_complex,
)
from lambwatch.models.waves.envelope import GATE, STEP, get_sample_times

MAX_STRETCH = 0.02
"""The largest relative stretch that is compensated: about 80 K in aluminium."""
STRETCH_PER_K = 2.4e-4
"""The value for aluminium, from its modulus and thermal expansion. It only sets the prior's centre."""

_SEARCH_LIMIT = 3 * MAX_STRETCH
_GRID_PHASE_STEP = 0.15
# `_search_grid` adds this many samples in each pass over the grid.
_SAMPLES_PER_PASS = 4
_TAP_OFFSETS = np.arange(-3, 5)
_PHASE_COUNT = 512
_offsets = np.arange(_PHASE_COUNT + 1)[:, None] / _PHASE_COUNT - _TAP_OFFSETS
_LANCZOS_WEIGHTS = np.sinc(_offsets) * np.sinc(_offsets / 4)


def fit_stretch(
    signal: Complexes, reference: Complexes, usable_counts: Ints, expected_stretch: float, prior_scale: float
) -> float:
    """Return the stretch s for which signal(t (1 + s)) best matches `reference` on all paths together.

    Both arrays have shape (paths, samples). The first `usable_counts[path]` samples are used, scaled to unit
    power. With rho(s) their correlation, s minimises

        path_count ln(1 - rho(s)) + ln(1 + ((s - expected_stretch) / prior_scale)^2)

    The first term dominates if a stretch explains the scan. If none does, as with a large crack on a single
    path, the Cauchy prior prevents the crack from being compensated as environmental variation.
    """
    grid_phasors = _build_search_grid(min(signal.shape[1], reference.shape[1]))
    return _optimize_stretch(signal, reference, usable_counts, grid_phasors, expected_stretch, prior_scale)


@jit_holding_gil
def count_stretched_samples(usable_counts: Ints, stretch: float) -> Ints:
    """Return each path's number of valid samples after `remove_stretch`.

    The last three samples cannot be interpolated, and a slower wave leaves fewer samples in the record.
    """
    counts = np.empty(len(usable_counts), np.int64)
    for path in range(len(counts)):
        counts[path] = max(int(((GATE + STEP * (usable_counts[path] - 3)) / (1 + stretch) - GATE) / STEP), 0)
    return counts


@jit_holding_gil
def remove_stretch(values: Complexes, stretch: float, sample_count: int) -> Complexes:
    """Return the envelopes of record(t (1 + stretch)), shape (paths, sample_count), by a Lanczos kernel."""
    result, last_index = np.empty((len(values), sample_count), np.complex128), values.shape[1] - 1
    carrier = _compute_carrier_shift(stretch, sample_count)
    for n in range(sample_count):
        position = ((GATE + STEP * n) * (1 + stretch) - GATE) / STEP
        base_index = math.floor(position)
        phase = round((position - base_index) * _PHASE_COUNT)
        for path in range(len(values)):
            total = 0j
            for tap in range(len(_TAP_OFFSETS)):
                value = values[path, np.uint64(min(max(base_index + _TAP_OFFSETS[tap], 0), last_index))]
                total += scale_complex(value, _LANCZOS_WEIGHTS[phase, tap])
            result[path, n] = multiply_complex(total, carrier[n])
    return result


@jit_helper
def _compute_carrier_shift(stretch: float, sample_count: int) -> Complexes:
    """Return exp(2 pi i stretch t) at the time t of each sample."""
    return compute_phasor_ramp(2 * math.pi * stretch * GATE, 2 * math.pi * stretch * STEP, sample_count)


@lru_cache(maxsize=8)
def _build_search_grid(sample_count: int) -> Singles:
    """Return cos and sin of the carrier's phase shift over `STEP` and over `GATE`, shape (4, stretches)."""
    half_count = int(_SEARCH_LIMIT * 2 * np.pi * get_sample_times(sample_count)[-1] / _GRID_PHASE_STEP) + 1
    radians = 2 * np.pi * np.linspace(-_SEARCH_LIMIT, _SEARCH_LIMIT, 2 * half_count + 1)
    return np.array(
        [function(radians * t) for t in (STEP, GATE) for function in (np.cos, np.sin)], np.float32
    )


@jit_holding_gil
def _optimize_stretch(
    signal: Complexes,
    reference: Complexes,
    usable_counts: Ints,
    grid_phasors: Singles,
    expected_stretch: float,
    prior_scale: float,
) -> float:
    """Minimise the cost of `fit_stretch` by a grid search and two Newton steps."""
    # An integer count would start as a literal type, for which numba compiles `_search_grid` a second time.
    sample_count, path_count, total = min(signal.shape[1], reference.shape[1]), 0.0, 0
    product = np.zeros(sample_count + -sample_count % _SAMPLES_PER_PASS, np.complex128)
    for path in range(len(usable_counts)):
        count = min(usable_counts[path], sample_count)
        power = compute_energy(signal[path, :count]) * compute_energy(reference[path, :count])
        if power > 0:
            path_count, total, scale = path_count + 1, total + count, count / math.sqrt(power)
            for n in range(count):
                product[n] += scale_complex(multiply_conjugate(signal[path, n], reference[path, n]), scale)
    for n in range(sample_count):
        product[n] = scale_complex(product[n], 1 / max(total, 1))
    stretch = _search_grid(product, path_count, grid_phasors, expected_stretch, prior_scale)
    step = 2 * _SEARCH_LIMIT / (grid_phasors.shape[1] - 1)
    for _ in range(2):
        carrier = _compute_carrier_shift(stretch, sample_count)
        correlation, slope, curvature = 0.0, 0.0, 0.0
        for n in range(sample_count):
            radians, value = 2 * math.pi * (GATE + STEP * n), multiply_complex(product[n], carrier[n])
            correlation += value.real
            slope += value.imag * radians
            curvature += value.real * radians * radians
        weight, prior_precision = (
            path_count / (1.0001 - correlation),
            2 / (prior_scale**2 + (stretch - expected_stretch) ** 2),
        )
        change = (weight * slope + prior_precision * (stretch - expected_stretch)) / (
            max(weight * curvature, 0.0) + prior_precision
        )
        stretch -= min(max(change, -step), step)
    return stretch


@jit_helper
def _search_grid(
    product: Complexes, path_count: float, grid_phasors: Singles, expected_stretch: float, prior_scale: float
) -> float:
    """Return the grid's stretch of minimum cost. Horner's rule evaluates all the correlations together.

    The length of `product` is a multiple of `_SAMPLES_PER_PASS`.
    """
    grid_size = grid_phasors.shape[1]
    real, imag = np.zeros(grid_size, np.float32), np.zeros(grid_size, np.float32)
    for n in range(len(product) - 1, -1, -_SAMPLES_PER_PASS):
        terms = product[n], product[n - 1], product[n - 2], product[n - 3]
        for index in range(grid_size):
            x, y, cosine, sine = real[index], imag[index], grid_phasors[0, index], grid_phasors[1, index]
            for term in terms:
                a, b = np.float32(term.real), np.float32(term.imag)
                x, y = x * cosine - y * sine + a, x * sine + y * cosine + b
            real[index], imag[index] = x, y
    min_cost, max_mismatch, best_stretch = math.inf, math.inf, 0.0
    for position in range(grid_size):
        # The search starts at 0, near which the minimum usually lies, so that the bound is tight early.
        index = position + grid_size // 2 - (grid_size if position > grid_size // 2 else 0)
        mismatch = 1.001 - (real[index] * grid_phasors[2, index] - imag[index] * grid_phasors[3, index])
        # The prior's cost is not negative, so a larger mismatch cannot give a lower cost.
        if mismatch < max_mismatch:
            stretch = _SEARCH_LIMIT * (2 * index / (grid_size - 1) - 1)
            prior_cost = math.log(1 + ((stretch - expected_stretch) / prior_scale) ** 2)
            cost = path_count * math.log(mismatch) + prior_cost
            if cost < min_cost:
                min_cost, best_stretch = cost, stretch
                max_mismatch = math.exp(cost / path_count) if path_count else math.inf
    return best_stretch
