"""The sizing model for tables of damage indices, which may be non-monotonic, in any unit or irrelevant."""

from collections.abc import Collection, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.gp.linalg import whiten_in_place
from lambwatch.models.intervals import Interval
from lambwatch.models.sizing.base import (
    ALL_FEATURES,
    DEFAULT_UNDAMAGED_PROBABILITY,
    LOAD_GRID_SIZE,
    SizingModel,
    find_load_range,
    find_max_size,
    normalize_load,
)
from lambwatch.models.sizing.covariance import CurvePoints
from lambwatch.models.sizing.error_correlation import ErrorCorrelation, ReplicateNoise
from lambwatch.models.sizing.index_few_states import (
    SIMULATED_DISCREPANCY,
    SIZING_DISCREPANCY,
    UNSIMULATED_DISCREPANCY,
    Discrepancy,
    compute_few_state_variance,
)
from lambwatch.models.sizing.index_hyperparameters import (
    SHAPE_PRIORS,
    IndexHyperparameters,
    IndexTrainingData,
)
from lambwatch.models.sizing.posterior import SizeEstimate, SizeGrid, SizeLikelihood
from lambwatch.models.sizing.subsampling import select_examples
from lambwatch.models.sizing.training_data import FeatureReading, TrainingExample, stack_views

STUDENT_DEGREES_OF_FREEDOM = 8.0
"""The degrees of freedom of each index's Student's t error, which allows for its variance being estimated."""

# For each kind of source. Fitting evaluates the likelihood hundreds of times, so it uses fewer rows.
_MAX_FIT_ROWS, _MAX_CONDITIONING_ROWS = 120, 240
_LOAD_CELL_COUNT = 400
_MAX_CACHED_CURVE_VALUES = 1e7
_MAX_CACHED_NOISE_VECTORS = 256
_MIN_ALIGNMENT_COSINE = 0.75
# The weight of the fitted variances, as a number of indices, against the misfit of one reading.
_PRIOR_INDEX_COUNT = 4.0
# The prior sd of a gain error common to all indices, and the weight of that prior in degrees of freedom.
_COMMON_GAIN_SD, _COMMON_GAIN_DEGREES_OF_FREEDOM = 0.035, 2.0


