"""The features of one view as a function of size, and the likelihood of a new reading along that curve.

At size a, the features are mean(a) plus an error whose variance is the sum of the posterior variance, the
scatter between inspections and the reading's known noise. The errors of hundreds of features are correlated,
so the likelihood uses an effective feature count estimated from the training rows. It is Student's t, so that
a reading far from the curve gets a wider interval.
"""

from functools import cached_property

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.jit import jit_holding_gil
from lambwatch.models.sizing.covariance import CurvePoints
from lambwatch.models.sizing.training_data import FeatureView
from lambwatch.models.sizing.view_posterior import ViewPosterior
from lambwatch.models.sizing.waveform_hyperparameters import RHO_LOG_SD
from lambwatch.models.vector_math import compute_log

_STUDENT_DEGREES_OF_FREEDOM = 2.0
_MAX_CACHED_MASKS = 32
_NO_COLUMNS = np.zeros(0, np.int64)


class CalibrationCurve:
    """The `posterior` of one view's features for the monitored specimen, at the points `grid`."""

    def __init__(self, posterior: ViewPosterior, grid: CurvePoints) -> None:
        self._posterior, self._matrix, self._sizes = posterior, posterior.matrix, grid.size
        whitening, source_count = self._matrix.whitening, posterior.points.source_count
        covariance, prior = posterior.kernel.compute_moments(posterior.points, grid, source_count)
        # Shape (rows, sizes): the mean at each size is a linear combination of the rows.
        self._weights = whitening.T @ (whitening @ covariance)
        self._label_variance = self._matrix.size_sd**2 @ self._weights**2
        # A label's error moves the features only along the curve. It is therefore removed from the feature
        # variance here, and added to the size interval through `label_sd`.
        explained_variance = _dot_columns(self._weights, covariance) + prior.slope * self._label_variance
        self._model_variance = np.maximum(prior.deviation + prior.common - explained_variance, 0)
        self._variance = self._model_variance + prior.scatter
        self._gain_variance = np.zeros(len(grid.size))
        if source_count:
            # Until the specimen's labels constrain it, the gain of its whole response is as uncertain as rho.
            self._gain_variance = RHO_LOG_SD**2 * np.minimum(self._model_variance / prior.deviation, 1)
        self._squared_norms_by_mask: dict[bytes, Floats] = {}

    @cached_property
    def label_sd(self) -> Floats:
        """The normalised standard deviation that errors in the labels add to a size estimate, (sizes,)."""
        unmodelled_variance = self._posterior.compute_unmodelled_size_variance(self._sizes)
        return np.asarray(np.sqrt(self._label_variance + unmodelled_variance))

    @cached_property
    def relative_error(self) -> Floats:
        """The rms error of the predicted features divided by their expected rms, (sizes,)."""
        kernel = self._posterior.kernel
        # The scatter of a source is detail that the kernel does not resolve, and the specimen has it too.
        error_variance = self._model_variance + (kernel.source_scatter * kernel.amplitude) ** 2
        mean_square = self._get_squared_norms(_NO_COLUMNS) / max(self._matrix.selected_count, 1)
        return np.asarray(np.sqrt(error_variance / (error_variance + mean_square)))

    def predict(self, features: slice) -> tuple[Floats, Floats]:
        """Return the noise-free mean and variance, both (sizes, features). Unselected features are NaN."""
        scale = np.where(self._matrix.is_selected[features], self._matrix.scale[features], np.nan)
        mean = self._weights.T @ self._matrix.values[:, features]
        mean *= scale
        return mean, np.outer(self._model_variance, scale**2)

    def compute_likelihood(self, view: FeatureView, out: Floats) -> bool:
        """Write `log_likelihood`, `misfit` and `power_ratio` of a `SizeLikelihood` to `out` (3, sizes).

        Returns False, and writes nothing, if `view` has none of the selected features.
        """
        row_products, power, noise, observed_count, missing_columns = self._matrix.project_reading(view)
        if not observed_count:
            return False
        observed_fraction = observed_count / self._matrix.selected_count
        effective_count = max(self._posterior.effective_feature_count * observed_fraction, 1.0)
        _compute_student_likelihood(
            power,
            row_products,
            self._weights,
            self._get_squared_norms(missing_columns),
            self._variance,
            noise,
            self._gain_variance,
            observed_count,
            effective_count,
            out,
        )
        return True

    def _get_squared_norms(self, missing_columns: Ints) -> Floats:
        """Return the squared norm (sizes,) of the mean without the features `missing_columns`, cached."""
        key, cache = missing_columns.tobytes(), self._squared_norms_by_mask
        if key not in cache:
            if len(cache) > _MAX_CACHED_MASKS:
                cache.clear()
            gram = self._matrix.compute_observed_gram(missing_columns)
            cache[key] = _dot_columns(gram @ self._weights, self._weights)
        return cache[key]


def _dot_columns(a: Floats, b: Floats) -> Floats:
    """Return the dot product of each column of `a` with the same column of `b`."""
    return np.asarray(np.einsum("ng,ng->g", a, b))


@jit_holding_gil
def _compute_student_likelihood(
    power: float,
    row_products: Floats,
    weights: Floats,
    squared_norms: Floats,
    curve_variance: Floats,
    noise: float,
    gain_variance: Floats,
    observed_count: int,
    effective_count: float,
    out: Floats,
) -> None:
    """Fill `out` for `CalibrationCurve.compute_likelihood`.

    With y the reading and mu the mean at one size, `power` is y . y, `row_products` @ `weights` is y . mu and
    `squared_norms` is mu . mu. The residual y - mu has the scale matrix S = s I + gain_variance mu mu', where
    variance = `curve_variance` + `noise`, m = `effective_count` and s = variance * observed_count / m. With
    nu degrees of freedom and r^2 = (y - mu)' S^-1 (y - mu):

        -2 log L = m log(variance) + log(1 + gain_variance mu . mu / s) + (nu + m) log(1 + r^2 / nu)
    """
    nu, products = _STUDENT_DEGREES_OF_FREEDOM, np.zeros(len(squared_norms))
    for row in range(len(weights)):
        row_product = row_products[row]
        for i in range(len(products)):
            products[i] += row_product * weights[row, i]
    for i in range(len(products)):
        variance, product, squared_norm = curve_variance[i] + noise, products[i], squared_norms[i]
        inverse_s = effective_count / (variance * observed_count)
        determinant_ratio = 1 + gain_variance[i] * squared_norm * inverse_s
        gain_correction = (product - squared_norm) ** 2 * gain_variance[i] * inverse_s / determinant_ratio
        r_squared = max(power - 2 * product + squared_norm - gain_correction, 0.0) * inverse_s
        cost = effective_count * compute_log(variance) + compute_log(determinant_ratio)
        cost += (nu + effective_count) * compute_log(1 + r_squared / nu)
        out[0, i], out[1, i], out[2, i] = (
            -cost / 2,
            r_squared / effective_count,
            squared_norm / (power + 1e-300),
        )
