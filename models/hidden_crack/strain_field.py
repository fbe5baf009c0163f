"""Measured strain fields, their validation, and their averaging into a few hundred cells."""

from dataclasses import dataclass, replace

import numpy as np

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.errors import DataError
from lambwatch.models.hidden_crack.bar import Bar

MIN_STRAIN_POINTS = 30
_MAX_CELLS = 400
_MAX_OVERHANG_RATIO = 0.03
"""Points may lie outside the bar by this fraction of its width."""
_NEIGHBOUR_COUNT = 8


def validate_applied_strain(microstrain: float) -> None:
    """Raise `DataError` unless the applied strain is a tension of 1 to 100,000 microstrain."""
    if not 1 <= microstrain <= 1e5:
        raise DataError(
            f"the applied strain must be a tension of 1 to 100,000 microstrain, not {microstrain:g}"
        )


@dataclass(frozen=True, eq=False)
class StrainField:
    """The change of axial strain from the undamaged state, at arbitrary points of the observed face.

    The three arrays have the same size. NaN marks a missing value.
    """

    x_mm: Floats
    z_mm: Floats
    microstrain: Floats
    gauge_mm: float | None = None
    """The side of the square over which each strain is averaged. The default is the points' spacing."""

    def validate(self, bar: Bar, applied_microstrain: float) -> StrainField:
        """Return the field flattened and without missing values. Raises `DataError` if it is unusable."""
        validate_applied_strain(applied_microstrain)
        x, z, strain = (
            np.asarray(values, dtype=float).ravel() for values in (self.x_mm, self.z_mm, self.microstrain)
        )
        if not len(x) == len(z) == len(strain):
            raise DataError(f"x, z and strain differ in length: {len(x)}, {len(z)} and {len(strain)}")
        field = StrainField(x, z, strain, self.gauge_mm).select_points(
            np.isfinite(x) & np.isfinite(z) & np.isfinite(strain)
        )
        if len(field.x_mm) < MIN_STRAIN_POINTS:
            raise DataError(
                f"{len(field.x_mm)} points have a strain; at least {MIN_STRAIN_POINTS} are needed"
            )
        if not (np.abs(field.x_mm / bar.width_mm - 0.5) <= 0.5 + _MAX_OVERHANG_RATIO).all():
            raise DataError(
                f"x runs from {field.x_mm.min():g} to {field.x_mm.max():g} mm, "
                f"but must be measured from one edge of the bar, which is {bar.width_mm:g} mm wide"
            )
        if np.abs(field.z_mm).max() > 1e7 or np.abs(field.microstrain).max() > 1e6:
            raise DataError("z must be within 10 km and strains within 100%; leave a missing strain empty")
        if np.ptp(field.z_mm) < bar.thickness_mm / 10:
            raise DataError(
                f"the points span {np.ptp(field.z_mm):g} mm along the bar, "
                f"too little to distinguish a crack from an offset in a bar {bar.thickness_mm:g} mm thick"
            )
        return field

    def select_points(self, is_selected: Bools) -> StrainField:
        """Return the points at which the mask `is_selected` is true."""
        return StrainField(
            self.x_mm[is_selected], self.z_mm[is_selected], self.microstrain[is_selected], self.gauge_mm
        )


@dataclass(frozen=True, eq=False)
class StrainCells:
    """Means over groups of neighbouring points, or the points themselves if there are few.

    The arrays have shape (cells,). `count` is the number of points in each cell.
    """

    x_mm: Floats
    z_mm: Floats
    microstrain: Floats
    count: Floats
    variances_mm2: tuple[float, float]
    """The variances of x and of z within a cell."""
    pitch_mm: float = 0.0
    """The median distance from a cell to its nearest neighbour."""

    @classmethod
    def from_field(cls, field: StrainField, bar: Bar) -> StrainCells:
        """Average a validated `field` into at most `_MAX_CELLS` cells, and remove outliers."""
        pitches_mm = _estimate_pitch(field.x_mm), _estimate_pitch(field.z_mm)
        cell_index = _assign_cells(field, pitches_mm)
        count = np.bincount(cell_index).astype(float)
        x, z, strain = (
            np.bincount(cell_index, values) / count for values in (field.x_mm, field.z_mm, field.microstrain)
        )
        # Widely spaced points come from strain gauges, which do not average over the space between them.
        gauge_mm = min(*pitches_mm, bar.thickness_mm / 6) if field.gauge_mm is None else field.gauge_mm
        x_variance, z_variance = (
            float(np.var(values) + gauge_mm**2 / 12)
            for values in (field.x_mm - x[cell_index], field.z_mm - z[cell_index])
        )
        if len(count) < MIN_STRAIN_POINTS:
            raise DataError(
                f"the points lie at {len(count)} distinct positions; at least {MIN_STRAIN_POINTS} are needed"
            )
        return cls(x, z, strain, count, (x_variance, z_variance))._remove_outliers()

    def _remove_outliers(self) -> StrainCells:
        """Drop isolated spikes: a back-face crack gives a smooth field, so they are measurement errors."""
        squared_distance = (
            np.subtract.outer(self.x_mm, self.x_mm) ** 2 + np.subtract.outer(self.z_mm, self.z_mm) ** 2
        )
        np.fill_diagonal(squared_distance, np.inf)
        neighbours = np.argpartition(squared_distance, _NEIGHBOUR_COUNT, axis=1)[:, :_NEIGHBOUR_COUNT]
        local_median = np.median(self.microstrain[neighbours], axis=1)
        deviation = np.abs(self.microstrain - local_median)
        is_selected = deviation <= max(8 * np.median(deviation), np.ptp(local_median) / 2)
        arrays = {name: getattr(self, name)[is_selected] for name in ("x_mm", "z_mm", "microstrain", "count")}
        return replace(self, **arrays, pitch_mm=float(np.sqrt(np.median(squared_distance.min(axis=1)))))


def _estimate_pitch(positions_mm: Floats) -> float:
    steps_mm = np.diff(np.unique(positions_mm.round(6)))
    return float(np.median(steps_mm)) if len(steps_mm) else 1.0


def _assign_cells(field: StrainField, pitches: tuple[float, float]) -> Ints:
    """Return each point's cell index. On a regular grid, a cell spans whole rows and columns."""
    x, z = field.x_mm - field.x_mm.min(), field.z_mm - field.z_mm.min()
    side_mm = 1e-6 if len(x) <= _MAX_CELLS else np.sqrt(max(x.max(), pitches[0]) * z.max() / _MAX_CELLS) / 2
    while True:
        # The field is smoother across the bar than along it.
        column, row = (
            ((values / pitch + 0.5) // max(round(size / pitch), 1)).astype(np.int64)
            for values, pitch, size in zip((x, z), pitches, (1.2 * side_mm, side_mm), strict=True)
        )
        cells, cell_index = np.unique(column * (row.max() + 1) + row, return_inverse=True)
        if len(cells) <= _MAX_CELLS:
            return cell_index
        side_mm *= max(1.1, 0.9 * np.sqrt(len(cells) / _MAX_CELLS))
