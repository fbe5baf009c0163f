"""The monitor's default sizing model: every path, feature and source in one posterior over size."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.jit import jit_helper, jit_holding_gil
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
from lambwatch.models.sizing.calibration_curve import CalibrationCurve
from lambwatch.models.sizing.covariance import CurveKernel, CurvePoints
from lambwatch.models.sizing.feature_matrix import ViewTrainingData
from lambwatch.models.sizing.posterior import SizeGrid, SizeLikelihood, compute_posterior_mass
from lambwatch.models.sizing.subsampling import select_examples
from lambwatch.models.sizing.training_data import FeatureReading, TrainingExample
from lambwatch.models.sizing.view_posterior import ViewPosterior
from lambwatch.models.sizing.waveform_hyperparameters import (
    ViewHyperparameters,
    estimate_feature_scales,
    fit_view_hyperparameters,
)

# One limit for the monitored specimen, and another for all the sources together.
_MAX_ROWS = 120
_LOAD_STEP_COUNT = 2 * (LOAD_GRID_SIZE - 1)
_MAX_CACHED_LOADS = 2 * _LOAD_STEP_COUNT
# At this relative error of the first view, the specimen's labels are too distant to change the view weights.
_UNLABELLED_RELATIVE_ERROR = 0.55
_NO_VALUES = np.zeros(0)


@dataclass(frozen=True)
class WaveformModelSettings:
    """The options of a `WaveformSizingModel`.

    Attributes:
        view_weights: The weight of each view's log likelihood. The views come from the same records, so
            their likelihoods are not independent.
        unlabelled_view_weights: The weights while the monitored specimen has no label above 0. With sources,
            they also apply at sizes far from its labels.
        undamaged_probability: The prior probability of a size of exactly 0.
        max_size: The largest size considered, unless twice the largest label is more.
    """

    view_weights: tuple[float, ...] = (1.0,)
    unlabelled_view_weights: tuple[float, ...] = (1.0,)
    undamaged_probability: float = DEFAULT_UNDAMAGED_PROBABILITY
    max_size: float = 0.0


class WaveformSizingModel(SizingModel):
    """A sizing model for features that are 0 on an undamaged structure and share one unit within a view.

    The noise of each view is a scalar.

    It is fitted to `examples`, calling `on_iteration` before each optimiser step, unless `hyperparameters`
    is given. The config value `model.kind = "joint"` selects it.
    """

    def __init__(
        self,
        examples: Sequence[TrainingExample],
        settings: WaveformModelSettings,
        hyperparameters: Mapping[str, Any] | None = None,
        on_iteration: IterationCallback | None = None,
    ) -> None:
        self.settings = settings
        max_size, rows = find_max_size(examples), _select_rows(examples)
        if hyperparameters is None:
            self._size_scale, self.load_range = max_size, find_load_range(rows)
            self._view_hyperparameters = [
                fit_view_hyperparameters(data, on_iteration) for data in self._build_training_data(rows)
            ]
        else:
            self._size_scale = float(hyperparameters["unit"])
            self.load_range = parse_load_range(hyperparameters)
            self._view_hyperparameters = [
                ViewHyperparameters(
                    CurveKernel.from_dict(view["kernel"]),
                    np.array(view["scale"], float) if "scale" in view else estimate_feature_scales(data),
                )
                for view, data in zip(hyperparameters["views"], self._build_training_data(rows), strict=True)
            ]
        self.grid = SizeGrid(max_size, settings.max_size, settings.undamaged_probability)
        self._condition_on_rows(rows)

    def serialize_hyperparameters(self) -> dict[str, Any]:
        views = [
            {"kernel": view.kernel.to_dict(), "scale": view.scale.tolist()}
            for view in self._view_hyperparameters
        ]
        return {"views": views, "unit": self._size_scale, "load_range": self.load_range}

    def with_examples(self, examples: Sequence[TrainingExample]) -> Self:
        model = copy(self)
        if (max_size := find_max_size(examples)) != self.grid.max_labelled_size:
            model.grid = replace(self.grid, max_labelled_size=max_size)
        model._condition_on_rows(_select_rows(examples))
        return model

    def predict(self, load_kn: float | None = None, features: slice = ALL_FEATURES) -> tuple[Floats, Floats]:
        return self._get_curves(load_kn)[0].predict(features)

    def _condition_on_rows(self, rows: Sequence[TrainingExample]) -> None:
        has_monitored_labels = any(row.source is None for row in rows)
        self._blends_weights = has_monitored_labels and any(row.source is not None for row in rows)
        settings, view_count = self.settings, len(self._view_hyperparameters)
        near_weights = settings.view_weights if has_monitored_labels else settings.unlabelled_view_weights
        if min(len(near_weights), len(settings.unlabelled_view_weights)) < view_count:
            raise DataError(f"the settings need a weight for each of the {view_count} views")
        self._view_weights = np.array(
            [near_weights[:view_count], settings.unlabelled_view_weights[:view_count]],
            float,
        )
        self._posteriors = [
            ViewPosterior(data, hyperparameters)
            for data, hyperparameters in zip(
                self._build_training_data(rows), self._view_hyperparameters, strict=True
            )
        ]
        self._curves_by_load: dict[float, list[CalibrationCurve]] = {}

    def _get_curves(self, load_kn: float | None) -> list[CalibrationCurve]:
        """Return each view's curve, cached by the load rounded to a step of the calibrated range."""
        load = round(normalize_load(load_kn, self.load_range) * _LOAD_STEP_COUNT) / _LOAD_STEP_COUNT
        if load not in self._curves_by_load:
            if len(self._curves_by_load) > _MAX_CACHED_LOADS:
                self._curves_by_load.clear()
            grid = CurvePoints.from_sizes(self.grid.sizes / self._size_scale, load)
            self._curves_by_load[load] = [CalibrationCurve(posterior, grid) for posterior in self._posteriors]
        return self._curves_by_load[load]

    def _compute_likelihood(self, reading: FeatureReading, load_kn: float | None) -> SizeLikelihood | None:
        """Sum the views' weighted log likelihoods. The other fields come from the highest-weighted view."""
        curves = self._get_curves(load_kn)
        likelihoods = np.zeros((len(curves), 3, len(self.grid.sizes)))
        is_observed = [
            curve.compute_likelihood(view, likelihoods[index])
            for index, (curve, view) in enumerate(zip(curves, reading.views, strict=True))
        ]
        if not any(is_observed):
            return None
        weights = self._view_weights if all(is_observed) else self._view_weights * is_observed
        relative_error = curves[0].relative_error if self._blends_weights else _NO_VALUES
        log_likelihood, index = _combine_views(likelihoods, weights, self.grid.prior, relative_error)
        label_sd = curves[index].label_sd * self._size_scale
        return SizeLikelihood(log_likelihood, likelihoods[index, 1], likelihoods[index, 2], label_sd)

    def _build_training_data(self, rows: Sequence[TrainingExample]) -> list[ViewTrainingData]:
        points = CurvePoints.from_examples(rows, self._size_scale, self.load_range)
        size_sd = np.array([row.size_sd for row in rows]) / self._size_scale
        return [
            ViewTrainingData(points, views, size_sd)
            for views in zip(*(row.reading.views for row in rows), strict=True)
        ]


