"""Compensates a scan for temperature, load and gain, and measures its difference from a baseline library."""

import math
from dataclasses import dataclass
from functools import cached_property

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints
from lambwatch.models.jit import ensure_contiguous
from lambwatch.models.waves.baseline_library import BaselineLibrary
from lambwatch.models.waves.compensation_jit import (
    adjust_reference,
    align_phase,
    compute_gain_and_noise,
    compute_path_differences,
    compute_undamaged_variance,
    normalize_paths,
    remove_detuning,
)
from lambwatch.models.waves.envelope import Envelopes, build_usable_mask
from lambwatch.models.waves.time_stretch import (
    STRETCH_PER_K,
    count_stretched_samples,
    fit_stretch,
    remove_stretch,
)

# The phase in radians that is removed from a whole path, by default and at most. It allows for ageing bonds
# and transient temperature gradients.
_DEFAULT_PHASE_TOLERANCE, _MAX_PHASE_TOLERANCE = 0.03, 0.3
_MAX_DIRECTION_SDS = 5.0
_PRIOR_SCALE, _PRIOR_SCALE_WITH_THERMOMETER = 0.004, 0.002


@dataclass(frozen=True)
class Conditions:
    """The load, temperature and strain during a scan. None means not measured."""

    load_kn: float | None = None
    temperature_c: float | None = None
    strain_microstrain: float | None = None
    """It replaces the load in the compensation of a baseline that began with a strain and no load."""


@dataclass(frozen=True, eq=False)
class CompensatedScan:
    """A compensated scan and its reference.

    `signal`, `reference` and `variance` have shape (paths, samples). Each path of the first two has unit
    power, and is zero past its usable samples.
    """

    signal: Complexes
    reference: Complexes
    variance: Floats
    """The variance of signal - reference on an undamaged structure."""
    usable_counts: Ints
    path_count: int
    """The number of paths that have usable samples."""
    log_gain: Floats
    """Shape (paths,): ln(amplitude / the library's amplitude), before normalisation."""
    noise_variance: Floats
    """Shape (paths,): the signal's own noise variance."""
    usable_rms: Floats
    """Shape (paths,): the library's rms over the usable samples, relative to that of the whole path."""
    phase: Floats
    """Shape (paths,): the phase in radians relative to the reference, before alignment."""
    residual: Floats
    """Shape (paths,): the rms difference from the reference."""
    score: Floats
    """Shape (paths,): the rms difference, in standard deviations of an undamaged structure."""
    correlation: Complexes
    """Shape (paths,): the complex correlation with the reference, of magnitude 0 to 1."""
    stretch: float
    extrapolation_error: float
    """The rms difference that conditions outside the library's range could cause."""
    library: BaselineLibrary

    @cached_property
    def mask(self) -> Bools:
        return build_usable_mask(self.usable_counts, self.signal.shape[1])


def compensate_scan(
    scan: Envelopes, conditions: Conditions, library: BaselineLibrary, usable_counts: Ints
) -> CompensatedScan | None:
    """Remove stretch and gain from the first `usable_counts[path]` samples of each path.

    Returns None if the scan and the library have no usable path in common.
    """
    common_counts, path_count = library.count_common_samples(usable_counts)
    if not path_count:
        return None
    values = ensure_contiguous(scan.values)
    stretch = estimate_stretch(
        values, library.mean, common_counts, conditions.temperature_c, library.temperature_c
    )
    common_counts, path_count = library.count_common_samples(count_stretched_samples(usable_counts, stretch))
    if not path_count:
        return None
    model = library.condition_model
    prediction = model.predict_reference(stretch, conditions.load_kn)
    reference, usable_rms = normalize_paths(prediction.values, common_counts)
    signal, rms = normalize_paths(remove_stretch(values, stretch, library.values.shape[2]), common_counts)
    phase = align_phase(signal, reference, _compute_phase_tolerance(library))
    remove_detuning(signal, reference, stretch)
    signal = normalize_paths(signal, common_counts)[0]
    max_sds = _MAX_DIRECTION_SDS * math.sqrt(1 + prediction.variance_ratio)
    if adjust_reference(model.directions, reference, signal, common_counts, max_sds):
        reference = normalize_paths(reference, common_counts)[0]
    log_gain, noise = compute_gain_and_noise(rms, usable_rms, library.log_rms, scan.noise_variance)
    scatter_variance = max(model.scatter_sd**2 - library.mean_noise, 0.0) * (1 + prediction.variance_ratio)
    variance, mean_sensitivity = compute_undamaged_variance(
        prediction.variance_ratio,
        library.noise_variance,
        scatter_variance,
        library.power,
        prediction.stretch_variance,
        library.stretch_sensitivity,
        usable_rms,
        noise,
        common_counts,
    )
    differences = compute_path_differences(
        signal, reference, variance, common_counts, usable_rms, library.power
    )
    extrapolation_error = math.sqrt(prediction.stretch_variance * mean_sensitivity)
    return CompensatedScan(
        signal,
        reference,
        variance,
        common_counts,
        path_count,
        log_gain,
        noise,
        usable_rms,
        phase,
        *differences,
        stretch,
        extrapolation_error,
        library,
    )


def estimate_stretch(
    values: Complexes,
    reference: Complexes,
    usable_counts: Ints,
    temperature_c: float | None,
    reference_temperature_c: float | None,
) -> float:
    """Return the result of `fit_stretch`, with its prior centred by the temperatures if both are known."""
    expected_stretch, prior_scale = 0.0, _PRIOR_SCALE
    if (
        temperature_c is not None
        and reference_temperature_c is not None
        and math.isfinite(temperature_c - reference_temperature_c)
    ):
        expected_stretch = STRETCH_PER_K * (temperature_c - reference_temperature_c)
        prior_scale = _PRIOR_SCALE_WITH_THERMOMETER + abs(expected_stretch) / 2
    return fit_stretch(values, reference, usable_counts, expected_stretch, prior_scale)


def _compute_phase_tolerance(library: BaselineLibrary) -> float:
    """Return the phase tolerance in radians.

    It is larger if the baseline shows trigger jitter, as when there is no measured drive to align on.
    """
    sd = math.sqrt(library.phase_jitter / max(library.inspection_count - 1, 1))
    return (
        min(6 * sd, _MAX_PHASE_TOLERANCE) if sd > _DEFAULT_PHASE_TOLERANCE / 2 else _DEFAULT_PHASE_TOLERANCE
    )
