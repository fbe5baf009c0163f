"""Stores undamaged inspections of one structure under different conditions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints
from lambwatch.models.jit import jit_holding_gil
from lambwatch.models.waves.envelope import build_usable_mask, find_first_arrival, get_sample_times
from lambwatch.models.waves.kriging import ConditionModel, compute_semivariance

MAX_ENTRY_COUNT = 48


@dataclass(frozen=True, eq=False)
class BaselineLibrary:
    """Compensated undamaged inspections, resampled to the time base of the first."""

    values: Complexes
    """Shape (entries, paths, samples), each path of unit power."""
    conditions: Floats
    """Shape (entries, 2): stretch, and load in kN (NaN if unknown)."""
    counts: Floats
    """Shape (entries,): the number of inspections averaged in each entry."""
    noise_variance: Floats
    """Shape (paths,): the noise variance of one sample of one inspection."""
    log_rms: Floats
    """Shape (paths,): ln(rms) of each path before normalisation."""
    usable_counts: Ints
    """Shape (paths,): the number of valid leading samples."""
    temperature_c: float | None
    """The temperature at which the stretch is 0."""
    phase_jitter: float = 0.0
    """The sum over inspections of the mean squared phase offset of whole paths, in rad^2."""

    @cached_property
    def inspection_count(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def mean(self) -> Complexes:
        mean: Complexes = np.average(self.values, axis=0, weights=self.counts)
        return mean

    @cached_property
    def power(self) -> Floats:
        """The power of `mean`, smoothed over a burst length. Shape (paths, samples).

        Smoothing is needed because where two wave packets cancel, their changes need not cancel.
        """
        t = get_sample_times(self.values.shape[2])
        window = np.exp(-0.5 * ((t[:, None] - t) / 1.5) ** 2)
        smoothed_power: Floats = np.abs(self.mean) ** 2 @ (window / window.sum(axis=0))
        return smoothed_power + 0.1

    @cached_property
    def stretch_sensitivity(self) -> Floats:
        """(2 pi t)^2 `power`: each sample's variance per unit variance of uncompensated stretch."""
        return (2 * np.pi * get_sample_times(self.values.shape[2])) ** 2 * self.power

    @cached_property
    def first_arrival(self) -> Bools:
        return find_first_arrival(self.mean, self.noise_variance)

    @cached_property
    def mean_noise(self) -> float:
        return float(np.average(self.noise_variance, weights=self.usable_counts))

    @cached_property
    def condition_model(self) -> ConditionModel:
        mask = build_usable_mask(self.usable_counts, self.values.shape[2])
        return ConditionModel(
            self.values * mask,
            self.conditions,
            self.counts,
            sample_count=int(mask.sum()),
            stretch_sensitivity=float(self.stretch_sensitivity[mask].mean()),
            noise_variance=self.mean_noise,
        )

    def count_common_samples(self, usable_counts: Ints) -> tuple[Ints, int]:
        """Count each path's samples that are valid in both a scan and the library, and the paths with any.

        A path's count is 0 unless those samples include the first arrival.
        """
        return _count_common_samples(usable_counts, self.usable_counts, self._min_sample_counts)

    @cached_property
    def _min_sample_counts(self) -> Ints:
        end = self.first_arrival.argmax(axis=1) + self.first_arrival.sum(axis=1)
        return np.asarray(np.minimum(end, self.usable_counts - 2).clip(0))

    def add_inspection(
        self,
        values: Complexes,
        usable_counts: Ints,
        log_rms: Floats,
        noise: Floats,
        condition: Floats,
        phase_jitter: float,
    ) -> Self:
        """Return a copy with one more compensated inspection. Its invalid samples come from `mean`."""
        filled_values = np.where(build_usable_mask(usable_counts, values.shape[1]), values, self.mean)
        weight = (usable_counts > 0) / (self.counts.sum() + 1)
        library = replace(
            self,
            values=np.concatenate([self.values, filled_values[None]]),
            conditions=np.vstack([self.conditions, condition]),
            counts=np.append(self.counts, 1.0),
            phase_jitter=self.phase_jitter + phase_jitter,
            noise_variance=self.noise_variance + weight * (noise - self.noise_variance),
            log_rms=self.log_rms + weight * (log_rms - self.log_rms),
        )
        return library if len(library.counts) <= MAX_ENTRY_COUNT else library._merge_closest_entries()

    def _merge_closest_entries(self) -> Self:
        """Return a copy with two entries merged.

        Ward's criterion is applied to envelopes and conditions together, so rare conditions are retained.
        """
        values, conditions, counts = self.values.copy(), self.conditions.copy(), self.counts.copy()
        flat_values = values.reshape(len(counts), -1).view(np.float64)
        gram = flat_values @ flat_values.T / self.usable_counts.sum()
        merge_costs = np.diag(gram)[:, None] + np.diag(gram) - 2 * gram
        merge_costs += (
            2 * self.stretch_sensitivity.mean() * compute_semivariance(conditions, conditions).sum(axis=2)
        )
        merge_costs /= 1 / counts[:, None] + 1 / counts
        np.fill_diagonal(merge_costs, np.inf)
        target_index, source_index = divmod(int(merge_costs.argmin()), len(counts))
        counts[target_index] += counts[source_index]
        weight = counts[source_index] / counts[target_index]
        values[target_index] += weight * (values[source_index] - values[target_index])
        conditions[target_index] += weight * np.nan_to_num(
            conditions[source_index] - conditions[target_index]
        )
        is_retained = np.arange(len(counts)) != source_index
        return replace(
            self, values=values[is_retained], conditions=conditions[is_retained], counts=counts[is_retained]
        )


@jit_holding_gil
def _count_common_samples(scan_counts: Ints, library_counts: Ints, min_counts: Ints) -> tuple[Ints, int]:
    common_counts, path_count = np.empty(len(scan_counts), np.int64), 0
    for path in range(len(scan_counts)):
        count = min(scan_counts[path], library_counts[path])
        common_counts[path] = count if count >= min_counts[path] else 0
        path_count += common_counts[path] > 0
    return common_counts, path_count