class IndexSizingModel(SizingModel):
    """A sizing model for one view, in which each index is about 0 at the smallest size and spans about 1.

    Each index is a Gaussian process with its own amplitude and scatter. The log likelihood is the sum of the
    indices' Student's t terms, divided by a variance inflation factor for the correlation of their errors.

    `simulated_sources` names the sources that are simulations; the others are reference specimens. The model
    is fitted to `examples` unless `hyperparameters` is given.
    """

    def __init__(
        self,
        examples: Sequence[TrainingExample],
        replicates: ReplicateNoise,
        simulated_sources: Collection[str] = (),
        undamaged_probability: float = DEFAULT_UNDAMAGED_PROBABILITY,
        hyperparameters: Mapping[str, Any] | None = None,
    ) -> None:
        self._replicates, self._simulated_sources = replicates, simulated_sources
        self.grid = SizeGrid(find_max_size(examples), 0.0, undamaged_probability)
        # `estimate_size` changes `load_range` on a copy, so normalisation uses `_calibrated_load_range`.
        self.load_range = self._calibrated_load_range = find_load_range(examples)
        selected_examples = select_examples(examples, _MAX_CONDITIONING_ROWS, simulated_sources)
        self._data = data = self._build_training_data(selected_examples)
        index_count = len(data.values)
        if hyperparameters is None:
            fit_examples = select_examples(examples, _MAX_FIT_ROWS, simulated_sources)
            self._hyperparameters = IndexHyperparameters.fit(self._build_training_data(fit_examples))
        else:
            shape, factors = dict(hyperparameters["shape"]), np.array(hyperparameters["factors"])
            if shape.keys() != SHAPE_PRIORS.keys() or factors.shape != (index_count, 3):
                raise DataError(
                    f"the fit needs three factors for each index, "
                    f"and a shape with the keys {', '.join(SHAPE_PRIORS)}"
                )
            self._hyperparameters = IndexHyperparameters(shape, factors)
        self._whitening = whiten_in_place(
            self._hyperparameters.compute_index_covariances(data, range(index_count))
        )
        self._whitened_values = np.einsum("pij,pj->pi", self._whitening, np.nan_to_num(data.values))
        self._curves_by_load_cell: dict[int, tuple[Floats, Floats]] = {}
        self._inflation_by_noise: dict[bytes, float] = {}
        self._misfit_inflation = 1.0
        self._is_calibrated = self.grid.sizes <= self.grid.max_labelled_size
        self._scatter_variance = self._hyperparameters.compute_scatter_variance()
        self._noise_ratio = np.interp(self.grid.sizes, replicates.sizes, replicates.variance_ratios)[:, None]
        self._error_correlation = self._estimate_error_correlation()
        size_sd = np.array([example.size_sd for example in selected_examples])
        self._label_sd = np.hypot(self._propagate_label_error(size_sd), self._compute_common_gain_error())
        mean, variance = (moment[self._is_calibrated] for moment in self._predict_for_sizing())
        self.is_informative = (
            np.ptp(mean, axis=0) ** 2 > 4 * np.median(variance, axis=0) + self._scatter_variance
        )
        """Whether each index changes significantly with size, (indices,)."""

    def serialize_hyperparameters(self) -> dict[str, Any]:
        return {"shape": self._hyperparameters.shape, "factors": self._hyperparameters.factors.tolist()}

    def with_examples(self, examples: Sequence[TrainingExample]) -> Self:
        probability = self.grid.undamaged_probability
        return type(self)(
            examples, self._replicates, self._simulated_sources, probability, self.serialize_hyperparameters()
        )

    def predict(self, load_kn: float | None = None, features: slice = ALL_FEATURES) -> tuple[Floats, Floats]:
        discrepancy = SIMULATED_DISCREPANCY if self._data.is_simulated.any() else UNSIMULATED_DISCREPANCY
        mean, variance = self._compute_curves(self._get_load_cell(load_kn), discrepancy)
        return mean[:, features], variance[:, features]

    def compute_reading_variance(self, noise: Floats | float) -> Floats:
        """Return the variance (sizes, indices) about the curve of a reading with known variance `noise`."""
        return np.asarray(self._scatter_variance + noise * self._noise_ratio)

    def estimate_size(
        self, reading: FeatureReading, recent_size: Interval | None = None
    ) -> SizeEstimate | None:
        """Estimate the size, then refine an unknown load and widen the interval of a poor fit."""
        model, (low, high) = copy(self), self._calibrated_load_range or (0.0, 0.0)
        min_load, max_load = low - (high - low) / 10, high + (high - low) / 10
        model.load_range = self._calibrated_load_range and (min_load, max_load)
        if not (estimate := SizingModel.estimate_size(model, reading, recent_size)):
            return None
        if load := estimate.load_kn:
            # The load posterior can be narrower than one step of the load grid, so search again around it.
            margin = (max_load - min_load) / (LOAD_GRID_SIZE - 1) + (load.high - load.low) / 2
            model.load_range = max(load.low - margin, min_load), min(load.high + margin, max_load)
            estimate = SizingModel.estimate_size(model, reading, recent_size) or estimate
        if estimate.misfit <= 1 or not estimate.is_explained:
            return estimate
        index_count = np.count_nonzero(np.isfinite(reading.views[0].values) & self.is_informative)
        model._misfit_inflation = (_PRIOR_INDEX_COUNT + index_count * estimate.misfit) / (
            _PRIOR_INDEX_COUNT + index_count
        )
        return SizingModel.estimate_size(model, reading, recent_size)

    def project_onto_chord(self, reading: FeatureReading, load_kn: float | None) -> float:
        """Project `reading` onto the chord from the mean at size 0 to the mean at the largest label.

        Returns the coordinate along the chord, which is 0 and 1 at its ends, or NaN if the reading's change
        from size 0 is not aligned with the chord.
        """
        view, (mean, variance) = reading.views[0], self._predict_for_sizing(load_kn)
        is_used, end_index = (
            np.isfinite(view.values) & self.is_informative,
            np.count_nonzero(self._is_calibrated) - 1,
        )
        sd = np.sqrt(variance[end_index] + self._scatter_variance + view.noise + 0.01)
        change, chord = (((values - mean[0]) / sd)[is_used] for values in (view.values, mean[end_index]))
        is_aligned = abs(change @ chord) > _MIN_ALIGNMENT_COSINE * np.linalg.norm(change) * np.linalg.norm(
            chord
        )
        return float(change @ chord / (chord @ chord)) if is_aligned else np.nan

    def _compute_likelihood(self, reading: FeatureReading, load_kn: float | None) -> SizeLikelihood | None:
        view = reading.views[0]
        is_observed = np.isfinite(view.values)
        if not is_observed.any():
            return None
        noise = np.where(is_observed, view.noise, np.inf)
        mean, model_variance = (moment[:, is_observed] for moment in self._predict_for_sizing(load_kn))
        variance = model_variance + self.compute_reading_variance(noise)[:, is_observed]
        squared_residuals = (view.values[is_observed] - mean) ** 2 / variance
        nu = STUDENT_DEGREES_OF_FREEDOM
        cost = (np.log(variance) + (nu + 1) * np.log1p(squared_residuals / nu)).sum(axis=1) / 2
        misfit_columns = (
            self.is_informative[is_observed] if self.is_informative[is_observed].any() else slice(None)
        )
        misfit = squared_residuals[:, misfit_columns].mean(axis=1)
        # Far from the labels any reading fits, so one counts as a larger size only if it is along the chord.
        coordinate = self.project_onto_chord(reading, load_kn)
        power_ratio = np.full(len(misfit), max(coordinate, 1e-9) ** -2 if coordinate > 0 else np.inf)
        log_likelihood = -cost / self._get_correlation_inflation(noise) / self._misfit_inflation
        return SizeLikelihood(log_likelihood, misfit, power_ratio, self._label_sd)

    def _predict_for_sizing(self, load_kn: float | None = None) -> tuple[Floats, Floats]:
        """Return the mean of `predict`, and the variance under `SIZING_DISCREPANCY`, cached by load."""
        cell, cache = self._get_load_cell(load_kn), self._curves_by_load_cell
        if cell not in cache:
            if len(cache) * len(self.grid.sizes) * len(self._whitened_values) > _MAX_CACHED_CURVE_VALUES:
                cache.clear()
            cache[cell] = self._compute_curves(cell, SIZING_DISCREPANCY)
        return cache[cell]

    def _get_load_cell(self, load_kn: float | None) -> int:
        return round(normalize_load(load_kn, self._calibrated_load_range) * _LOAD_CELL_COUNT)

    def _compute_curves(self, load_cell: int, discrepancy: Discrepancy) -> tuple[Floats, Floats]:
        data, sizes = self._data, self.grid.sizes / self.grid.max_labelled_size
        projection = self._project_grid(load_cell / _LOAD_CELL_COUNT)
        mean = np.einsum("pgn,pn->gp", projection, self._whitened_values)
        prior_variance = self._hyperparameters.compute_prior_variance(sizes, data.points.source_count)
        variance = np.maximum(prior_variance - np.vecdot(projection, projection), 1e-12).T.copy()
        measured_sizes = data.points.size[~data.is_simulated]
        variance += compute_few_state_variance(
            sizes, mean, measured_sizes, self._scatter_variance, discrepancy
        )
        return mean, variance

    def _get_correlation_inflation(self, noise: Floats) -> float:
        """Return the variance of the size estimate divided by its variance under independent indices.

        `noise` (indices,) is infinite for a missing index. The result is at least 1, and is cached.
        """
        key, cache = noise.tobytes(), self._inflation_by_noise
        if key not in cache:
            if len(cache) > _MAX_CACHED_NOISE_VECTORS:
                cache.clear()
            mean, model_variance = self._predict_for_sizing()
            model_variance = model_variance + self._scatter_variance
            noise_variance = np.nan_to_num(noise, posinf=0) * self._noise_ratio
            slope = np.gradient(mean, self.grid.sizes, axis=0) * np.isfinite(noise)
            weights = slope / (model_variance + noise_variance)
            variance = self._error_correlation.compute_sum_variance(weights * np.sqrt(model_variance))
            variance += self._replicates.correlation.compute_sum_variance(weights * np.sqrt(noise_variance))
            ratio = variance / np.maximum(np.vecdot(weights, slope), 1e-300)
            cache[key] = max(float(ratio[self._is_calibrated].mean()), 1.0)
        return cache[key]

    def _project_grid(self, load: float) -> Floats:
        """Return the covariance (indices, sizes, n) of the grid at normalised `load` with whitened rows."""
        grid = CurvePoints.from_sizes(self.grid.sizes / self.grid.max_labelled_size, load)
        common, deviation = self._hyperparameters.compute_components(grid, self._data.points)
        common_factor, deviation_factor = self._hyperparameters.factors.T[:2, :, None, None] ** 2
        covariance = common_factor * common + deviation_factor * deviation + ~self._data.is_simulated
        return np.asarray(covariance @ self._whitening.mT)

    def _propagate_label_error(self, size_sd: Floats) -> Floats:
        """Return the size error (sizes,) due to the labels' errors `size_sd` (n,).

        A label's error shifts every index alike, so it does not decrease with the number of indices.
        """
        if not size_sd.any():
            return np.zeros(len(self.grid.sizes))
        weights = self._project_grid(0.0) @ self._whitening
        return np.asarray(np.sqrt(np.median(weights**2 @ size_sd**2, axis=0)))

    def _compute_common_gain_error(self) -> Floats:
        """Return the size error (sizes,) due to a gain that scales the change of every index alike.

        The contact of the crack faces varies between inspections, which causes such a gain. It resembles a
        change of size, and few states cannot distinguish it from curvature of the calibration curve.
        """
        mean, variance = self._predict_for_sizing()
        slope = np.gradient(mean, self.grid.sizes, axis=0)
        weights = slope / (variance + self._scatter_variance + np.median(self._data.noise, axis=1))
        size_per_gain = np.abs(np.vecdot(weights, mean - mean[0])) / (np.vecdot(weights, slope) + 1e-300)
        prior_weight = _COMMON_GAIN_DEGREES_OF_FREEDOM / (
            _COMMON_GAIN_DEGREES_OF_FREEDOM + self._error_correlation.degrees_of_freedom
        )
        return np.asarray(
            _COMMON_GAIN_SD
            * np.sqrt(prior_weight)
            * np.minimum(size_per_gain, 2 * self.grid.max_labelled_size)
        )

    def _estimate_error_correlation(self) -> ErrorCorrelation:
        """Estimate the correlation of the indices' errors by cross-validation.

        Each fold is one row of the monitored specimen or, if it has fewer than two, one whole specimen.
        """
        points = self._data.points
        precision = self._whitening.mT @ self._whitening
        alpha = np.einsum("pji,pj->pi", self._whitening, self._whitened_values)
        folds = [np.array([row]) for row in np.flatnonzero(points.is_monitored)]
        if len(folds) < 2:
            specimens = np.unique(points.source[~self._data.is_simulated])
            folds = [np.flatnonzero(points.source == specimen) for specimen in specimens]
        errors = []
        for fold in folds:
            covariance = np.linalg.inv(precision[:, fold[:, None], fold])
            errors.append(
                np.vecdot(covariance, alpha[:, None, fold]) / np.einsum("pii->pi", covariance) ** 0.5
            )
        return ErrorCorrelation.from_errors(np.hstack(errors).T, max(len(folds) - 2, 0))

    def _build_training_data(self, examples: Sequence[TrainingExample]) -> IndexTrainingData:
        points = CurvePoints.from_examples(examples, self.grid.max_labelled_size, self._calibrated_load_range)
        values, noise = stack_views([example.reading.views[0] for example in examples])
        size_sd = np.array([example.size_sd for example in examples])
        is_simulated = np.array([example.source in self._simulated_sources for example in examples])
        return IndexTrainingData(
            points, values.T, noise.T + (size_sd / self.grid.max_labelled_size) ** 2, is_simulated
        )
