"""The posterior of one view's features, and the errors of its labels. None of it depends on the load."""

from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.sizing.covariance import CurvePoints
from lambwatch.models.sizing.feature_matrix import FeatureMatrix, ViewTrainingData
from lambwatch.models.sizing.waveform_hyperparameters import WARP_LOG_SD, ViewHyperparameters

# The weight, in pairs of rows, of the prior on the effective feature count.
_PRIOR_PAIR_COUNT = 6.0
# However many features there are, this fraction of their error is along the curve, like a change of size.
_TANGENTIAL_ERROR_FRACTION = 0.02
_MIN_CROSS_VALIDATION_SIZES = 3
# Leaving out a label whose neighbours span more than this fraction of the range would test the kernel's
# interpolation, not the label.
_MAX_LABEL_GAP = 0.35
_FINITE_DIFFERENCE_STEP = 0.01


class ViewPosterior:
    """The training rows `data` of one view, factored under `hyperparameters`.

    Attributes:
        effective_feature_count: The number of features whose errors count as independent.
    """

    def __init__(self, data: ViewTrainingData, hyperparameters: ViewHyperparameters) -> None:
        self.kernel = kernel = hyperparameters.kernel
        self.points = data.points
        self.matrix = FeatureMatrix(data, kernel, hyperparameters.scale)
        if not self.points.is_monitored.any():
            self.kernel = replace(
                kernel, monitored_scatter=max(kernel.monitored_scatter, kernel.source_scatter)
            )
        self.effective_feature_count = _estimate_effective_feature_count(self.matrix)

    def compute_unmodelled_size_variance(self, sizes: Floats) -> Floats:
        """Return the variance of an estimate at normalised `sizes` that no reading's misfit can show."""
        min_size = self.points.size[self.points.size > 0].min()
        variance = self._excess_label_variance * np.minimum(sizes / min_size, 1) ** 2
        if self.points.source_count:
            variance += self._compute_warp_variance(sizes)
        return np.asarray(variance)

    @cached_property
    def _labelled_sizes(self) -> list[float]:
        """0 and the distinct labelled sizes of the monitored specimen, ascending."""
        return sorted({0.0, *self.points.size[self.points.is_monitored].tolist()})

    @cached_property
    def _excess_label_variance(self) -> float:
        """The size variance by which leave-one-out errors along the curve exceed the model's prediction.

        A real crack is measured with error, and its length does not describe it fully. Neither shows in the
        misfit of a reading, so it is estimated here, once enough labels have a close neighbour on each side.
        The errors and slopes are linear combinations of the rows, so the Gram matrix gives their products.
        """
        points, matrix, sizes = self.points, self.matrix, self._labelled_sizes
        tested_sizes = {
            size
            for lower, size, upper in zip(sizes, sizes[1:], sizes[2:], strict=False)
            if upper - lower < _MAX_LABEL_GAP * sizes[-1]
        }
        if len(tested_sizes) < _MIN_CROSS_VALIDATION_SIZES:
            return 0.0
        rows = np.nonzero(points.is_monitored & [size in tested_sizes for size in points.size.tolist()])[0]
        size, load, source = points.size[rows], points.load[rows], points.source[rows]
        upper_covariance, lower_covariance = (
            self.kernel.compute_covariance(
                CurvePoints(np.abs(size + step), load, source), points, points.source_count
            )
            for step in (_FINITE_DIFFERENCE_STEP, -_FINITE_DIFFERENCE_STEP)
        )
        precision = matrix.whitening.T @ matrix.whitening
        errors = precision[rows] / precision[rows, rows, None]
        slopes = (upper_covariance - lower_covariance) @ precision / (2 * _FINITE_DIFFERENCE_STEP)
        slope_products = slopes @ matrix.gram
        squared_slopes = np.maximum(np.vecdot(slope_products, slopes), 1e-300)
        tangential_squares = np.vecdot(slope_products, errors) ** 2 / squared_slopes
        expected_squares = np.vecdot(errors @ matrix.gram, errors) / max(self.effective_feature_count, 1e-300)
        expected_squares += 1.5 * squared_slopes * matrix.size_sd[rows] ** 2
        return max(float((tangential_squares - expected_squares).sum() / squared_slopes.sum()), 0.0)

    def _compute_warp_variance(self, sizes: Floats) -> Floats:
        """Return the size variance (sizes,) that comes from relying on the sources between distant labels.

        The warp from the sources is one smooth function, and no label tests it inside a wide gap.
        """
        variance, max_gap = np.zeros(len(sizes)), _MAX_LABEL_GAP * float(self.points.size.max())
        for low, high in pairwise(self._labelled_sizes):
            if (excess_gap := high - low - max_gap) > 0:
                bridge = np.maximum((sizes - low) * (high - sizes), 0)
                variance += (WARP_LOG_SD * excess_gap / (high - low)) ** 2 * bridge
        return variance


def _estimate_effective_feature_count(matrix: FeatureMatrix) -> float:
    """Estimate how many features have independent errors, from the angles between the whitened rows.

    Independent random vectors in d dimensions have a mean squared cosine of 1 / d.
    """
    products = matrix.whitening @ matrix.gram @ matrix.whitening.T
    inverse_squared_norms = 1 / np.maximum(products.diagonal(), 1e-150)
    np.fill_diagonal(products, 0.0)
    cosine_squares = (products**2).dot(inverse_squared_norms).dot(inverse_squared_norms) / 2
    pair_count = len(products) * (len(products) - 1) / 2
    prior_squares = _PRIOR_PAIR_COUNT / max(matrix.selected_count, 1) ** 0.5
    mean_square = (cosine_squares + prior_squares) / (pair_count + _PRIOR_PAIR_COUNT)
    return float(min(1 / (mean_square + _TANGENTIAL_ERROR_FRACTION), matrix.selected_count))
