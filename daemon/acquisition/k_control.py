"""Computes the factor on a step's loads that gives its target stress intensity range."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.messages.core import IntervalEstimate

_MIN_LENGTH_MM = 1e-6
"""K is evaluated at this length or more, because it is 0 with no crack."""


@dataclass(frozen=True)
class LoadScale:
    """The result of K control for one block. Stress intensity ranges are in MPa sqrt(m)."""

    factor: float
    """Multiplies the step's mean load and amplitude. It is above 0 and at most 1."""
    required_factor: float
    """The factor that would give `target_delta_k` at the safe end of the length's interval."""
    target_delta_k: float
    estimated_delta_k: float
    """The range that `factor` gives at the estimated length."""

    @property
    def is_step_limited(self) -> bool:
        """Whether the largest allowed change of load keeps `factor` from its target."""
        return self.factor != min(self.required_factor, 1.0)


def is_length_usable(specimen: LoadedGeometry, length: IntervalEstimate) -> bool:
    """Return whether `length` is an ordered interval whose upper bound is within the geometry's range."""
    geometry = specimen.geometry
    return (
        0 <= length.low <= length.estimate <= length.high <= geometry.max_crack_mm
        and geometry.describe_undersize(max(length.estimate, _MIN_LENGTH_MM), "") is None
    )


def compute_load_scale(
    step: CycleStep,
    specimen: LoadedGeometry,
    length: IntervalEstimate,
    start_mm: float,
    previous_factors: Sequence[float] = (),
    max_load_step: float = math.inf,
) -> LoadScale:
    """Return the scale at which no length in the interval `length` exceeds the target of `step`.

    `length` must satisfy `is_length_usable`, and `start_mm` is the length at the start of the step. The
    factor lies within the fraction `max_load_step` of the span of `previous_factors`, even if the target is
    then missed.
    """
    assert step.delta_k
    target = step.delta_k.compute_target(length.estimate, start_mm)
    # K rises with the length in every supported geometry, so the upper bound is the safe end.
    lengths_mm = np.maximum([length.estimate, length.high], _MIN_LENGTH_MM)
    full_delta_k = step.tensile_range_kn * specimen.compute_intensity_per_kn(lengths_mm)
    factor = required_factor = target / float(full_delta_k.max())
    if previous_factors:
        factor = max(factor, (1 - max_load_step) * min(previous_factors))
        factor = min(factor, (1 + max_load_step) * max(previous_factors))
    factor = min(factor, 1.0)
    return LoadScale(factor, required_factor, target, factor * float(full_delta_k[0]))
