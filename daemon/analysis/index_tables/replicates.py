"""Reduces the replicate rows of a table to statistics for each state of each specimen."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lambwatch.daemon.analysis.index_tables.grouping import (
    GroupMoments,
    assign_group_ids,
    assign_levels,
    assign_load_levels,
    compute_group_moments,
    find_first_rows,
)
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.sizing.error_correlation import ErrorCorrelation

# The weight of the prior that the noise is equal at all states.
_PRIOR_DEGREES_OF_FREEDOM = 8
# The errors of indices are correlated, so a row counts as no more than this many independent values.
_MAX_INDEPENDENT_INDICES = 3
# States within this fraction of the target's range share one variance ratio.
_NOISE_LEVEL_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False)
class StateStatistics:
    """The statistics of a table that the models need. Their size depends on the states, not the rows."""

    means: IndexTable
    """One row for each state of each specimen and fidelity."""
    row_counts: Ints
    """The number of replicates, (states,)."""
    replicate_variance: Floats
    """The sample variance of the replicates, (states, indices). It is 0 for a single row."""
    mean_variance: Floats
    """The variance of each entry of `means.values`, (states, indices)."""
    within_inspection_variance: Floats
    """The variance of a high-fidelity row about its inspection's mean, (indices,)."""
    between_inspection_variance: Floats
    """The variance of high-fidelity inspections about their state's mean, (indices,)."""
    correlation: ErrorCorrelation
    """The correlation between indices of the high-fidelity rows' deviations from their state's mean."""

    @classmethod
    def from_table(cls, table: IndexTable, target: Target) -> Self:
        """Group the rows of `table` by specimen, fidelity and state, and compute the statistics."""
        state_ids = _assign_state_ids(table, target)
        first_rows, row_counts = find_first_rows(state_ids), np.bincount(state_ids)
        state_moments = compute_group_moments(table.values, state_ids)
        labels = np.column_stack([table.crack_mm, table.crack_sd_mm, table.load_kn])
        crack_mm, crack_sd_mm, load_kn = compute_group_moments(labels, state_ids).mean.T
        means = IndexTable.from_columns(
            table.title,
            table.index_names,
            state_moments.mean,
            crack_mm=crack_mm,
            crack_sd_mm=crack_sd_mm,
            load_kn=load_kn,
            specimen=table.specimen[first_rows],
            is_low_fidelity=table.is_low_fidelity[first_rows],
        )

        # Without cycles, the rows of one state are one inspection.
        inspection_ids = assign_group_ids(state_ids, np.nan_to_num(table.cycle, nan=-1))
        inspection_state_ids = state_ids[find_first_rows(inspection_ids)]
        within_moments = compute_group_moments(table.values, inspection_ids)
        between_moments = compute_group_moments(within_moments.mean, inspection_state_ids)
        high_fidelity_components, low_fidelity_components = (
            _estimate_variance_components(within_moments, between_moments, inspection_state_ids, is_selected)
            for is_selected in (~means.is_low_fidelity, means.is_low_fidelity)
        )
        within_variance, between_variance = np.where(
            means.is_low_fidelity[:, None],
            low_fidelity_components[:, None],
            high_fidelity_components[:, None],
        )
        mean_variance = within_variance / np.maximum(state_moments.value_count, 1)
        mean_variance += between_variance / np.maximum(between_moments.value_count, 1)

        residuals = (table.values - state_moments.mean[state_ids])[~table.is_low_fidelity]
        return cls(
            means=means,
            row_counts=row_counts,
            replicate_variance=state_moments.sum_of_squares / np.maximum(state_moments.value_count - 1, 1),
            mean_variance=mean_variance,
            within_inspection_variance=high_fidelity_components[0],
            between_inspection_variance=high_fidelity_components[1],
            correlation=ErrorCorrelation.from_errors(
                residuals, int((row_counts - 1)[~means.is_low_fidelity].sum())
            ),
        )

    def compute_variance_ratios(self, target: Target) -> tuple[Floats, Floats]:
        """Return increasing values of `target`, and at each the replicate variance over the pooled variance.

        Only high-fidelity states are used. The ratios are shrunk towards 1.
        """
        is_high_fidelity = ~self.means.is_low_fidelity
        target_values = self.means.get_state_values(target)[is_high_fidelity]
        degrees_of_freedom = self.row_counts[is_high_fidelity] - 1.0
        variance = self.replicate_variance[is_high_fidelity]
        pooled_variance = degrees_of_freedom @ variance / max(degrees_of_freedom.sum(), 1)
        has_noise = pooled_variance > 0
        ratios = (variance[:, has_noise] / pooled_variance[has_noise]).sum(axis=1) / max(has_noise.sum(), 1)
        weights = degrees_of_freedom * min(int(has_noise.sum()), _MAX_INDEPENDENT_INDICES)
        levels = assign_levels(target_values, _NOISE_LEVEL_TOLERANCE)
        shrunk_ratios = (np.bincount(levels, weights * ratios) + _PRIOR_DEGREES_OF_FREEDOM) / (
            np.bincount(levels, weights) + _PRIOR_DEGREES_OF_FREEDOM
        )
        return np.bincount(levels, target_values) / np.bincount(levels), shrunk_ratios

    def synthesize_replicates(self) -> IndexTable:
        """Return evenly spaced rows that have each state's row count, mean and variance.

        These are sufficient statistics, so a Gaussian process has the same fit as to the original rows.
        """
        state_ids = np.repeat(np.arange(len(self.row_counts)), self.row_counts)
        row_counts = self.row_counts[state_ids]
        centred_ranks = (
            np.arange(len(state_ids)) - find_first_rows(state_ids)[state_ids] - (row_counts - 1) / 2
        )
        # The sample variance of n consecutive integers is n (n + 1) / 12.
        standard_scores = centred_ranks / np.sqrt(row_counts * (row_counts + 1) / 12)
        deviations = standard_scores[:, None] * np.sqrt(self.replicate_variance[state_ids])
        rows = self.means.take(state_ids)
        return replace(rows, values=rows.values + deviations)


