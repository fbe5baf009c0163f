"""The model that is fitted to a table of indices, and its prediction of the indices at a state."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from lambwatch.daemon.analysis.index_tables.fit_options import (
    FitOptions,
    select_training_rows,
    validate_training_rows,
)
from lambwatch.daemon.analysis.index_tables.grouping import has_multiple_levels
from lambwatch.daemon.analysis.index_tables.index_method import get_method
from lambwatch.daemon.analysis.index_tables.normalization import IndexNormalization
from lambwatch.daemon.analysis.index_tables.replicates import StateStatistics
from lambwatch.daemon.analysis.index_tables.sizing_adapters import (
    JointModelAdapter,
    PaperModelAdapter,
    SizingAdapter,
)
from lambwatch.daemon.analysis.index_tables.table import IndexTable, Target
from lambwatch.daemon.errors import InputError
from lambwatch.models.array_types import Floats
from lambwatch.models.sizing.error_correlation import ErrorCorrelation, ReplicateNoise
from lambwatch.models.sizing.independent_model import IndependentModelSettings, IndependentSizingModel
from lambwatch.models.sizing.index_model import IndexSizingModel
from lambwatch.models.sizing.training_data import FeatureReading, FeatureView, TrainingExample

# A load has no natural minimum, so its grid starts this fraction of the range below the smallest label.
_LOAD_GRID_MARGIN = 0.25
# The prior probability that the target is exactly at the start of the grid.
_UNDAMAGED_PROBABILITY = {"crack_mm": 0.1, "load_kn": 0.0}


class TableModel:
    """A model of damage indices as a function of the target and, if it varies, the second input.

    It converts between the table's units and those of a sizing model, whose "size" is the target minus
    `target_origin` and whose "load" is the second input minus `second_input_origin`.

    The constructor fits the model unless `hyperparameters` is given. It raises `InputError` if `statistics`
    has too few states or no usable index.
    """

    def __init__(
        self,
        statistics: StateStatistics,
        options: FitOptions,
        hyperparameters: Mapping[str, Any] | None = None,
    ) -> None:
        means = statistics.means
        validate_training_rows(means, options)
        self.statistics = statistics
        self.options = options
        self.index_names = means.index_names
        self.specimen_names: list[str] = np.unique(means.specimen[~means.is_low_fidelity]).tolist()
        """The specimens that have high-fidelity rows."""
        target_values, second_inputs = (
            means.get_state_values(options.target),
            means.get_state_values(options.second_input),
        )
        self.min_target, self.max_target = float(target_values.min()), float(target_values.max())
        self.target_origin = 0.0
        """The target value at which the sizing models' grids start."""
        if options.target == "load_kn":
            self.target_origin = self.min_target - _LOAD_GRID_MARGIN * (self.max_target - self.min_target)
        self.has_second_input = has_multiple_levels(second_inputs)
        self.second_input_origin = float(second_inputs.min())
        self.normalization = _fit_normalization(means, options)
        default_specimen = self._resolve_specimen("")
        self._adapters = {default_specimen: self._build_adapter(default_specimen, hyperparameters)}

    @classmethod
    def fit(cls, table: IndexTable, options: FitOptions) -> Self:
        """Fit a model to the rows of `table` that have a target value and at least one index."""
        options = replace(options, index_method=get_method(table))
        return cls(StateStatistics.from_table(select_training_rows(table, options), options.target), options)

    @property
    def inputs(self) -> list[Target]:
        """The names of the model's inputs, starting with the target."""
        return (
            [self.options.target, self.options.second_input]
            if self.has_second_input
            else [self.options.target]
        )

    @cached_property
    def usable_index_names(self) -> tuple[str, ...]:
        """The indices that are passed to the sizing models."""
        return tuple(self.index_names[column] for column in np.flatnonzero(self.normalization.is_usable))

    @cached_property
    def unused_indices(self) -> dict[str, str]:
        """The reason for each index that has little or no influence on the estimates."""
        is_usable = self.normalization.is_usable
        is_complete = np.isfinite(self.statistics.means.values).all(axis=0)
        reasons = np.where(is_complete, "constant", "constant or too often missing").astype(object)
        reasons[is_usable] = ""
        reasons[np.flatnonzero(is_usable)[self.get_adapter().find_uninformative_indices()]] = "no clear trend"
        return {name: reason for name, reason in zip(self.index_names, reasons, strict=True) if reason}

    def get_adapter(self, specimen: str = "") -> SizingAdapter:
        """Return the sizing model of `specimen`, which is fitted at first use.

        All other specimens of the training table are its reference specimens.
        """
        training_name = self._resolve_specimen(specimen)
        if training_name not in self._adapters:
            self._adapters[training_name] = self._build_adapter(training_name, None)
        return self._adapters[training_name]

    def is_new_specimen(self, specimen: str) -> bool:
        """Return whether the model treats `specimen` as absent from the training table."""
        return self._resolve_specimen(specimen) is None

    def build_reading(self, mean_values: Floats, row_counts: Floats, second_input: float) -> FeatureReading:
        """Return one inspection as a sizing model's input.

        `mean_values` (indices,) are means over `row_counts` rows. `second_input` is NaN if it is unknown.
        """
        variance = self.statistics.between_inspection_variance + (
            self.statistics.within_inspection_variance / np.maximum(row_counts, 1)
        )
        view = FeatureView(*self.normalization.normalize_row(mean_values, variance))
        return FeatureReading((view,), self._shift_second_input(second_input))

    def predict_indices(
        self, target_values: Floats, second_input: float = np.nan, specimen: str = ""
    ) -> tuple[Floats, Floats]:
        """Return the mean of each index, and the half-width of the 95% prediction interval of a new row.

        Both have shape (len(target_values), indices), and are NaN outside the grid and for unusable indices.
        """
        adapter = self.get_adapter(specimen)
        grid_mean, grid_variance = adapter.model.predict(self._shift_second_input(second_input))
        single_row = self.build_reading(np.zeros(len(self.index_names)), np.ones(1), second_input)
        grid_variance = grid_variance + adapter.compute_row_variance(np.asarray(single_row.views[0].noise))
        grid_sizes, sizes = adapter.model.grid.sizes, target_values - self.target_origin
        mean, variance = (
            np.column_stack([np.interp(sizes, grid_sizes, column, np.nan, np.nan) for column in moment.T])
            for moment in (grid_mean, grid_variance)
        )
        mean, variance = self.normalization.denormalize_moments(mean, variance)
        return mean, np.sqrt(variance) * adapter.coverage_factor

    def _shift_second_input(self, value: float) -> float | None:
        """Return `value` relative to `second_input_origin`, or None if it is unknown or not an input.

        A sizing model treats loads as equal if their differences are small relative to their magnitude.
        """
        if not self.has_second_input or np.isnan(value):
            return None
        return float(value - self.second_input_origin)

    def _resolve_specimen(self, specimen: str) -> str | None:
        """Return the name of `specimen` in the training table, ignoring case, or None if it is new.

        The "paper" model pools all specimens. A sole training specimen matches if either name is empty.
        """
        names = self.specimen_names
        if self.options.kind == "paper" or (len(names) == 1 and "" in (names[0], specimen)):
            return names[0]
        return next((name for name in names if name.casefold() == specimen.casefold()), None)

    def _build_adapter(
        self, specimen: str | None, hyperparameters: Mapping[str, Any] | None
    ) -> SizingAdapter:
        if self.options.kind == "paper":
            return PaperModelAdapter(self._build_paper_model(hyperparameters))
        return JointModelAdapter(self._build_joint_model(specimen, hyperparameters))

    def _build_paper_model(self, hyperparameters: Mapping[str, Any] | None) -> IndependentSizingModel:
        rows = self.statistics.synthesize_replicates()
        sources = ["low-fidelity" if is_low_fidelity else None for is_low_fidelity in rows.is_low_fidelity]
        settings = IndependentModelSettings(
            self.options.noise_floor_factor, _UNDAMAGED_PROBABILITY[self.options.target]
        )
        examples = self._build_examples(rows, np.zeros_like(rows.values), sources)
        return IndependentSizingModel(examples, settings, hyperparameters)

    def _build_joint_model(
        self, specimen: str | None, hyperparameters: Mapping[str, Any] | None
    ) -> IndexSizingModel:
        statistics, means, target = self.statistics, self.statistics.means, self.options.target
        sources: list[str | None] = []
        simulated_sources = set()
        for name, is_low_fidelity in zip(means.specimen.tolist(), means.is_low_fidelity, strict=True):
            if is_low_fidelity:
                sources.append(source := f"low-fidelity {name}")
                simulated_sources.add(source)
            else:
                sources.append(None if name == specimen else f"reference {name}")
        level_values, level_ratios = statistics.compute_variance_ratios(target)
        state_ratios = np.where(
            means.is_low_fidelity, 1, np.interp(means.get_state_values(target), level_values, level_ratios)
        )
        usable_loadings = statistics.correlation.loadings[:, self.normalization.is_usable]
        correlation = ErrorCorrelation(usable_loadings, statistics.correlation.degrees_of_freedom)
        return IndexSizingModel(
            self._build_examples(means, statistics.mean_variance * state_ratios[:, None], sources),
            ReplicateNoise(correlation, level_values - self.target_origin, level_ratios),
            simulated_sources,
            _UNDAMAGED_PROBABILITY[target],
            hyperparameters,
        )

    def _build_examples(
        self, rows: IndexTable, variance: Floats, sources: Sequence[str | None]
    ) -> list[TrainingExample]:
        sizes = rows.get_state_values(self.options.target) - self.target_origin
        size_sds = (
            np.nan_to_num(rows.crack_sd_mm) if self.options.target == "crack_mm" else np.zeros(len(rows))
        )
        second_inputs = rows.get_state_values(self.options.second_input)
        examples = []
        for row, source in enumerate(sources):
            moments = self.normalization.normalize_row(
                rows.values[row], variance[row], is_low_fidelity=rows.is_low_fidelity[row]
            )
            reading = FeatureReading((FeatureView(*moments),), self._shift_second_input(second_inputs[row]))
            examples.append(TrainingExample(reading, float(sizes[row]), float(size_sds[row]), source))
        return examples


def _fit_normalization(means: IndexTable, options: FitOptions) -> IndexNormalization:
    """Return the normalisation of the model kind. Raises `InputError` if it leaves no usable index."""
    normalization = IndexNormalization.from_state_means(means, options.target)
    requirement = "vary between states"
    if options.kind == "paper":
        is_complete = np.isfinite(means.values).all(axis=0)
        normalization = IndexNormalization.create_identity(normalization.is_usable & is_complete)
        requirement += " and have a value at every state"
    if not normalization.is_usable.any():
        raise InputError(f"{means.title}: no index can be used: an index must {requirement}")
    return normalization
