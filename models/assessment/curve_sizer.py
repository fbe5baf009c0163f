"""Sizes a crack at one burst frequency from labelled scans. The labels and hyperparameters fix the model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lambwatch.models.assessment.feature_layout import FeatureLayout, ModelName
from lambwatch.models.assessment.labels import Label, LabelledSpecimen
from lambwatch.models.detection.detector import DetectorSettings
from lambwatch.models.intervals import Interval
from lambwatch.models.scheduling import IterationCallback
from lambwatch.models.sizing.base import SizingModel
from lambwatch.models.sizing.independent_model import IndependentModelSettings, IndependentSizingModel
from lambwatch.models.sizing.posterior import SizeEstimate
from lambwatch.models.sizing.training_data import TrainingExample, convert_to_single_precision
from lambwatch.models.sizing.waveform_model import (
    WaveformModelSettings,
    WaveformSizingModel,
    remove_feature_scales,
)
from lambwatch.models.waves.bandpass import FREQUENCY_TOLERANCE
from lambwatch.models.waves.baseline import Baseline, BaselineComparison

# A refit is due when the example count changes by this fraction, or the largest size leaves this ratio range.
_REFIT_COUNT_FRACTION = 0.1
_MIN_SIZE_RATIO, _MAX_SIZE_RATIO = 0.8, 1.25
# The weights of the waveform and first-arrival views. Another specimen's echoes predict this one's poorly, so
# the first arrival dominates until the monitored specimen has labels.
_VIEW_WEIGHTS, _UNLABELLED_VIEW_WEIGHTS = (1.0, 0.5), (0.25, 1.0)


@dataclass(frozen=True)
class AssessorSettings:
    """The choice of sizing model, its options, and those of the change detectors."""

    model: ModelName = "joint"
    noise_floor_factor: float = 3.0
    """Used only by the paper's model."""
    max_size_mm: float = 25.0
    """The largest size considered, unless twice the largest label is more."""
    detector: DetectorSettings = field(default_factory=DetectorSettings)
    """Its false-alarm rate is that of a whole inspection, which its frequencies share."""


@dataclass(frozen=True)
class SizingFit:
    """Fitted hyperparameters, with a summary of their training data. The field names are a stored format."""

    hyperparameters: Mapping[str, Any]
    examples: int
    """The number of examples."""
    largest: float
    """Their largest size, in mm."""
    features: int
    """The number of features in their first view."""
    frequency_hz: float | None = None
    """The burst frequency. It is None in fits of releases up to 0.3.0, which had only one."""
    others: tuple[SizingFit, ...] = ()
    """The fits at the other frequencies of a sweep."""


class _CachedExample(NamedTuple):
    """A label's example, which is valid only for this baseline and layout."""

    baseline: Baseline
    layout: FeatureLayout
    example: TrainingExample | None


