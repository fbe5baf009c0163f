"""Turns the difference between two sets of envelopes into the feature vector that the locator compares.

Gain, bond phase and errors of temperature compensation change an undamaged structure's envelopes in known
directions. These are projected out of measured and simulated changes alike.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.errors import DataError
from lambwatch.models.jit import ensure_contiguous, jit_helper, jit_holding_gil
from lambwatch.models.waves.complex_math import (
    compute_abs_squared,
    compute_inner_product,
    compute_phasor,
    multiply_complex,
    multiply_conjugate,
    scale_complex,
)

_SMOOTHING_PERIODS = 2.0
_MISFIT_SMOOTHING_PERIODS = 4.0
# No part of a record is assumed to be modelled better than this fraction of its power.
_MIN_MISFIT = 0.01
# This fraction of the mean error variance is added everywhere, for noise and unmodelled waves.
_VARIANCE_FLOOR = 0.2
_RANK_TOLERANCE = 1e-6
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class FeatureSpace:
    """A weighting of the samples, and the nuisance directions that are removed after it."""

    weights: Floats
    """The inverse of each sample's expected error, (paths, samples). It is 0 for an invalid sample."""
    path_directions: Complexes
    """Directions with a free coefficient on each path, (paths, n, samples)."""
    shared_directions: Complexes
    """Directions with one coefficient for all paths, (m, paths, samples)."""

    @classmethod
    def from_model(
        cls, times: Floats, mask: Bools, reference: Complexes, parts: Complexes, changes: Complexes
    ) -> Self:
        """Weight each sample by the model's error there.

        That is the baseline's relative misfit at that time, times the typical power of a crack's change.

        Parameters:
            times: The time of each sample in periods, (samples,).
            mask: The valid samples, (paths, samples).
            reference: The measured baseline, (paths, samples).
            parts: The symmetric and the antisymmetric part of the modelled baseline, (2, paths, samples).
            changes: The modelled changes, (cracks, paths, samples).
        """
        error_power, power = (
            smooth_in_time((np.abs(values) ** 2).sum(axis=0), times, _MISFIT_SMOOTHING_PERIODS)
            for values in (reference - parts.sum(axis=0), reference)
        )
        misfit = error_power / (power + _TINY) + _MIN_MISFIT
        change_power = np.abs(changes) ** 2
        change_power = (change_power / (change_power.sum(axis=(1, 2), keepdims=True) + _TINY)).sum(axis=0)
        variance = (
            smooth_in_time(change_power, times, _SMOOTHING_PERIODS) * misfit / np.maximum(1 - misfit, 0.1)
        )
        weights = mask / np.sqrt(variance / variance[mask].mean() + _VARIANCE_FLOOR)
        # A change of speed or damping multiplies a wave by a complex ramp, and detuning adds its derivative.
        slopes = np.gradient([reference, parts[0]], axis=-1)
        shared_directions = np.array([parts[0], parts[0] * times, *slopes, slopes[0] * times])
        return cls(
            ensure_contiguous(weights), np.stack([reference, reference * times], axis=1), shared_directions
        )

    def restrict(self, mask: Bools) -> Self:
        """Return the space of the samples in `mask`, (paths, samples)."""
        return type(self)(
            ensure_contiguous(self.weights * mask), self.path_directions, self.shared_directions
        )

    def extract_features(self, signals: Complexes, reference: Complexes) -> Complexes:
        """Return the features (scans, paths * samples) of each of `signals` minus `reference`.

        Each path of `signals`, shape (scans, paths, samples), first gets the power and phase of `reference`,
        shape (paths, samples). Raises `DataError` if their shapes do not match that of `weights`.
        """
        if not signals.shape[1:] == reference.shape == self.weights.shape:
            raise DataError(f"the scan has shape {reference.shape}, and the model has {self.weights.shape}")
        return self.project(
            _normalize_changes(ensure_contiguous(signals), ensure_contiguous(reference), self.weights)
        )

    def project(self, changes: Complexes) -> Complexes:
        """Return the features (changes, paths * samples) of `changes`, shape (changes, paths, samples)."""
        return _project_changes(
            ensure_contiguous(changes), self.weights, self._path_basis, self._shared_basis
        )

    @cached_property
    def _path_basis(self) -> Complexes:
        return _orthonormalize_rows(self.path_directions * self.weights[:, None])

    @cached_property
    def _shared_basis(self) -> Complexes:
        no_basis, directions = (
            np.zeros((0, self.weights.size), complex),
            ensure_contiguous(self.shared_directions),
        )
        return _orthonormalize_rows(_project_changes(directions, self.weights, self._path_basis, no_basis))


def smooth_in_time(values: Floats, times: Floats, sd_periods: float) -> Floats:
    """Return the Gaussian moving average of `values` (..., samples), which are at `times` in periods."""
    window = np.exp(-0.5 * ((times[:, None] - times) / sd_periods) ** 2)
    return np.asarray(values @ (window / window.sum(axis=0)))


def _orthonormalize_rows(rows: Complexes) -> Complexes:
    """Return orthonormal rows that span `rows` (..., n, length), and zeros for each dependent one."""
    _, singular_values, basis = np.linalg.svd(rows, full_matrices=False)
    return np.ascontiguousarray(
        basis * (singular_values > _RANK_TOLERANCE * singular_values[..., :1])[..., None]
    )


@jit_holding_gil
def _normalize_changes(signals: Complexes, reference: Complexes, weights: Floats) -> Complexes:
    """Return signal - reference, after matching the weighted power and phase of each path."""
    path_count, sample_count = weights.shape
    changes = np.empty((len(signals), path_count, sample_count), np.complex128)
    for scan in range(len(signals)):
        for path in range(path_count):
            signal, energy, reference_energy, product = signals[scan, path], _TINY, 0.0, 0j
            for t in range(sample_count):
                weight = weights[path, t] ** 2
                energy += weight * compute_abs_squared(signal[t])
                reference_energy += weight * compute_abs_squared(reference[path, t])
                product += scale_complex(multiply_conjugate(reference[path, t], signal[t]), weight)
            rotation = compute_phasor(math.atan2(product.imag, product.real))
            gain = scale_complex(rotation, math.sqrt(reference_energy) / math.sqrt(energy))
            for t in range(sample_count):
                changes[scan, path, t] = multiply_complex(signal[t], gain) - reference[path, t]
    return changes


@jit_holding_gil
def _project_changes(
    changes: Complexes, weights: Floats, path_basis: Complexes, shared_basis: Complexes
) -> Complexes:
    """Weight and flatten each change, and remove the orthonormal rows of each basis from it."""
    path_count, sample_count = weights.shape
    features = np.empty((len(changes), path_count * sample_count), np.complex128)
    for index in range(len(changes)):
        for path in range(path_count):
            samples = features[index, path * sample_count : (path + 1) * sample_count]
            for t in range(sample_count):
                samples[t] = scale_complex(changes[index, path, t], weights[path, t])
            _remove_directions(samples, path_basis[path])
        _remove_directions(features[index], shared_basis)
    return features


@jit_helper
def _remove_directions(values: Complexes, basis: Complexes) -> None:
    for row in range(len(basis)):
        coefficient = compute_inner_product(values, basis[row])
        for n in range(len(values)):
            values[n] -= multiply_complex(coefficient, basis[row, n])
