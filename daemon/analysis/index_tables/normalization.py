"""Normalises indices of any unit and offset, and maps low-fidelity values to the high-fidelity scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lambwatch.daemon.analysis.index_tables.grouping import assign_levels, compute_group_moments
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.models.array_types import Bools, Floats

_HIGH_FIDELITY, _LOW_FIDELITY = 0, 1
# An index whose range is within these tolerances differs only by rounding error.
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 1e-13, 1e-100
_MAX_NORMALIZED_VALUE = 1e9
# Fidelities whose gains, or whose total ranges, differ by more than these factors have different units.
_MAX_SAME_UNIT_GAIN, _MAX_SAME_UNIT_RANGE_RATIO = 1.5, 10
# A gain is estimated only if the overlap of the fidelities has more than this fraction of each one's range.
_MIN_OVERLAP_FRACTION = 0.2
_MAX_OPPOSITE_SIGN_CORRELATION = -0.8
# One plot axis can show both fidelities within these limits. The offset is in high-fidelity ranges.
_MIN_SHARED_AXIS_GAIN, _MAX_SHARED_AXIS_GAIN, _MAX_SHARED_AXIS_OFFSET = 0.25, 2.25, 2


@dataclass(frozen=True, eq=False)
class IndexNormalization:
    """The map `(value - offset) / scale` for each index and fidelity."""

    offset: Floats
    """Shape (2, indices). Row 0 is for high-fidelity values and row 1 for low-fidelity values."""
    scale: Floats
    """The same shape as `offset`."""
    is_usable: Bools
    """Whether each index has high-fidelity values and varies between states, (indices,)."""

    @classmethod
    def from_state_means(cls, means: IndexTable, target: Target) -> Self:
        """Return the map under which each index is about 0 at the smallest state and spans about 1."""
        offset, scale = np.zeros((2, 2, len(means.index_names)))
        for column in range(len(means.index_names)):
            offset[:, column], scale[:, column] = _fit_offset_and_scale(means, target, column)
        min_scale = _RELATIVE_TOLERANCE * np.abs(offset[_HIGH_FIDELITY]) + _ABSOLUTE_TOLERANCE
        is_usable = scale[_HIGH_FIDELITY] > min_scale
        return cls(offset, np.where(is_usable, scale, 1.0), is_usable)

    @classmethod
    def create_identity(cls, is_usable: Bools) -> Self:
        """Return a map that selects the usable indices and leaves their values unchanged."""
        return cls(np.zeros((2, len(is_usable))), np.ones((2, len(is_usable))), is_usable)

    @property
    def needs_rescaling(self) -> Bools:
        """Whether the two fidelities of each index differ too much to share a plot axis, (indices,)."""
        gain = self.scale[_HIGH_FIDELITY] / self.scale[_LOW_FIDELITY]
        offset_difference = np.abs(self.offset[_HIGH_FIDELITY] - self.offset[_LOW_FIDELITY])
        has_other_gain = (gain < _MIN_SHARED_AXIS_GAIN) | (gain > _MAX_SHARED_AXIS_GAIN)
        has_other_offset = offset_difference > _MAX_SHARED_AXIS_OFFSET * self.scale[_HIGH_FIDELITY]
        return np.asarray(self.is_usable & (has_other_gain | has_other_offset))

    def normalize_row(
        self, values: Floats, variance: Floats, *, is_low_fidelity: bool = False
    ) -> tuple[Floats, Floats]:
        """Normalise one row's `values` and `variance`, (indices,), and return those of the usable indices."""
        fidelity = _LOW_FIDELITY if is_low_fidelity else _HIGH_FIDELITY
        offset, scale = self.offset[fidelity], self.scale[fidelity]
        normalized_values = np.clip((values - offset) / scale, -_MAX_NORMALIZED_VALUE, _MAX_NORMALIZED_VALUE)
        return normalized_values[self.is_usable], (variance / scale**2)[self.is_usable]

    def denormalize_moments(self, mean: Floats, variance: Floats) -> tuple[Floats, Floats]:
        """Convert (n, usable indices) arrays to (n, indices) in high-fidelity units, with NaN if unusable."""
        moments = np.full((2, len(mean), len(self.is_usable)), np.nan)
        moments[:, :, self.is_usable] = mean, variance
        offset, scale = self.offset[_HIGH_FIDELITY], self.scale[_HIGH_FIDELITY]
        return moments[0] * scale + offset, moments[1] * scale**2

    def rescale_low_fidelity(self, table: IndexTable) -> Floats:
        """Return `table.values`, with low-fidelity values in high-fidelity units where `needs_rescaling`."""
        normalized_values = (table.values - self.offset[_LOW_FIDELITY]) / self.scale[_LOW_FIDELITY]
        rescaled_values = normalized_values * self.scale[_HIGH_FIDELITY] + self.offset[_HIGH_FIDELITY]
        return np.where(table.is_low_fidelity[:, None] & self.needs_rescaling, rescaled_values, table.values)


