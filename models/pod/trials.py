"""Inspection results for POD analysis, with repeats of one specimen at one size averaged."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.errors import DataError

MIN_TRIAL_COUNT = 4


@dataclass(frozen=True, eq=False)
class Trials:
    """One entry for each distinct specimen and size, sorted by specimen."""

    specimen: Ints
    crack_mm: Floats
    value: Floats
    """The mean result of the repeats."""
    repeat_variance: float
    """The variance among repeats, which a single inspection has in addition to that of `value`."""

    @classmethod
    def from_inspections(
        cls, crack_mm: ArrayLike, value: ArrayLike, specimen: ArrayLike | None = None
    ) -> Self:
        """Group inspections by specimen and size. If `specimen` is None, each row is a different specimen."""
        sizes, values = np.asarray(crack_mm, float), np.asarray(value, float)
        specimen_ids = np.arange(sizes.size) if specimen is None else np.asarray(specimen)
        if not (sizes.ndim == 1 and sizes.shape == values.shape == specimen_ids.shape):
            raise DataError("the sizes, results and specimens must be lists of equal length")
        if not (np.isfinite(values).all() and np.isfinite(sizes).all() and (sizes > 0).all()):
            raise DataError("the sizes must be above 0, and the sizes and results finite")
        pairs = np.column_stack([np.unique(specimen_ids, return_inverse=True)[1], sizes])
        states, group, counts = np.unique(pairs, axis=0, return_inverse=True, return_counts=True)
        if len(states) < MIN_TRIAL_COUNT or len(np.unique(sizes)) < 3:
            raise DataError(
                f"a curve needs at least {MIN_TRIAL_COUNT} inspected cracks of 3 different sizes; "
                f"got {len(states)} of {len(np.unique(sizes))}"
            )
        means = np.bincount(group, values) / counts
        variances = np.bincount(group, (values - means[group]) ** 2) / counts
        return cls(states[:, 0].astype(np.int64), states[:, 1], means, float(variances.mean()))

    @property
    def specimen_count(self) -> int:
        return int(self.specimen[-1]) + 1

    def sum_by_specimen(self, values: Floats) -> Floats:
        """Sum `values` over each specimen's rows, along the first axis."""
        return np.add.reduceat(values, np.flatnonzero(np.diff(self.specimen, prepend=-1)))
