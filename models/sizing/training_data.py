"""The inputs of the sizing models: the features of an inspection, with or without a known size."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lambwatch.models.array_types import Floats


@dataclass(frozen=True, eq=False)
class FeatureView:
    """A group of features that are modelled together.

    Attributes:
        values: The features, (features,). NaN marks a missing one.
        noise: Their variance from known causes other than damage, a scalar or (features,).
    """

    values: Floats
    noise: float | Floats = 0.0


@dataclass(frozen=True, eq=False)
class FeatureReading:
    """The features of one inspection, and its load if that is known."""

    views: tuple[FeatureView, ...]
    load_kn: float | None = None


@dataclass(frozen=True, eq=False)
class TrainingExample:
    """A reading with a known size. Crack sizes are in mm, but the models work in any unit.

    `source` names the simulation or reference specimen, and is None for the monitored specimen.
    """

    reading: FeatureReading
    size: float
    size_sd: float = 0.0
    source: str | None = None


def stack_views(views: Sequence[FeatureView]) -> tuple[Floats, Floats]:
    """Return the values and the noise variances of `views`, both (len(views), features)."""
    values = np.array([view.values for view in views])
    return values, np.array([np.broadcast_to(view.noise, view.values.shape) for view in views])


def convert_to_single_precision(example: TrainingExample) -> TrainingExample:
    """Return `example` in half the memory. `WaveformSizingModel` rounds its features in the same way."""
    views = tuple(FeatureView(view.values.astype(np.float32), view.noise) for view in example.reading.views)
    return replace(example, reading=FeatureReading(views, example.reading.load_kn))