def _fit_offset_and_scale(
    means: IndexTable, target: Target, column: int
) -> tuple[tuple[float, float], tuple[float, float]]:
    """Return the offsets and the scales of one index, each as (high-fidelity, low-fidelity)."""
    has_value = np.isfinite(means.values[:, column])
    high_rows, low_rows = (
        means.take(has_value & ~means.is_low_fidelity),
        means.take(has_value & means.is_low_fidelity),
    )
    if not len(high_rows):
        return (0.0, 0.0), (0.0, 0.0)
    high_x, high_y = _compute_mean_curve(high_rows, target, column)
    scale = float(np.ptp(high_rows.values[:, column]))
    if not len(low_rows):
        return (high_y[0], high_y[0]), (scale, scale)
    low_x, low_y = _compute_mean_curve(low_rows, target, column)
    gain = _estimate_gain(high_x, high_y, low_x, low_y)
    # The normalised curves coincide at the high-fidelity state nearest to the start of their overlap.
    anchor = np.argmin(np.abs(high_x - np.clip(high_x[0], low_x[0], low_x[-1])))
    low_offset = np.interp(high_x[anchor], low_x, low_y) - (high_y[anchor] - high_y[0]) / gain
    # An index that is constant over several high-fidelity states keeps a scale of 0, and is unusable.
    if len(high_x) == 1 or scale:
        scale = max(scale, abs(gain) * float(np.ptp(low_y)))
    return (high_y[0], low_offset), (scale, scale / gain)


def _compute_mean_curve(rows: IndexTable, target: Target, column: int) -> Floats:
    """Return (x, y): the increasing values of `target`, and the mean of one index at each."""
    target_values = rows.get_state_values(target)
    points = np.column_stack([target_values, rows.values[:, column]])
    return compute_group_moments(points, assign_levels(target_values)).mean.T


def _estimate_gain(high_x: Floats, high_y: Floats, low_x: Floats, low_y: Floats) -> float:
    """Return the factor from changes of the low-fidelity curve to those of the high-fidelity curve.

    It is estimated where the curves overlap in x, and is 1 if they appear to have the same unit and sign.
    """
    overlap_start, overlap_end = max(high_x[0], low_x[0]), min(high_x[-1], low_x[-1])
    overlap_x = np.unique(np.clip(np.concatenate([high_x, low_x]), overlap_start, overlap_end))
    measured_x = high_x[(high_x >= overlap_x[0]) & (high_x <= overlap_x[-1])]
    sample_x = measured_x if len(measured_x) > 2 else overlap_x[[0, -1]]
    high_change, low_change = (
        samples - samples.mean()
        for samples in (np.interp(sample_x, high_x, high_y), np.interp(sample_x, low_x, low_y))
    )
    high_range, low_range = np.ptp(high_y), np.ptp(low_y)
    if (
        np.ptp(high_change) <= _MIN_OVERLAP_FRACTION * high_range
        or np.ptp(low_change) <= _MIN_OVERLAP_FRACTION * low_range
    ):
        # A curve is nearly flat in the overlap, so only the total ranges can be compared.
        range_ratio = float(high_range / low_range) if high_range and low_range else 1.0
        is_same_unit = 1 / _MAX_SAME_UNIT_RANGE_RATIO < range_ratio < _MAX_SAME_UNIT_RANGE_RATIO
        return 1.0 if is_same_unit else range_ratio
    gain = float(np.std(high_change) / np.std(low_change))
    norm_product = np.linalg.norm(high_change) * np.linalg.norm(low_change)
    if high_change @ low_change < _MAX_OPPOSITE_SIGN_CORRELATION * norm_product:
        return -gain
    return 1.0 if 1 / _MAX_SAME_UNIT_GAIN < gain < _MAX_SAME_UNIT_GAIN else gain
