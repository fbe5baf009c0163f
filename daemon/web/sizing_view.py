"""Plots the sizing model of one path, with its training data and the latest scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.pipeline.checkpoint import FIT
from lambwatch.daemon.pipeline.config_snapshot import create_assessor_settings
from lambwatch.daemon.store.labels import StoredLabels
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.web.figures import (
    BLUE,
    GREY,
    PURPLE,
    RED,
    Figure,
    FigureBuilder,
    create_band,
    create_line,
    create_markers,
    encode_values,
)
from lambwatch.daemon.web.scan_comparison import ScanComparison
from lambwatch.models.array_types import Floats
from lambwatch.models.assessment.assessor import Assessor
from lambwatch.models.assessment.feature_layout import FeatureLayout
from lambwatch.models.intervals import Z_SCORE_95
from lambwatch.models.sizing.base import SizingModel
from lambwatch.models.sizing.training_data import FeatureReading, TrainingExample
from lambwatch.models.waves.baseline import Baseline

_SIZE_STRIDE = 5


@dataclass(frozen=True, eq=False)
class ModelSnapshot:
    """Model values that the pipeline never mutates, so that another thread can read them."""

    baseline: Baseline
    layout: FeatureLayout
    origin_mm: float
    examples: Sequence[TrainingExample]
    curve: tuple[Floats, Floats, Floats] | None
    """The crack sizes, and the rms of the mean and of the sd of each path's features, (sizes, paths)."""
    cache_key: object

    @classmethod
    def from_assessor(cls, assessor: Assessor, load_kn: float | None, previous: Self | None) -> Self | None:
        """Return a snapshot, `previous` if the model is unchanged, or None if there is no baseline.

        Call it in the pipeline's thread. It does not fit the model.
        """
        if (baseline := assessor.monitored_specimen.baseline) is None:
            return None
        sizing_model, examples = assessor.get_model_snapshot()
        load_kn = load_kn if sizing_model and sizing_model.load_range else None
        cache_key = baseline, sizing_model, len(examples), load_kn and float(f"{load_kn:.2g}")
        if previous and previous.cache_key == cache_key:
            return previous
        layout = FeatureLayout.from_baseline(baseline, assessor.settings.model)
        feature_count = len(examples[0].reading.views[0].values) if examples else 0
        # A model of a previous baseline can have another number of features.
        curve = None
        if sizing_model and feature_count and feature_count % len(layout.paths) == 0:
            curve = _predict_path_rms(sizing_model, load_kn, len(layout.paths), feature_count)
        return cls(baseline, layout, assessor.monitored_specimen.origin_mm, examples, curve, cache_key)


def _predict_path_rms(
    model: SizingModel, load_kn: float | None, path_count: int, feature_count: int
) -> tuple[Floats, Floats, Floats]:
    """Return `ModelSnapshot.curve`. All paths of a large array at once would need hundreds of MB."""
    sizes = model.grid.sizes[::_SIZE_STRIDE]
    mean_rms, sd_rms = np.empty((2, len(sizes), path_count))
    for index in range(path_count):
        mean, variance = model.predict(load_kn, _get_path_slice(index, path_count, feature_count))
        mean_rms[:, index] = _compute_rms(mean[::_SIZE_STRIDE])
        sd_rms[:, index] = _compute_rms(np.sqrt(variance[::_SIZE_STRIDE]))
    return sizes, mean_rms, sd_rms


def _get_path_slice(path_index: int, path_count: int, feature_count: int) -> slice:
    return slice(path_index * feature_count // path_count, (path_index + 1) * feature_count // path_count)


def _compute_rms(features: Floats) -> Floats:
    """Return the rms of the finite elements in each row of `features`, or NaN if there are none."""
    is_finite = np.isfinite(features)
    counts = is_finite.sum(axis=1)
    return np.asarray(np.sqrt((features**2).sum(axis=1, where=is_finite) / np.where(counts, counts, np.nan)))


def load_model_snapshot(
    store: StoreReader, config: MonitorConfig, scope: str, load_kn: float | None
) -> ModelSnapshot | None:
    """Build the model of `scope` from the stored labels and fit, for a store that no pipeline has loaded."""
    stored_fit = store.get_setting(FIT.with_suffix(scope))
    fit = stored_fit.get_fit(config.model.kind) if stored_fit else None
    assessor = Assessor(create_assessor_settings(config), StoredLabels(store, scope), fit)
    assessor.get_sizing_model()
    return ModelSnapshot.from_assessor(assessor, load_kn, None)


def build_sizing_figure(
    model: ModelSnapshot | None, scan: ScanComparison, state: StateMessage, path: str
) -> Figure | None:
    """Plot the rms of the features of `path` against crack size. Return None if there is no such model."""
    if not (model and model.curve and path in model.layout.paths):
        return None
    paths, (sizes, mean_rms, sd_rms) = model.layout.paths, model.curve
    path_index = paths.index(path)

    def compute_path_rms(readings: Sequence[FeatureReading]) -> Floats:
        features = _get_path_slice(path_index, len(paths), len(readings[0].views[0].values))
        return _compute_rms(np.array([reading.views[0].values[features] for reading in readings], float))

    training_sizes = model.origin_mm + np.array([example.size for example in model.examples])
    training_rms = compute_path_rms([example.reading for example in model.examples])
    is_label = np.array([example.source is None for example in model.examples])
    size = None if state.beyond_calibration else state.crack_mm
    max_size_mm = 1.1 * max(training_sizes.max(), size.estimate if size else 0)
    indices = np.flatnonzero(model.origin_mm + sizes <= max_size_mm)
    mean_rms, half_widths = mean_rms[indices, path_index], Z_SCORE_95 * sd_rms[indices, path_index]
    builder = FigureBuilder("Crack (mm)", encode_values(model.origin_mm + sizes[indices]))
    builder.add_panel("Rms change of the waveform", 170, rangemode="tozero")
    builder.add_traces(
        create_band("uncertainty", builder.x, np.maximum(mean_rms - half_widths, 0), mean_rms + half_widths),
        create_line("Gaussian process", mean_rms, BLUE),
    )
    for name, mask, colour, symbol in (
        ("low fidelity: prior", ~is_label, GREY, "circle"),
        ("high fidelity: labels", is_label, PURPLE, "diamond"),
    ):
        x = encode_values(training_sizes[mask])
        builder.add_traces(create_markers(name, training_rms[mask], colour, symbol, x=x))
    comparison = scan.comparison if abs(scan.frequency_hz - model.baseline.frequency_hz) < 1 else None
    is_comparable = comparison and comparison.scan and comparison.paths == paths
    if size and comparison and is_comparable and (reading := model.layout.build_reading(comparison, None)):
        latest_rms = compute_path_rms([reading])
        builder.add_traces(create_markers("latest", latest_rms, RED, size_px=10, x=[size.estimate]))
    return builder.build_figure()
