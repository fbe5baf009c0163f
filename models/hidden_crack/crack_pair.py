"""The Bayes factor of two separate cracks in one plane against one crack.

A pair has seven parameters: the three of the left crack, the plane's shift, and the three of the right crack.
Its field is the sum of the two cracks' fields. Their interaction mainly amplifies that sum, and slightly
larger cracks have the same effect.
"""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.hidden_crack.bar import Bar
from lambwatch.models.hidden_crack.importance_sampling import WeightedSamples, sample_posterior
from lambwatch.models.hidden_crack.posterior import BackgroundFit, PosteriorFitter
from lambwatch.models.hidden_crack.prior import CrackPrior
from lambwatch.models.hidden_crack.reduced_basis import make_ellipses

CRACK_COLUMNS = _LEFT_COLUMNS, _RIGHT_COLUMNS = slice(0, 3), slice(4, 7)
"""The columns of each crack's parameters."""

_MIN_SIGNAL_TO_NOISE = 3.0
"""A pair with a weaker crack is indistinguishable from one crack, so it is excluded from the hypothesis."""
_MIN_LIGAMENT_DEPTHS = 0.5
"""Cracks whose ligament is shorter than this fraction of the greater depth act as one crack."""
_SEARCH_CRACK_COUNT = 400
"""The number of prior samples whose pairs are searched for the first proposal."""
_SEED_PAIR_COUNT, _PRIOR_PAIR_COUNT = 40, 400
_BATCH_SIZE, _TARGET_ESS = 500, 60


@dataclass(frozen=True, eq=False)
class _PairPrior:
    """Two cracks from the base density of `crack_prior`, conditional on being separate and detectable.

    The correction favours similar sizes, because both cracks grew under the same load history.
    """

    crack_prior: CrackPrior
    bar: Bar
    min_area_mm2: float
    admissible_probability: float
    mean_similarity: float

    def compute_log_base_density(self, parameters: Floats) -> Floats:
        """Return the log density of `parameters`, shape (samples, 7); -inf for an inadmissible pair."""
        log_density = self.crack_prior.compute_log_base_density(parameters[:, :4])
        log_density += self.crack_prior.compute_log_base_density(parameters[:, _RIGHT_COLUMNS])
        indices = np.flatnonzero(np.isfinite(log_density))
        left, right = parameters[indices, _LEFT_COLUMNS], parameters[indices, _RIGHT_COLUMNS]
        min_area_mm2 = np.minimum(_compute_area_mm2(self.bar, left), _compute_area_mm2(self.bar, right))
        is_admissible = _are_separate(self.bar, left, right) & (min_area_mm2 >= self.min_area_mm2)
        log_density[indices[~is_admissible]] = -np.inf
        return np.asarray(log_density - np.log(self.admissible_probability))

    def compute_log_correction(self, parameters: Floats) -> Floats:
        """Return the log of the prior density over the base density, shape (samples,)."""
        areas_mm2 = (_compute_area_mm2(self.bar, parameters[:, columns]) for columns in CRACK_COLUMNS)
        return np.log(_compute_similarity(*areas_mm2) / self.mean_similarity)


def sample_crack_pairs(
    fitter: PosteriorFitter, fit: BackgroundFit, max_iterations: int
) -> WeightedSamples | None:
    """Sample the posterior of two cracks under the likelihood of `fit`, in at most `max_iterations` batches.

    Returns None if the bar has no room for two cracks that are both above the noise.
    """
    family, bar, likelihood = fitter.family, fitter.family.bar, fit.likelihood
    plane_index = likelihood.find_nearest_plane(fit.samples.best_parameters[3])
    modes = likelihood.basis[plane_index]
    mode_gram = modes.T @ modes
    power = np.vecdot(fitter.prior_coefficients @ mode_gram, fitter.prior_coefficients)
    # The signal grows with the area, which is faster to compute for a new sample.
    area_mm2 = _compute_area_mm2(bar, fitter.prior_samples)
    min_area_mm2 = float(np.quantile(area_mm2, np.mean(power < _MIN_SIGNAL_TO_NOISE**2)))
    is_detectable = area_mm2 >= min_area_mm2
    indices = np.flatnonzero(is_detectable)[:_SEARCH_CRACK_COUNT]
    cracks, coefficients = fitter.prior_samples[indices], fitter.prior_coefficients[indices]
    are_separate = _are_separate(bar, cracks[:, None], cracks)
    left, right = np.nonzero(are_separate)
    if len(left) < _PRIOR_PAIR_COUNT:
        return None

    def compute_log_ratio(parameters: Floats) -> Floats:
        return likelihood.compute_log_ratio(
            family.compute_coefficients(parameters[:, _LEFT_COLUMNS])
            + family.compute_coefficients(parameters[:, _RIGHT_COLUMNS]),
            parameters[:, 3],
        )

    # Few prior samples are near the mode in seven dimensions, but one Gram matrix scores all their pairs.
    squares_change = power[indices] - 2 * coefficients @ (likelihood.data @ modes)
    gram = coefficients @ mode_gram @ coefficients.T
    pair_squares = squares_change[left] + squares_change[right] + 2 * gram[left, right]
    seed_pairs, prior_pairs = (
        np.hstack([cracks[left[pair_indices]], cracks[right[pair_indices], :3]])
        for pair_indices in (
            np.argpartition(pair_squares, _SEED_PAIR_COUNT)[:_SEED_PAIR_COUNT],
            np.random.default_rng(0).integers(len(left), size=_PRIOR_PAIR_COUNT),
        )
    )
    seed_pairs[:, 3] = (seed_pairs[:, 3] + likelihood.shifts[plane_index]) / 2
    prior = _PairPrior(
        fitter.prior,
        bar,
        min_area_mm2,
        admissible_probability=are_separate.mean() * is_detectable.mean() ** 2,
        mean_similarity=_compute_similarity(area_mm2[indices[left]], area_mm2[indices[right]]).mean(),
    )
    return sample_posterior(
        prior,
        prior_pairs,
        compute_log_ratio(prior_pairs),
        compute_log_ratio,
        _BATCH_SIZE,
        _TARGET_ESS,
        seed_parameters=seed_pairs,
        max_iterations=max_iterations,
    )


def _compute_area_mm2(bar: Bar, parameters: Floats) -> Floats:
    return make_ellipses(bar, parameters).compute_area_mm2(bar.width_mm)


def _compute_similarity(left_area_mm2: Floats, right_area_mm2: Floats) -> Floats:
    """Return the squared ratio of the smaller area to the larger."""
    return np.square(np.minimum(left_area_mm2, right_area_mm2) / np.maximum(left_area_mm2, right_area_mm2))


def _are_separate(bar: Bar, left_parameters: Floats, right_parameters: Floats) -> Bools:
    """Return whether a long enough ligament lies between the two mouths. The arguments broadcast."""
    left, right = make_ellipses(bar, left_parameters), make_ellipses(bar, right_parameters)
    ligament_mm = (right.centre_mm - right.half_width_mm) - (left.centre_mm + left.half_width_mm)
    return np.asarray(ligament_mm > _MIN_LIGAMENT_DEPTHS * np.maximum(left.depth_mm, right.depth_mm))
