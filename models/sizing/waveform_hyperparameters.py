"""Fit the hyperparameters of one view of `WaveformSizingModel`: one kernel, and a scale for each feature."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.gp.linalg import whiten_in_place
from lambwatch.models.scheduling import IterationCallback
from lambwatch.models.sizing.covariance import (
    KERNEL_FIELDS,
    CurveKernel,
    CurvePoints,
    compute_observed_covariances,
)
from lambwatch.models.sizing.feature_matrix import FeatureMatrix, ViewTrainingData, sum_columns

RHO_LOG_SD, WARP_LOG_SD = 0.2, 0.15
"""The prior standard deviations of log(rho), and of log(warp) and log(warp_power)."""

# Features are strongly correlated, so at most this many count as independent against the priors.
_MAX_INDEPENDENT_FEATURES = 20
# Inspections closer than this fraction of the size range count as replicates.
_REPLICATE_DISTANCE = 0.03
_PRIOR_KERNEL = CurveKernel(onset=0.05)
# In prior standard deviations.
_MAX_SCORE, _FINITE_DIFFERENCE_STEP = 4.0, 1e-6


@dataclass(frozen=True, eq=False)
class ViewHyperparameters:
    """The `kernel` of a view, and the `scale` (features,) that gives its features similar errors."""

    kernel: CurveKernel
    scale: Floats


def estimate_feature_scales(data: ViewTrainingData) -> Floats:
    """Return the scale (features,) of each feature, from its mean square."""
    row_counts, _, square_sums = sum_columns(data.stack_values())
    mean_square = square_sums / np.maximum(row_counts, 1)
    # A few rows estimate one feature's scale poorly, so it is shrunk halfway to the mean of all features.
    overall_mean_square = mean_square[mean_square > 0].mean() if mean_square.any() else 1.0
    return np.asarray(np.sqrt((mean_square + overall_mean_square) / 2))


def fit_view_hyperparameters(
    data: ViewTrainingData, on_iteration: IterationCallback | None = None
) -> ViewHyperparameters:
    """Estimate the feature scales, then the kernel by its posterior mode."""
    scale = estimate_feature_scales(data)
    matrix = FeatureMatrix(data, CurveKernel(), scale)
    kernel = _fit_kernel(matrix, on_iteration) if matrix.selected_count else CurveKernel()
    return ViewHyperparameters(kernel, scale)


def _fit_kernel(matrix: FeatureMatrix, on_iteration: IterationCallback | None) -> CurveKernel:
    """Return the posterior mode for the rows Y of `matrix`, with G = Y Y' / features.

        cost = m (tr(K^-1 G) + log det K) / 2 + z . z / 2
        d cost = m tr((K^-1 - K^-1 G K^-1) dK) / 2 + z . dz

    m is the number of independent features. Each prior is log-normal with `_PRIOR_KERNEL` as its median,
    and z holds the standardised logs. dK is a finite difference, so one factorisation gives the gradient.
    """
    from scipy.optimize import minimize

    gram = matrix.gram / matrix.selected_count
    independent_count = min(matrix.selected_count, _MAX_INDEPENDENT_FEATURES)
    log_sds = _select_prior_log_sds(matrix.points)
    score_to_log = np.array(
        [[sd * (field == name) for field in KERNEL_FIELDS] for name, sd in log_sds.items()]
    )
    # Row 0 is the median, and row i + 1 has one step in z[i].
    steps = _FINITE_DIFFERENCE_STEP * np.eye(len(log_sds) + 1, len(log_sds), -1)
    medians = _PRIOR_KERNEL.parameters * np.exp(steps @ score_to_log)

    def compute_cost(z: Floats) -> tuple[float, Floats]:
        if on_iteration:
            on_iteration()
        covariances = compute_observed_covariances(
            medians * np.exp(z @ score_to_log), matrix.points, matrix.noise, matrix.size_sd
        )
        differences = (covariances[1:] - covariances[0]).reshape(len(z), -1)
        whitening = whiten_in_place(covariances[:1])[0]
        precision = whitening.T @ whitening
        weighted_gram = precision @ gram
        cost = weighted_gram.trace() / 2 - np.log(whitening.diagonal()).sum()
        gradient = (
            differences @ (precision - weighted_gram @ precision).ravel() / (2 * _FINITE_DIFFERENCE_STEP)
        )
        return float(independent_count * cost + z @ z / 2), independent_count * gradient + z

    bounds = [(-_MAX_SCORE, _MAX_SCORE)] * len(log_sds)
    z = minimize(compute_cost, np.zeros(len(log_sds)), method="L-BFGS-B", jac=True, bounds=bounds, tol=1e-6).x
    return CurveKernel(*(medians[0] * np.exp(z @ score_to_log)).tolist())


def _select_prior_log_sds(points: CurvePoints) -> dict[str, float]:
    """Return the prior sd of the log of each `CurveKernel` field that `points` can identify."""
    monitored_sizes = np.sort(points.size[points.is_monitored])
    log_sds = {"amplitude": 1.5, "deviation_length": 0.6, "slope": 1.0, "onset": 1.5}
    if len(monitored_sizes):
        # Only inspections at nearly the same size can distinguish scatter from a rough curve.
        has_replicates = np.count_nonzero(np.diff(monitored_sizes) < _REPLICATE_DISTANCE) > 1
        log_sds["monitored_scatter"] = 1.5 if has_replicates else 0.3
    if points.source_count:
        log_sds |= {"length": 0.6, "deviation_amplitude": 0.5, "source_scatter": 1.5}
    if points.source_count and len(monitored_sizes):
        log_sds |= {"rho": RHO_LOG_SD, "warp": WARP_LOG_SD, "warp_power": WARP_LOG_SD}
    if points.load.any():
        log_sds["load_length"] = 1.0
    return log_sds