class CurveSizer:
    """The sizing model of `specimen` at one frequency, with `sources` as its low-fidelity data by name.

    `fit` holds the hyperparameters of an earlier run; without it they are fitted on first use. Call
    `mark_model_stale` after the labels of `specimen` or `sources` have changed.
    """

    def __init__(
        self,
        settings: AssessorSettings,
        specimen: LabelledSpecimen,
        sources: Mapping[str, LabelledSpecimen],
        fit: SizingFit | None,
    ) -> None:
        self.settings, self.fit = settings, fit
        self._specimen, self._sources = specimen, sources
        self._example_cache: dict[Label, _CachedExample] = {}
        self._examples: list[TrainingExample] = []
        self._model: SizingModel | None = None
        self._is_model_stale = True

    def mark_model_stale(self) -> None:
        self._is_model_stale = True

    def get_sizing_model(self) -> SizingModel | None:
        """Return the sizing model of the current labels, or None if they are insufficient.

        This fits the hyperparameters if there are none for the current features, and otherwise keeps them.
        """
        if self._is_model_stale:
            self._is_model_stale, self._examples = False, self._build_examples()
            if not self._can_size():
                self._model = None
            elif self.fit is None or self.fit.features != _count_features(self._examples):
                self.apply_fit(self._create_fit_job(kernels=self._find_reusable_kernels())())
            elif self._model is None:
                self.apply_fit(self.fit)
            else:
                self._model = self._model.with_examples(self._examples)
        return self._model

    def get_model_snapshot(self) -> tuple[SizingModel | None, list[TrainingExample]]:
        """Return the model and its examples without updating them, so that displaying them starts no fit."""
        return self._model, self._examples

    def create_refit_job(
        self, on_iteration: IterationCallback | None = None
    ) -> Callable[[], SizingFit] | None:
        """Return a function that refits the hyperparameters, or None if the labels have changed too little.

        The function can run in any thread, and calls `on_iteration` before each optimiser step. Pass its
        result to `apply_fit`.
        """
        model, fit = self.get_sizing_model(), self.fit
        if model is None or fit is None:
            return None
        is_count_similar = abs(len(self._examples) - fit.examples) <= _REFIT_COUNT_FRACTION * fit.examples
        is_range_similar = _MIN_SIZE_RATIO < model.grid.max_labelled_size / fit.largest < _MAX_SIZE_RATIO
        return None if is_count_similar and is_range_similar else self._create_fit_job(on_iteration)

    def apply_fit(self, fit: SizingFit) -> None:
        """Rebuild the model with `fit`, keeping labels added since. A fit to other features is ignored."""
        if self._can_size() and fit.features == _count_features(self._examples):
            self.fit, self._model = fit, self._build_model(self._examples, fit.hyperparameters)

    def estimate_size(
        self, comparison: BaselineComparison, load_kn: float | None, recent_size: Interval | None
    ) -> SizeEstimate | None:
        """Return the growth in mm since the baseline, or None if there is no model or no valid scan."""
        baseline = self._specimen.baseline
        if baseline is None or comparison.invalid_reason or (model := self.get_sizing_model()) is None:
            return None
        reading = FeatureLayout.from_baseline(baseline, self.settings.model).build_reading(
            comparison, load_kn
        )
        return model.estimate_size(reading, recent_size) if reading else None

    def get_skip_reason(self, source: LabelledSpecimen) -> str | None:
        """Return the reason why `source` cannot be used at this frequency, or None if it can."""
        source, baseline = self._select_frequency(source), self._specimen.baseline
        if source.baseline is None:
            return source.baseline_error
        if baseline is None:
            return None
        if abs(source.baseline.frequency_hz / baseline.frequency_hz - 1) > FREQUENCY_TOLERANCE:
            return (
                f"its burst is at {source.baseline.frequency_hz / 1e3:.0f} kHz, "
                f"not {baseline.frequency_hz / 1e3:.0f} kHz"
            )
        layout = FeatureLayout.from_baseline(baseline, self.settings.model)
        if max(layout.find_path_indices(source.baseline.paths)) < 0:
            return f"none of its paths ({', '.join(source.baseline.paths)}) is a monitored path"
        return None

    def _select_frequency(self, source: LabelledSpecimen) -> LabelledSpecimen:
        baseline = self._specimen.baseline
        return source.find_nearest_frequency(baseline.frequency_hz) if baseline else source

    def _can_size(self) -> bool:
        # The paper's model has no prior on rho, so it needs a cracked label of the monitored specimen.
        accepts_any_source = self.settings.model == "joint"
        return any(
            example.size > 0 and (accepts_any_source or example.source is None) for example in self._examples
        )

    def _find_reusable_kernels(self) -> Mapping[str, Any] | None:
        """Return the hyperparameters without their feature scales, if only padding has changed the features.

        A fit to a prior precedes the baseline, whose longer records add features that no source has.
        """
        fit, examples = self.fit, self._examples
        if fit is None or self.settings.model != "joint" or fit.examples != len(examples):
            return None
        if fit.features > _count_features(examples) or any(example.source is None for example in examples):
            return None
        return remove_feature_scales(fit.hyperparameters)

    def _create_fit_job(
        self, on_iteration: IterationCallback | None = None, kernels: Mapping[str, Any] | None = None
    ) -> Callable[[], SizingFit]:
        examples, baseline = self._examples, self._specimen.baseline

        def fit_model() -> SizingFit:
            model = self._build_model(examples, kernels, on_iteration)
            return SizingFit(
                model.serialize_hyperparameters(),
                len(examples),
                model.grid.max_labelled_size,
                _count_features(examples),
                baseline.frequency_hz if baseline else None,
            )

        return fit_model

    def _build_model(
        self,
        examples: list[TrainingExample],
        hyperparameters: Mapping[str, Any] | None,
        on_iteration: IterationCallback | None = None,
    ) -> SizingModel:
        max_size = self.settings.max_size_mm
        if self.settings.model == "paper":
            paper_settings = IndependentModelSettings(self.settings.noise_floor_factor, max_size=max_size)
            return IndependentSizingModel(examples, paper_settings, hyperparameters, on_iteration)
        settings = WaveformModelSettings(_VIEW_WEIGHTS, _UNLABELLED_VIEW_WEIGHTS, max_size=max_size)
        return WaveformSizingModel(examples, settings, hyperparameters, on_iteration)

    def _build_examples(self) -> list[TrainingExample]:
        if self._specimen.baseline is None:
            return []
        layout, cache = FeatureLayout.from_baseline(self._specimen.baseline, self.settings.model), {}
        usable_sources = [
            self._select_frequency(source)
            for source in self._sources.values()
            if not self.get_skip_reason(source)
        ]
        for specimen in [*usable_sources, self._specimen]:
            if (baseline := specimen.baseline) is None:
                continue
            # The waveform model's features are 0 at the baseline by construction, so it needs no such labels.
            for label in (
                specimen.baseline_labels + specimen.cracked_labels
                if layout.model == "paper"
                else specimen.cracked_labels
            ):
                entry = self._example_cache.get(label)
                if not (entry and entry.baseline is baseline and entry.layout == layout):
                    example = layout.build_example(baseline, specimen.origin_mm, label)
                    if example and layout.model == "joint":
                        example = convert_to_single_precision(example)
                    entry = _CachedExample(baseline, layout, example)
                cache[label] = entry
        self._example_cache = cache
        return [entry.example for entry in cache.values() if entry.example]


def _count_features(examples: list[TrainingExample]) -> int:
    return len(examples[0].reading.views[0].values)
