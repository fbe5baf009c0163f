"""Reconstructs first arrivals at any load from scans at a few loads (the paper's eqs. 19 and 20).

    change of amplitude / amplitude = A e_actuator + B e_sensor
    delay = K_phase sum(d_i e_i)

Here e is strain and d_i is the length of a path segment. Strain is proportional to load, so each path has one
gain and one delay per kN, which suffice for reconstruction. Estimating A, B and K_phase also requires each
path's strains.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.interpolate import CubicSpline

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints
from lambwatch.models.errors import DataError
from lambwatch.models.waves.envelope import Envelopes, find_first_arrival, get_sample_times

# Below this ratio of singular values, noise in the gains determines how A + B is split.
_MIN_SINGULAR_VALUE_RATIO = 0.05


@dataclass(frozen=True, eq=False)
class PathStrains:
    """The strains along each path that 1 kN causes. Arrays have shape (paths,)."""

    actuator: Floats
    sensor: Floats
    stretch_mm: Floats
    """sum(d_i e_i) over the path's segments."""


@dataclass(frozen=True)
class LoadConstants:
    """The constants A, B and K_phase."""

    a: float
    b: float
    k_phase_us_per_mm: float
    separable: bool
    """False if actuator and sensor strains are proportional. Then only a + b is known, and a equals b."""


@dataclass(frozen=True, eq=False)
class LoadResponse:
    """Each path's gain and delay per kN, relative to a reference scan."""

    reference: Envelopes
    reference_kn: float
    window: Bools
    """Shape (paths, samples): the first arrival. Empty on a path that could not be fitted."""
    gain_per_kn: Floats
    delay_us_per_kn: Floats
    constants: LoadConstants | None = None

    @classmethod
    def fit(
        cls,
        reference: Envelopes,
        reference_kn: float,
        scans: Sequence[Envelopes],
        loads_kn: Sequence[float],
        strains: PathStrains | None = None,
    ) -> Self:
        """Fit the response to `scans` of the reference's structure at the reference's temperature.

        Adjacent loads must differ in delay by less than half a period. With `strains`, the constants are
        fitted too. Raises `DataError` if no path has a first arrival at two loads.
        """
        load_change = np.array(loads_kn, float) - reference_kn
        if not load_change.any():
            raise DataError("reconstruction needs scans at a second known load")
        window = find_arrival_window(reference)
        rates = np.full((2, len(window)), np.nan)
        for path, sample_indices in enumerate(map(np.flatnonzero, window)):
            scan_indices = [
                i
                for i, scan in enumerate(scans)
                if len(sample_indices) and sample_indices[-1] < scan.usable_counts[path]
            ]
            if not (x := load_change[scan_indices]).any():
                continue
            arrivals = np.array([scans[i].values[path, sample_indices] for i in scan_indices])
            delay_periods = -_unwrap_phase(
                x, np.angle(arrivals @ reference.values[path, sample_indices].conj())
            ) / (2 * np.pi)
            # A delayed packet partly leaves the window, which must not count as a loss of amplitude.
            expected = _delay_envelope(reference.values[path], sample_indices, delay_periods)
            gain = np.linalg.norm(arrivals, axis=1) / np.linalg.norm(expected, axis=1)
            rates[:, path] = np.array([gain - 1, delay_periods / reference.frequency_hz * 1e6]) @ x / (x @ x)
        if not (is_fitted := np.isfinite(rates[0])).any():
            raise DataError("no path has a first arrival at two loads")
        constants = None
        if strains is not None:
            constants = _fit_constants(strains, rates, is_fitted)
            rates[0] = constants.a * strains.actuator + constants.b * strains.sensor
            rates[1] = constants.k_phase_us_per_mm * strains.stretch_mm
        return cls(reference, reference_kn, window & is_fitted[:, None], rates[0], rates[1], constants)

    def reconstruct_envelopes(self, load_kn: float) -> Complexes:
        """Return the envelopes at `load_kn`, shape (paths, samples). They are zero outside `window`."""
        load_change, values = load_kn - self.reference_kn, self.reference.values
        delay_periods = load_change * self.delay_us_per_kn * 1e-6 * self.reference.frequency_hz
        result = np.zeros_like(values)
        for path, sample_indices in enumerate(map(np.flatnonzero, self.window)):
            if len(sample_indices):
                delayed = _delay_envelope(values[path], sample_indices, delay_periods[[path]])[0]
                result[path, sample_indices] = (1 + load_change * self.gain_per_kn[path]) * delayed
        return result


def find_arrival_window(scan: Envelopes) -> Bools:
    """Return a mask of each path's first arrival, which is empty unless the whole arrival is usable."""
    window = find_first_arrival(scan.values, scan.noise_variance)
    is_invalid = window & (np.arange(window.shape[1]) >= scan.usable_counts[:, None])
    return window & ~is_invalid.any(axis=1, keepdims=True)


def _delay_envelope(envelope: Complexes, sample_indices: Ints, delay_periods: Floats) -> Complexes:
    """Return one path's envelope at `sample_indices` for each delay. Shape (delays, samples)."""
    t, delays = get_sample_times(len(envelope)), delay_periods[:, None]
    shifted = CubicSpline(t, envelope)(np.clip(t[sample_indices] - delays, t[0] - 0.25, t[-1]))
    return np.asarray(shifted * np.exp(-2j * np.pi * delays))


def _unwrap_phase(load_change: Floats, phase: Floats) -> Floats:
    """Unwrap `phase` in order of load, taking the phase at the reference load as 0."""
    order = np.argsort(np.append(load_change, 0))
    result = np.empty(len(order))
    result[order] = np.unwrap(np.append(phase, 0)[order])
    return np.asarray(result[:-1] - result[-1])


def _fit_constants(strains: PathStrains, rates: Floats, is_fitted: Bools) -> LoadConstants:
    design, stretch = (
        np.column_stack([strains.actuator, strains.sensor])[is_fitted],
        strains.stretch_mm[is_fitted],
    )
    if not (design.sum(axis=1).any() and stretch.any()):
        raise DataError("the strains are all 0, so they cannot explain a change")
    (a, b), _, rank, _ = np.linalg.lstsq(design, rates[0, is_fitted], rcond=_MIN_SINGULAR_VALUE_RATIO)
    if rank < 2:
        strain_sum = design.sum(axis=1)
        a = b = strain_sum @ rates[0, is_fitted] / (strain_sum @ strain_sum)
    return LoadConstants(
        float(a), float(b), float(stretch @ rates[1, is_fitted] / (stretch @ stretch)), bool(rank == 2)
    )
