"""Accuracy and calibration metrics of interval estimates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lambwatch.models.errors import DataError
from lambwatch.models.intervals import Interval


@dataclass(frozen=True)
class AccuracyMetrics:
    """The metrics of a set of estimates. The field names are keys of the commands' JSON output.

    Attributes:
        count: The number of estimates.
        rmse: Their root mean square error.
        r2: The coefficient of determination, or None if the true values are all equal.
        coverage: The fraction of intervals that contain the true value.
        mean_width: The mean width of the finite intervals, or None if there are none.
    """

    count: int
    rmse: float
    r2: float | None
    coverage: float
    mean_width: float | None

    @classmethod
    def from_estimates(cls, results: Sequence[tuple[float, Interval]]) -> Self:
        """Compute the metrics of (true value, estimate) pairs. Raises DataError if there are none."""
        if not results:
            raise DataError("there is no estimate to score")
        actual, estimate, low, high = np.transpose(
            [(value, interval.estimate, interval.low, interval.high) for value, interval in results]
        )
        mean_square_error = float(np.mean((estimate - actual) ** 2))
        widths = (high - low)[np.isfinite(high - low)]
        return cls(
            count=len(results),
            rmse=mean_square_error**0.5,
            r2=1 - mean_square_error / float(actual.var()) if np.ptp(actual) else None,
            coverage=float(np.mean((low <= actual) & (actual <= high))),
            mean_width=float(widths.mean()) if len(widths) else None,
        )
