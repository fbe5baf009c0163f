"""The paper's sizing model: one Gaussian process per index, inverted by multiplying their likelihoods.

It treats the paths as independent and ignores the scatter between inspections, so its intervals
are too narrow.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.gp import MultiFidelityGP, Settings
from lambwatch.models.scheduling import IterationCallback
from lambwatch.models.sizing.base import (
    ALL_FEATURES,
    DEFAULT_UNDAMAGED_PROBABILITY,
    LOAD_GRID_SIZE,
    SizingModel,
    find_load_range,
    find_max_size,
    normalize_load,
    parse_load_range,
)
from lambwatch.models.sizing.posterior import SizeGrid, SizeLikelihood
from lambwatch.models.sizing.training_data import FeatureReading, TrainingExample

_MAX_CACHED_LOADS = 2 * LOAD_GRID_SIZE
_MIN_EXTRAPOLATION_FRACTION = 0.95


@dataclass(frozen=True)
class IndependentModelSettings:
    """The options of an `IndependentSizingModel`. See the same fields of `Settings` and `SizeGrid`."""

    noise_floor_factor: float = 3.0
    undamaged_probability: float = DEFAULT_UNDAMAGED_PROBABILITY
    max_size: float = 0.0


class IndependentSizingModel(SizingModel):
    """A sizing model of those features of the first view that every example has.

    Each example is one replicate. The config value `model.kind = "paper"` selects this model.
    """

    def __init__(
        self,
        examples: Sequence[TrainingExample],
        settings: IndependentModelSettings,
        hyperparameters: Mapping[str, Any] | None = None,
        on_iteration: IterationCallback | None = None,
    ) -> None:
        self.settings = settings
        is_observed = np.isfinite([example.reading.views[0].values for example in examples])
        self._is_selected = np.asarray(is_observed.all(axis=0))
        self._set_examples(examples)
        if not self._is_selected.any():
            raise DataError("the paper's model needs a path that every labelled scan has")
        self.load_range, gp_hyperparameters = find_load_range(examples), None
        if hyperparameters is not None and hyperparameters["kept"] == self._is_selected.tolist():
            self.load_range = parse_load_range(hyperparameters)
            gp_hyperparameters = MultiFidelityGP.from_dict(hyperparameters["gp"]).hyperparameters
        self.gp = MultiFidelityGP.fit(
            *self._build_rows([example for example in examples if example.source is not None]),
            *self._build_rows([example for example in examples if example.source is None]),
            settings=Settings.paper(settings.noise_floor_factor),
            hyperparameters=gp_hyperparameters,
            on_iteration=on_iteration,
        )

    def serialize_hyperparameters(self) -> dict[str, Any]:
        return {"gp": self.gp.to_dict(), "kept": self._is_selected.tolist(), "load_range": self.load_range}

    def with_examples(self, examples: Sequence[TrainingExample]) -> Self:
        new_examples = examples[len(self._examples) :]
        can_append = all(
            example.source is None and np.isfinite(example.reading.views[0].values[self._is_selected]).all()
            for example in new_examples
        )
        if not (new_examples and can_append and list(examples[: len(self._examples)]) == self._examples):
            return type(self)(examples, self.settings, self.serialize_hyperparameters())
        self.gp.add(*self._build_rows(new_examples))
        self._set_examples(examples)
        return self

    def predict(self, load_kn: float | None = None, features: slice = ALL_FEATURES) -> tuple[Floats, Floats]:
        if load_kn not in self._curves_by_load:
            if len(self._curves_by_load) > _MAX_CACHED_LOADS:
                self._curves_by_load.clear()
            sizes = self.grid.sizes
            moments = np.full((2, len(sizes), len(self._is_selected)), np.nan)
            moments[:, :, self._is_selected] = self.gp.predict(
                self._build_inputs(sizes, [load_kn] * len(sizes))
            )
            self._curves_by_load[load_kn] = moments[0], moments[1]
        mean, variance = self._curves_by_load[load_kn]
        return mean[:, features], variance[:, features]

    def _compute_likelihood(self, reading: FeatureReading, load_kn: float | None) -> SizeLikelihood | None:
        values = reading.views[0].values
        is_observed = np.isfinite(values) & self._is_selected
        if not is_observed.any():
            return None
        values = values[is_observed]
        mean, variance = (
            moment[:, is_observed] for moment in self.predict(load_kn if self.load_range else None)
        )
        variance = variance + self.gp.noise_variance[is_observed[self._is_selected]]
        squared_residuals = (values - mean) ** 2 / variance
        log_likelihood = -(squared_residuals + np.log(variance)).sum(axis=1) / 2
        # The bands are so narrow that a reading outside them fits best where there are no labels. So sizes
        # beyond the calibrated range are considered only if the best size within it is at its upper end.
        is_calibrated = self.grid.sizes <= self.grid.max_labelled_size
        if log_likelihood[is_calibrated].argmax() <= _MIN_EXTRAPOLATION_FRACTION * is_calibrated.sum():
            log_likelihood[~is_calibrated] = -np.inf
        power_ratio = (mean**2).sum(axis=1) / (values @ values + 1e-300)
        return SizeLikelihood(
            log_likelihood, squared_residuals.mean(axis=1), power_ratio, np.zeros(len(mean))
        )

    def _set_examples(self, examples: Sequence[TrainingExample]) -> None:
        self.grid = SizeGrid(
            find_max_size(examples), self.settings.max_size, self.settings.undamaged_probability
        )
        self._examples = list(examples)
        self._curves_by_load: dict[float | None, tuple[Floats, Floats]] = {}

    def _build_rows(self, examples: Sequence[TrainingExample]) -> tuple[Floats, Floats]:
        sizes = np.array([example.size for example in examples])
        inputs = self._build_inputs(sizes, [example.reading.load_kn for example in examples])
        return inputs, np.array([example.reading.views[0].values[self._is_selected] for example in examples])

    def _build_inputs(self, sizes: Floats, loads_kn: Sequence[float | None]) -> Floats:
        return (
            np.column_stack([sizes, [normalize_load(load_kn, self.load_range) for load_kn in loads_kn]])
            if self.load_range
            else sizes
        )
