"""Resamples and scales scans to match a reference scan, so that a linear model can compare them."""

import math
from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.jit import ensure_contiguous, jit_holding_gil
from lambwatch.models.waves.compensation import Conditions, estimate_stretch
from lambwatch.models.waves.compensation_jit import normalize_paths
from lambwatch.models.waves.envelope import MIN_SAMPLES, Envelopes
from lambwatch.models.waves.time_stretch import count_stretched_samples, remove_stretch


@dataclass(frozen=True, eq=False)
class AlignedScan:
    """A scan on the reference's time base. The field names are a stored format."""

    values: Complexes
    """Shape (paths, samples), with the reference's rms. Unusable samples are copied from the reference."""
    usable_counts: Ints
    noise_variance: Floats
    """Shape (paths,): the variance of the electronic noise in `values`."""
    stretch: float
    load_kn: float | None
    temperature_c: float | None


def create_reference(scan: Envelopes, conditions: Conditions) -> AlignedScan:
    """Return `scan` with paths of unit rms, as the reference for `align_scan`."""
    usable_counts = count_stretched_samples(scan.usable_counts, 0.0)
    values, rms = normalize_paths(
        scan.values[:, : max(usable_counts.max(), MIN_SAMPLES)].copy(), usable_counts
    )
    return AlignedScan(
        values, usable_counts, scan.noise_variance / rms**2, 0.0, *_get_finite_conditions(conditions)
    )


def align_scan(
    scan: Envelopes, conditions: Conditions, reference: AlignedScan, usable_counts: Ints
) -> AlignedScan:
    """Remove one stretch from all paths of `scan`, and scale each path to the rms of `reference`.

    Only the first `usable_counts[path]` samples of `scan` are used.
    """
    values = ensure_contiguous(scan.values)
    common_counts = np.minimum(usable_counts, reference.usable_counts)
    stretch = estimate_stretch(
        values, reference.values, common_counts, conditions.temperature_c, reference.temperature_c
    )
    common_counts = np.minimum(count_stretched_samples(usable_counts, stretch), common_counts)
    aligned = remove_stretch(values, stretch, reference.values.shape[1])
    gain = _match_rms(aligned, reference.values, common_counts)
    return AlignedScan(
        aligned, common_counts, scan.noise_variance * gain**2, stretch, *_get_finite_conditions(conditions)
    )


def _get_finite_conditions(conditions: Conditions) -> tuple[float | None, float | None]:
    load_kn, temperature_c = (
        float(value) if value is not None and math.isfinite(value) else None
        for value in (conditions.load_kn, conditions.temperature_c)
    )
    return load_kn, temperature_c


@jit_holding_gil
def _match_rms(values: Complexes, reference: Complexes, usable_counts: Ints) -> Floats:
    """Scale `values` in place, replace its unusable samples with `reference`, and return each path's gain."""
    gain = np.zeros(len(values))
    for path in range(len(values)):
        count, phasor = usable_counts[path], 1.0 + 0j
        power, reference_power, real, imag = 0.0, 0.0, 0.0, 0.0
        for t in range(count):
            a, b = values[path, t], reference[path, t]
            power += a.real * a.real + a.imag * a.imag
            reference_power += b.real * b.real + b.imag * b.imag
            real += a.real * b.real + a.imag * b.imag
            imag += a.imag * b.real - a.real * b.imag
        if real or imag:
            gain[path] = math.sqrt(reference_power / power)
            phasor = complex(real, imag) * (1 / math.hypot(real, imag))
        scale = gain[path]
        for t in range(count):
            values[path, t] = complex(values[path, t].real * scale, values[path, t].imag * scale)
        for t in range(count, values.shape[1]):
            values[path, t] = reference[path, t] * phasor
    return gain