def remove_feature_scales(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return serialised `hyperparameters` that suit any number of features, whose scales are estimated."""
    return {**hyperparameters, "views": [{"kernel": view["kernel"]} for view in hyperparameters["views"]]}


def _select_rows(examples: Sequence[TrainingExample]) -> list[TrainingExample]:
    return select_examples([example for example in examples if example.size > 0], _MAX_ROWS)


@jit_holding_gil
def _combine_views(
    likelihoods: Floats, weights: Floats, prior: Floats, relative_error: Floats
) -> tuple[Floats, int]:
    """Return the weighted sum of `likelihoods[:, 0]` (views, sizes), and the highest-weighted view's index.

    `weights` (2, views) holds the weights near labels and far from them. A label says little about sizes far
    from it. So the weights move from the second row to the first only as far as the labels reduce
    `relative_error` (sizes,) at the reading's probable sizes. If that is empty, the first row applies.
    """
    fraction = 0.0
    if len(relative_error):
        mass = compute_posterior_mass(prior, _sum_views(likelihoods, weights, 1.0)[0])
        error_sum, mass_sum = 0.0, 0.0
        for i in range(len(mass)):
            error_sum += mass[i] * relative_error[i]
            mass_sum += mass[i]
        fraction = min(error_sum / mass_sum / _UNLABELLED_RELATIVE_ERROR, 1.0)
    return _sum_views(likelihoods, weights, fraction)


@jit_helper
def _sum_views(likelihoods: Floats, weights: Floats, fraction: float) -> tuple[Floats, int]:
    """Return the result of `_combine_views` at `fraction` of the way from `weights[0]` to `weights[1]`."""
    total, primary_index, max_weight = np.zeros(likelihoods.shape[2]), 0, 0.0
    for view in range(len(likelihoods)):
        weight = weights[0, view] + fraction * (weights[1, view] - weights[0, view])
        if weight > max_weight:
            primary_index, max_weight = view, weight
        for i in range(len(total)):
            total[i] += weight * likelihoods[view, 0, i]
    return total, primary_index
