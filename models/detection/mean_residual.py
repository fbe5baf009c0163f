"""Averages the residuals of consecutive scans, to find a step that is too small for one scan to show.

The library soon learns such a step, so each scan is predicted from the library as it was `LAG_SCAN_COUNT`
scans earlier. Averaging reduces the scatter, but not the allowance for new conditions, which can persist.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lambwatch.models.array_types import Complexes, Floats, Ints
from lambwatch.models.detection.environment import ConditionNovelty
from lambwatch.models.detection.residual_tests import (
    Allowance,
    LibraryComparison,
    ResidualTest,
    run_residual_test,
)
from lambwatch.models.jit import jit_holding_gil
from lambwatch.models.waves.complex_math import compute_inner_product, multiply_conjugate, scale_complex

_MEMORY_SCAN_COUNT = 8
LAG_SCAN_COUNT = 2 * _MEMORY_SCAN_COUNT
"""The mean reaches 88% of a step in this many scans."""
# Only whole paths and the whole scan are tested, because new conditions can persist in a single window.
_THRESHOLD_FACTORS = np.array([math.inf, math.inf, 1.0, 1.0])


@dataclass(frozen=True, eq=False)
class MeanResidual:
    """Exponential moving averages over undamaged scans. The field names are a stored format."""

    residual: NDArray[np.complex64]
    """Shape (paths, samples), at the reference's phase."""
    speed_spread: float = 0.0

    def add_scan(self, comparison: LibraryComparison, values: Complexes, reference: Complexes) -> Self:
        """Return the averages after the scan `values`, whose `comparison` is with the lagged library."""
        return type(self)(
            _update_mean(self.residual, comparison.residual, values, reference),
            self.speed_spread + (comparison.novelty.speed_spread - self.speed_spread) / _MEMORY_SCAN_COUNT,
        )

    def run_test(
        self, allowance: Allowance, noise_thresholds: Floats, scan_count: int, window_counts: Ints
    ) -> ResidualTest:
        """Test the mean, given the step test's `allowance` and the `scan_count` of the lagged library.

        The mean is nearly Gaussian, so `noise_thresholds` apply.
        """
        # The scatter of the library's own scans is in every residual, so averaging does not reduce it.
        fraction = 1 / (2 * _MEMORY_SCAN_COUNT - 1) + 1 / scan_count
        allowance = allowance._replace(
            scatter_variance=fraction * allowance.scatter_variance,
            thresholds=noise_thresholds * _THRESHOLD_FACTORS,
        )
        novelty = ConditionNovelty(self.speed_spread, 0.0)
        comparison = LibraryComparison(scan_count, self.residual.astype(np.complex128), novelty)
        return run_residual_test("step", comparison, allowance, window_counts)


@jit_holding_gil
def _update_mean(
    mean: NDArray[np.complex64], residual: Complexes, values: Complexes, reference: Complexes
) -> NDArray[np.complex64]:
    updated, weight = np.empty_like(mean), 1 / _MEMORY_SCAN_COUNT
    for path in range(len(mean)):
        product = compute_inner_product(values[path], reference[path])
        phasor = scale_complex(product, weight / (abs(product) + 1e-30))
        for t in range(mean.shape[1]):
            updated[path, t] = scale_complex(mean[path, t], 1 - weight) + multiply_conjugate(
                residual[path, t], phasor
            )
    return updated
