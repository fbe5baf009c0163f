"""A crack's measured sizes as a function of accumulated load."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Bools, Floats, Ints
from lambwatch.models.errors import DataError

MIN_CRACK_MM, MAX_CRACK_MM = 1e-4, 1e5


@dataclass(frozen=True, eq=False)
class CrackHistory:
    """Readings in chronological order, without zero sizes. Arrays have shape (readings,)."""

    exposure: Floats
    """The sum of S^m over all earlier cycles, where S is the load range. Without loads, the cycle count."""
    moment: Floats
    """The sum of S^m ln S. Its slope against `exposure` is ln S, the sensitivity to an error in m."""
    crack_mm: Floats
    sd_mm: Floats
    """The stated standard uncertainty. Most of it is assumed to persist between readings."""

    @classmethod
    def from_readings(
        cls,
        cycle: ArrayLike,
        crack_mm: ArrayLike,
        sd_mm: ArrayLike = 0.0,
        load: ArrayLike = 1.0,
        exponent: float = 3.0,
    ) -> Self:
        """Build a history from readings in any order. Readings at the same cycle are averaged.

        `load` is the equivalent range of the cycles before each reading. Raises `DataError` if a value is
        negative or not finite, or the lengths differ.
        """
        try:
            columns = np.array(np.broadcast_arrays(cycle, crack_mm, sd_mm, load), float).reshape(4, -1)
        except ValueError:
            raise DataError(
                "the cycles, sizes, errors and loads must be numbers, and of equal length"
            ) from None
        if not np.isfinite(columns).all() or (columns < 0).any() or (columns[1] > MAX_CRACK_MM).any():
            raise DataError("the cycles, sizes, errors and loads must be finite and not negative")
        cycles, group = np.unique(columns[0], return_inverse=True)
        sizes, sds, loads = (np.bincount(group, column) / np.bincount(group) for column in columns[1:])
        exposure_steps = np.diff(cycles, prepend=0) * loads**exponent
        moments = exposure_steps * np.log(np.where(loads > 0, loads, 1))
        return cls(exposure_steps.cumsum(), moments.cumsum(), sizes, sds).take(sizes >= MIN_CRACK_MM)

    def __len__(self) -> int:
        return len(self.exposure)

    @property
    def columns(self) -> list[Floats]:
        return [self.exposure, self.moment, self.crack_mm, self.sd_mm]

    def take(self, rows: Bools | Ints | slice) -> Self:
        """Return the selected rows, as `numpy.take` does."""
        return type(self)(*(column[rows] for column in self.columns))

    def scale_loads(self, factor: float, exponent: float, exposure_unit: float = 1.0) -> Self:
        """Return the history with every load multiplied by `factor`, and exposure in `exposure_unit`."""
        scale = factor**exponent / exposure_unit
        moment = scale * (self.moment + math.log(factor) * self.exposure)
        return replace(self, exposure=scale * self.exposure, moment=moment)

    def average_runs(self, starts: Ints) -> Self:
        """Return the mean of each run of readings, where `starts` holds the runs' first indices."""
        counts = np.diff(starts, append=len(self))
        return type(self)(*(np.add.reduceat(column, starts) / counts for column in self.columns))
