"""The posterior summary of a hidden crack."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.ellipse import SemiEllipse
from lambwatch.models.hidden_crack.noise import NoiseModel
from lambwatch.models.intervals import INTERVAL_PROBABILITIES, Interval, compute_histogram_interval
from lambwatch.models.quadrature import resample_systematically

DETECTION_PROBABILITY = 0.95
_OUTLINE_POINTS = 101
_OUTLINE_CRACKS = 200

CrackClassification = Literal["crack", "sound", "unsure"]


@dataclass(frozen=True, eq=False)
class Outline:
    """The crack's depth along the width, with its 95% interval, conditional on there being a crack."""

    x_mm: Floats
    depth_mm: Floats
    """The posterior median."""
    low_mm: Floats
    high_mm: Floats

    @classmethod
    def from_samples(cls, bar: Bar, cracks: SemiEllipse, probabilities: Floats) -> Outline:
        """Compute pointwise quantiles of the fronts of `cracks`, weighted by `probabilities`."""
        indices = resample_systematically(probabilities, _OUTLINE_CRACKS)
        centre, depth, half_width = (
            np.asarray(values)[indices]
            for values in (cracks.centre_mm, cracks.depth_mm, cracks.half_width_mm)
        )
        x_mm = np.linspace(
            max((centre - half_width).min(), 0),
            min((centre + half_width).max(), bar.width_mm),
            _OUTLINE_POINTS,
        )
        fronts = SemiEllipse(centre, depth, half_width).compute_front_mm(x_mm[:, None])
        return cls(x_mm, *np.quantile(fronts, INTERVAL_PROBABILITIES, axis=1))


@dataclass(frozen=True, eq=False)
class CrackEstimate:
    """The estimate from one strain field.

    Depth, width and area include the possibility of no crack, so `low` is 0 whenever that is plausible. The
    centre, the plane and the outline are conditional on there being a crack.
    """

    probability: float
    """The posterior probability of a crack, from a prior of 0.5."""
    depth_mm: Interval
    width_mm: Interval
    area_mm2: Interval
    centre_mm: Interval
    plane_mm: Interval
    outline: Outline
    misfit_reason: str | None
    """The reason that no single semi-ellipse explains the field, or None. If set, the sizes are unreliable.
    """
    pair_outlines: tuple[Outline, ...]
    """The outlines of the left and the right crack if there seem to be two, and otherwise empty."""
    visible_depth_mm: float | None
    """The depth that is detected with 90% probability, given these points and this noise."""
    noise: NoiseModel

    @property
    def classification(self) -> CrackClassification:
        """The classification: "crack", "sound" (undamaged) or "unsure"."""
        if self.probability > DETECTION_PROBABILITY:
            return "crack"
        can_exclude_crack = self.visible_depth_mm is not None and not self.misfit_reason
        return "sound" if can_exclude_crack and self.probability < 0.5 else "unsure"


def compute_interval(values: Floats, probabilities: Floats) -> Interval:
    """Return the weighted median and 95% interval of `values`."""
    order = np.argsort(values)
    return compute_histogram_interval(values[order], probabilities[order])


def compute_size_interval(values: Floats, probabilities: Floats, probability: float) -> Interval:
    """Return the interval of a size that is 0 with probability 1 - `probability`.

    `high` is conditional on a crack, because one below the detection limit can never be excluded.
    """
    marginal = compute_interval(
        np.append(values, [0, 0]), np.append(probability * probabilities, [(1 - probability) / 2] * 2)
    )
    return Interval(marginal.estimate, marginal.low, compute_interval(values, probabilities).high)
