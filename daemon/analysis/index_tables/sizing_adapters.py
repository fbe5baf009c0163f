"""One interface to the operations in which the "joint" and "paper" sizing models differ."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.special import stdtrit

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.intervals import Z_SCORE_95
from lambwatch.models.sizing.base import SizingModel
from lambwatch.models.sizing.independent_model import IndependentSizingModel
from lambwatch.models.sizing.index_model import STUDENT_DEGREES_OF_FREEDOM, IndexSizingModel
from lambwatch.models.sizing.training_data import FeatureReading


class SizingAdapter(Protocol):
    """A fitted sizing model. All arrays are normalised, and have only the usable indices."""

    @property
    def model(self) -> SizingModel:
        """The wrapped model."""

    @property
    def coverage_factor(self) -> float:
        """The half-width of a 95% prediction interval, in units of the square root of the variance."""

    def compute_row_variance(self, replicate_variance: Floats) -> Floats:
        """Return the variance of a new row about the true curve. It broadcasts to (sizes, indices)."""

    def find_uninformative_indices(self) -> Ints:
        """Return the columns of the indices that the model found to have no significant trend."""

    def project_onto_chord(self, reading: FeatureReading) -> float:
        """Return the result of `IndexSizingModel.project_onto_chord`, or NaN if the model has none."""


@dataclass(frozen=True)
class JointModelAdapter:
    """The `SizingAdapter` of the "joint" model, whose errors have Student's t distribution."""

    model: IndexSizingModel

    @property
    def coverage_factor(self) -> float:
        return float(stdtrit(STUDENT_DEGREES_OF_FREEDOM, 0.975))

    def compute_row_variance(self, replicate_variance: Floats) -> Floats:
        return self.model.compute_reading_variance(replicate_variance)

    def find_uninformative_indices(self) -> Ints:
        return np.flatnonzero(~self.model.is_informative)

    def project_onto_chord(self, reading: FeatureReading) -> float:
        return self.model.project_onto_chord(reading, reading.load_kn)


@dataclass(frozen=True)
class PaperModelAdapter:
    """The `SizingAdapter` of the "paper" model, which fits its own Gaussian noise and tests no trend."""

    model: IndependentSizingModel
    coverage_factor: float = Z_SCORE_95

    def compute_row_variance(self, replicate_variance: Floats) -> Floats:
        return self.model.gp.noise_variance

    def find_uninformative_indices(self) -> Ints:
        return np.empty(0, np.int64)

    def project_onto_chord(self, reading: FeatureReading) -> float:
        return np.nan
