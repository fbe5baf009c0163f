"""Computes a row of damage indices for each scan of one specimen, relative to its baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.assessment.labels import Label, LabelledSpecimen
from lambwatch.models.errors import DataError
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import (
    Envelopes,
    average_envelopes,
    build_usable_mask,
    find_first_arrival,
)
from lambwatch.models.waves.indices import DamageIndices, compute_compensated_indices, compute_damage_indices
from lambwatch.models.waves.load_response import find_arrival_window

IndexName = Literal["rmsd", "janapati", "correlation", "energy", "delay_us"]

_BASELINE_FOLD_COUNT = 5


@dataclass(frozen=True)
class IndexMethod:
    """Which damage indices are computed, and how."""

    indices: tuple[IndexName, ...] = ("rmsd",)
    raw: bool = False
    """Whether to skip the compensation of time stretch and gain."""
    first_arrival: bool = False
    """Whether to use only the first wave packet of each path."""

    def get_column_names(self, paths: Sequence[str]) -> list[str]:
        """Return the column names, such as ``rmsd_1-4``. A spreadsheet would read ``1-4`` alone as a date."""
        return [f"{index_name}_{path}" for index_name in self.indices for path in paths]

    def build_row(self, indices: DamageIndices) -> Floats:
        """Return the selected `indices` in the order of `get_column_names`."""
        return np.concatenate([getattr(indices, index_name) for index_name in self.indices])

    def compute_raw_row(self, signal: Complexes, reference: Envelopes, mask: Bools) -> Floats:
        """Return the uncompensated indices of `signal` over the samples in `mask`, (paths, samples)."""
        sample_count = mask.shape[1]
        arrival_mask = find_first_arrival(reference.values, reference.noise_variance)[:, :sample_count]
        masked_signal = signal[:, :sample_count] * mask
        masked_reference = reference.values[:, :sample_count] * mask
        return self.build_row(
            compute_damage_indices(masked_signal, masked_reference, arrival_mask, reference.frequency_hz)
        )


@dataclass(frozen=True, eq=False)
class InspectionScan:
    """One demodulated scan, and the inspection to which it belongs."""

    envelopes: Envelopes
    conditions: Conditions
    inspection_id: int


type _RowFunction = Callable[[InspectionScan], Floats | str]
"""Returns a scan's row of indices, or the reason why it has none."""


def compute_index_rows(
    scans: Sequence[InspectionScan], baseline_scans: Sequence[InspectionScan], method: IndexMethod
) -> list[Floats | str]:
    """Return each scan's row of indices, or the reason why it has none.

    A scan that is in `baseline_scans` is compared with a baseline that excludes its fold, so that its indices
    have the scatter of a new scan. Raises `DataError` if `baseline_scans` give no usable baseline.
    """
    build_row_function = _build_raw_row_function if method.raw else _build_compensated_row_function
    fold_ids = _assign_baseline_folds(baseline_scans)
    # The key None is for the whole baseline.
    row_functions: dict[int | None, _RowFunction] = {None: build_row_function(baseline_scans, method)}
    for fold_id in {fold_ids[scan] for scan in scans if scan in fold_ids}:
        remaining_scans = [scan for scan in baseline_scans if fold_ids[scan] != fold_id]
        try:
            row_functions[fold_id] = build_row_function(remaining_scans, method)
        except DataError:
            row_functions[fold_id] = row_functions[None]
    return [row_functions[fold_ids.get(scan)](scan) for scan in scans]


def _assign_baseline_folds(scans: Sequence[InspectionScan]) -> dict[InspectionScan, int]:
    """Assign whole inspections to folds or, if there is only one, its scans. A single scan gets no fold."""
    if len(scans) < 2:
        return {}
    inspection_ids, group_ids = np.unique([scan.inspection_id for scan in scans], return_inverse=True)
    if len(inspection_ids) == 1:
        group_ids = np.arange(len(scans))
    return dict(zip(scans, (group_ids % _BASELINE_FOLD_COUNT).tolist(), strict=True))


def _build_raw_row_function(baseline_scans: Sequence[InspectionScan], method: IndexMethod) -> _RowFunction:
    reference = average_envelopes([scan.envelopes for scan in baseline_scans])
    if not reference.usable_counts.any():
        raise DataError("the baseline is refused: no path has an unclipped signal")
    reference_window = find_arrival_window(reference)

    def compute_row(scan: InspectionScan) -> Floats | str:
        sample_count = min(scan.envelopes.values.shape[1], reference.values.shape[1])
        mask = build_usable_mask(
            np.minimum(scan.envelopes.usable_counts, reference.usable_counts), sample_count
        )
        if method.first_arrival:
            window = reference_window[:, :sample_count]
            is_window_usable = (mask | ~window).all(axis=1, keepdims=True)
            mask = window & is_window_usable
        if not mask.any():
            return "no path has usable samples"
        return method.compute_raw_row(scan.envelopes.values, reference, mask)

    return compute_row


def _build_compensated_row_function(
    baseline_scans: Sequence[InspectionScan], method: IndexMethod
) -> _RowFunction:
    specimen = LabelledSpecimen()
    for inspection_id in dict.fromkeys(scan.inspection_id for scan in baseline_scans):
        inspection_scans = [scan for scan in baseline_scans if scan.inspection_id == inspection_id]
        mean_envelopes = average_envelopes([scan.envelopes for scan in inspection_scans])
        specimen.add_label(Label(str(inspection_id), mean_envelopes, inspection_scans[0].conditions, 0.0))
    if (baseline := specimen.baseline) is None:
        raise DataError(specimen.baseline_error)

    def compute_row(scan: InspectionScan) -> Floats | str:
        comparison = baseline.compare_scan(scan.envelopes, scan.conditions)
        if comparison.invalid_reason or (compensated_scan := comparison.scan) is None:
            return str(comparison.invalid_reason)
        if not method.first_arrival:
            return method.build_row(compute_compensated_indices(compensated_scan, baseline.frequency_hz))
        arrival_mask = compensated_scan.library.first_arrival
        signal, reference = compensated_scan.signal * arrival_mask, compensated_scan.reference * arrival_mask
        return method.build_row(
            compute_damage_indices(signal, reference, arrival_mask, baseline.frequency_hz)
        )

    return compute_row