def _assign_state_ids(table: IndexTable, target: Target) -> Ints:
    load_levels = assign_levels(table.load_kn) if target == "load_kn" else assign_load_levels(table.load_kn)
    return assign_group_ids(table.specimen, table.is_low_fidelity, assign_levels(table.crack_mm), load_levels)


def _estimate_variance_components(
    within_moments: GroupMoments,
    between_moments: GroupMoments,
    inspection_state_ids: Ints,
    is_selected_state: Bools,
) -> Floats:
    """Return the variances within and between the inspections of the selected states, (2, indices).

    `within_moments` groups rows by inspection, and `between_moments` groups inspection means by state.
    """
    is_selected_inspection = is_selected_state[inspection_state_ids]
    within_variance = _compute_pooled_variance(within_moments, is_selected_inspection)
    # The mean of an inspection with n rows includes 1 / n of the within-inspection variance.
    row_counts = within_moments.value_count
    is_repeated = between_moments.value_count[inspection_state_ids] > 1
    is_counted = is_selected_inspection[:, None] & is_repeated & (row_counts > 0)
    within_fraction = (is_counted / np.maximum(row_counts, 1)).sum(axis=0)
    within_fraction /= np.maximum(is_counted.sum(axis=0), 1)
    total_variance = _compute_pooled_variance(between_moments, is_selected_state)
    return np.array([within_variance, np.maximum(total_variance - within_variance * within_fraction, 0)])


def _compute_pooled_variance(moments: GroupMoments, is_selected: Bools) -> Floats:
    degrees_of_freedom = np.maximum(moments.value_count[is_selected] - 1, 0).sum(axis=0)
    return np.asarray(moments.sum_of_squares[is_selected].sum(axis=0) / np.maximum(degrees_of_freedom, 1))
