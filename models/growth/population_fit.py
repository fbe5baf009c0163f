"""Fits a `Population` to the crack histories of reference specimens."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy  # Subpackages load lazily, which keeps start-up fast.

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.growth.history import CrackHistory
from lambwatch.models.growth.knots import MAX_SEGMENT_COUNT, select_knots
from lambwatch.models.growth.paris_law import ParisLaw
from lambwatch.models.growth.population import DEFAULT_SCATTER_SDS, Population
from lambwatch.models.growth.segments import SegmentObservations, Segments

_LOG_VARIANCE_SD = 2.5


def fit_population(histories: Sequence[CrackHistory], law: ParisLaw) -> Population:
    """Return the population with the maximum a posteriori scatter variances for `histories`.

    Specimens whose crack shrinks or shows no significant growth are excluded, and `specimen_count` counts the
    others. Raises `DataError` if none remains.
    """
    specimen_knots = [select_knots(history) for history in histories if len(history) > 1]
    specimens = [
        SegmentObservations.from_knots(law, specimen)
        for specimen in specimen_knots
        if specimen.segment_count and not specimen.earlier_peak_mm
    ]
    if not specimens:
        raise DataError("no reference specimen has a crack that grows by more than its sizes' scatter")
    size_range_mm = (
        min(observations.start_mm[0] for observations in specimens),
        max(observations.end_mm[-1] for observations in specimens),
    )
    law.geometry.validate_size(size_range_mm[0], "the reference specimens' smallest size")
    population = Population(
        law, len(specimens), (float(np.log(size_range_mm[0])), float(np.log(size_range_mm[1])))
    )
    likelihood = _MarginalLikelihood(population, specimens)
    prior_mean = 2 * np.log(DEFAULT_SCATTER_SDS)

    def compute_cost(log_variances: Floats) -> tuple[float, Floats]:
        value, gradient, _ = likelihood(np.exp(log_variances))
        prior_score = (log_variances - prior_mean) / _LOG_VARIANCE_SD
        return value + prior_score @ prior_score / 2, gradient * np.exp(
            log_variances
        ) + prior_score / _LOG_VARIANCE_SD

    bounds = [(log_variance - 10, log_variance + 8) for log_variance in prior_mean]
    optimum = scipy.optimize.minimize(
        compute_cost, prior_mean, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}
    )
    return replace(population, variances=np.exp(optimum.x), shared_posterior=likelihood(np.exp(optimum.x))[2])


class _MarginalLikelihood:
    """The likelihood of the scatter variances, with the shared coefficients integrated out.

    Every specimen is padded to `MAX_SEGMENT_COUNT` segments, so that the linear algebra is batched.
    """

    def __init__(self, population: Population, specimens: list[SegmentObservations]) -> None:
        padded_count, bases = MAX_SEGMENT_COUNT, []
        self.values = np.zeros((len(specimens), padded_count))
        self.error_covariance = np.tile(np.eye(padded_count), (len(specimens), 1, 1))
        self.components = np.zeros((len(DEFAULT_SCATTER_SDS), len(specimens), padded_count, padded_count))
        for index, observations in enumerate(specimens):
            segments = Segments.from_sizes(
                population.law, observations.start_mm, observations.end_mm, observations.log_load
            )
            segment_count = len(observations.values)
            (
                self.values[index, :segment_count],
                self.error_covariance[index, :segment_count, :segment_count],
            ) = observations.values, observations.error_covariance
            self.components[:, index, :segment_count, :segment_count] = population.compute_scatter_components(
                segments
            )
            bases.append(
                np.pad(population.compute_basis(segments), ((0, padded_count - segment_count), (0, 0)))
            )
        self.basis = np.array(bases)

    def __call__(self, variances: Floats) -> tuple[float, Floats, tuple[Floats, Floats]]:
        """Return the negative log likelihood, its gradient, and the posterior of the shared coefficients."""
        covariance = self.error_covariance + np.tensordot(variances, self.components, 1)
        inverse = np.linalg.inv(covariance)
        weighted_basis = inverse @ self.basis
        precision = np.eye(self.basis.shape[2]) + np.tensordot(self.basis, weighted_basis, ((0, 1), (0, 1)))
        shared_covariance = np.asarray(np.linalg.inv(precision), float)
        mean = shared_covariance @ np.tensordot(self.values, weighted_basis, 2)
        residual = self.values - self.basis @ mean
        weighted_residual = inverse @ residual[:, :, None]
        log_determinant = np.linalg.slogdet(covariance)[1].sum() + np.linalg.slogdet(precision)[1]
        cost = (np.vdot(residual, weighted_residual) + mean @ mean + log_determinant) / 2
        covariance_gradient = (
            inverse
            - weighted_basis @ shared_covariance @ weighted_basis.mT
            - weighted_residual @ weighted_residual.mT
        )
        return (
            float(cost),
            np.tensordot(self.components, covariance_gradient, 3) / 2,
            (mean, shared_covariance),
        )
