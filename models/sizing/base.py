"""The base class of the sizing models, and their common handling of size and load ranges."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.intervals import Interval, compute_histogram_interval
from lambwatch.models.quadrature import compute_cell_edges
from lambwatch.models.sizing.posterior import (
    SizeEstimate,
    SizeGrid,
    SizeLikelihood,
    compute_relative_likelihood,
)
from lambwatch.models.sizing.training_data import FeatureReading, TrainingExample

LOAD_GRID_SIZE = 21
"""The number of loads at which the likelihood is evaluated when the load is unknown."""
DEFAULT_UNDAMAGED_PROBABILITY = 0.25
ALL_FEATURES = slice(None)
# Loads that span less than this fraction of the largest magnitude are treated as constant.
_MIN_RELATIVE_LOAD_SPAN = 0.1

type LoadRange = tuple[float, float] | None


class SizingModel(ABC):
    """A model of features as a function of size and load, which is inverted on a grid of sizes."""

    grid: SizeGrid
    load_range: LoadRange
    """The minimum and maximum load of the examples in kN, or None if load is not an input."""

    @abstractmethod
    def with_examples(self, examples: Sequence[TrainingExample]) -> Self:
        """Return a model of `examples` with the same hyperparameters. It may be this model, modified."""

    @abstractmethod
    def serialize_hyperparameters(self) -> dict[str, Any]:
        """Return JSON-compatible data from which the constructor rebuilds the model without fitting."""

    @abstractmethod
    def predict(self, load_kn: float | None = None, features: slice = ALL_FEATURES) -> tuple[Floats, Floats]:
        """Return the noise-free mean and variance of the first view's `features`, both (sizes, features)."""

    @abstractmethod
    def _compute_likelihood(self, reading: FeatureReading, load_kn: float | None) -> SizeLikelihood | None:
        """Return the likelihood of `reading` at `load_kn`, or None if it has none of the model's features."""

    def estimate_size(
        self, reading: FeatureReading, recent_size: Interval | None = None
    ) -> SizeEstimate | None:
        """Estimate the size, and the load if it is an input of the model and `reading` has none.

        `recent_size` is the estimate of recent inspections. Returns None if `reading` has none of the
        model's features.
        """
        if reading.load_kn is not None or self.load_range is None:
            likelihood = self._compute_likelihood(reading, reading.load_kn)
            return self.grid.compute_estimate(likelihood, recent_size) if likelihood else None
        loads = np.linspace(*self.load_range, LOAD_GRID_SIZE)
        likelihoods = [
            likelihood for load in loads if (likelihood := self._compute_likelihood(reading, float(load)))
        ]
        if not likelihoods:
            return None
        joint_likelihood = compute_relative_likelihood(
            np.array([item.log_likelihood for item in likelihoods])
        )
        marginal_likelihood = SizeLikelihood(
            np.log(joint_likelihood.sum(axis=0)),
            np.stack([item.misfit for item in likelihoods]).min(axis=0),
            np.stack([item.power_ratio for item in likelihoods]).min(axis=0),
            np.mean([item.label_sd for item in likelihoods], axis=0),
        )
        load_kn = compute_histogram_interval(
            compute_cell_edges(loads), np.append(0, joint_likelihood @ self.grid.prior)
        )
        return replace(self.grid.compute_estimate(marginal_likelihood, recent_size), load_kn=load_kn)


def find_max_size(examples: Sequence[TrainingExample]) -> float:
    """Return the largest size of `examples`. Raises DataError unless it is positive."""
    max_size = max((example.size for example in examples), default=0.0)
    if max_size <= 0:
        raise DataError("sizing needs at least one label above 0")
    return max_size


def find_load_range(examples: Sequence[TrainingExample]) -> LoadRange:
    """Return the minimum and maximum load in kN, or None if the load is unknown or nearly constant."""
    loads = [example.reading.load_kn for example in examples if example.reading.load_kn is not None]
    if loads and np.ptp(loads) > _MIN_RELATIVE_LOAD_SPAN * np.abs(loads).max():
        return min(loads), max(loads)
    return None


def parse_load_range(hyperparameters: Mapping[str, Any]) -> LoadRange:
    """Return the load range stored in `hyperparameters`, where JSON holds it as a list or null."""
    loads = hyperparameters["load_range"]
    return (loads[0], loads[1]) if loads else None


def normalize_load(load_kn: float | None, load_range: LoadRange) -> float:
    """Map `load_range` onto [-0.5, 0.5]. An unknown load maps to 0, as does any load if there is no range."""
    if load_kn is None or load_range is None:
        return 0.0
    low, high = load_range
    return (load_kn - low) / (high - low) - 0.5
