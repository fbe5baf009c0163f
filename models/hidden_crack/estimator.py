"""The default estimator: Bayesian comparison of a semi-elliptical crack with no crack.

The noise covariance, a strain offset and the crack plane are inferred with the crack.
"""

import numpy as np
from scipy.special import expit

from lambwatch.models.errors import DataError
from lambwatch.models.hidden_crack.crack_pair import CRACK_COLUMNS, sample_crack_pairs
from lambwatch.models.hidden_crack.goodness_of_fit import compute_lack_of_fit_p_value
from lambwatch.models.hidden_crack.importance_sampling import MAX_ITERATIONS, WeightedSamples
from lambwatch.models.hidden_crack.posterior import PosteriorFit, PosteriorFitter
from lambwatch.models.hidden_crack.prior import CrackPrior, ShapePrior
from lambwatch.models.hidden_crack.reduced_basis import MAX_DEPTH_RATIO, CrackFamily, make_ellipses
from lambwatch.models.hidden_crack.result import (
    CrackEstimate,
    Outline,
    compute_interval,
    compute_size_interval,
)
from lambwatch.models.hidden_crack.strain_field import MIN_STRAIN_POINTS, StrainCells, StrainField

_MAX_DISTANCE_THICKNESSES = 2.5
"""Points further than this from the crack plane are excluded."""
_OTHER_PLANE_LOG_ODDS = np.log(0.01)
"""The log prior odds of a plane that is found in the data, against the expected plane."""
_DETECTABLE_SIGNAL_TO_NOISE = 6.0
"""The signal-to-noise ratio at which a crack is nearly always detected."""
_DETECTION_SAMPLE_COUNT = 800
_MISFIT_P_VALUE, _GOOD_FIT_P_VALUE = 1e-3, 0.02
_BRIEF_PAIR_ITERATIONS = 5


class HiddenCrackEstimator:
    """Estimates cracks from strain fields of the bar of `family`. Reusable for any number of fields.

    `shape="fatigue"` uses a prior on the aspect ratio that follows from Paris's law.
    """

    def __init__(self, family: CrackFamily, shape: ShapePrior = "any") -> None:
        self.family, self.bar = family, family.bar
        self._fitter = PosteriorFitter(family, CrackPrior(shape))

    def estimate(
        self, field: StrainField, applied_microstrain: float, plane_mm: float = 0.0
    ) -> CrackEstimate:
        """Return the posterior summary for `field`, measured at a tension of `applied_microstrain`.

        `plane_mm` is the z at which a crack is expected; other planes are also searched. Raises `DataError`
        if the field is invalid or has no point near that plane.
        """
        field = field.validate(self.bar, applied_microstrain)
        cells = StrainCells.from_field(field, self.bar)
        max_distance_mm = _MAX_DISTANCE_THICKNESSES * self.bar.thickness_mm

        def fit_near_plane(z_mm: float) -> PosteriorFit:
            is_near = np.abs(field.z_mm - z_mm) <= max_distance_mm
            nearby_cells = (
                cells
                if is_near.all() or is_near.sum() < MIN_STRAIN_POINTS
                else StrainCells.from_field(field.select_points(is_near), self.bar)
            )
            return self._fitter.fit(nearby_cells, applied_microstrain, z_mm)

        if not np.abs(field.z_mm - plane_mm).min() <= max_distance_mm:
            raise DataError(
                f"z runs from {field.z_mm.min():g} to {field.z_mm.max():g} mm, "
                f"so no point is within {max_distance_mm:g} mm of the expected crack plane at {plane_mm:g} mm"
            )
        expected_fit = fit_near_plane(plane_mm)
        if (alternative_plane_mm := self._fitter.find_alternative_plane_mm(cells, plane_mm)) is not None:
            alternative_fit = fit_near_plane(alternative_plane_mm)
            if alternative_fit.log_odds + _OTHER_PLANE_LOG_ODDS > max(expected_fit.log_odds, 0):
                return self._summarize_fit(alternative_fit, alternative_fit.log_odds + _OTHER_PLANE_LOG_ODDS)
        return self._summarize_fit(expected_fit, expected_fit.log_odds)

    def _summarize_fit(self, fit: PosteriorFit, log_odds: float) -> CrackEstimate:
        bar, parameters, probabilities = self.bar, fit.samples.parameters, fit.samples.probabilities
        cracks, probability = make_ellipses(bar, parameters), float(expit(log_odds))
        depth_mm = compute_size_interval(np.asarray(cracks.depth_mm), probabilities, probability)
        fit_p_value = self._compute_fit_p_value(fit)
        pairs = self._find_crack_pairs(fit, fit_p_value)
        return CrackEstimate(
            probability=probability,
            depth_mm=depth_mm,
            width_mm=compute_size_interval(cracks.compute_width_mm(bar.width_mm), probabilities, probability),
            area_mm2=compute_size_interval(cracks.compute_area_mm2(bar.width_mm), probabilities, probability),
            centre_mm=compute_interval(np.asarray(cracks.centre_mm), probabilities),
            plane_mm=compute_interval(fit.plane_mm + bar.thickness_mm * parameters[:, 3], probabilities),
            outline=Outline.from_samples(bar, cracks, probabilities),
            misfit_reason=self._describe_pairs(pairs)
            if pairs
            else self._find_misfit_reason(fit_p_value, depth_mm.estimate),
            pair_outlines=self._compute_pair_outlines(pairs) if pairs else (),
            visible_depth_mm=self._compute_detection_limit_mm(fit),
            noise=fit.noise,
        )

    def _compute_fit_p_value(self, fit: PosteriorFit) -> float:
        """Return the p-value of the lack-of-fit test of the best single crack."""
        best_parameters, likelihood = fit.samples.best_parameters, fit.likelihood
        (residual_squares,), _ = likelihood.compute_residual_squares(
            self.family.compute_coefficients(best_parameters[None, :3]), best_parameters[3:]
        )
        return compute_lack_of_fit_p_value(
            likelihood,
            min(residual_squares, likelihood.total_squares),
            likelihood.find_nearest_plane(best_parameters[3]),
        )

    def _find_crack_pairs(self, fit: PosteriorFit, fit_p_value: float) -> WeightedSamples | None:
        """Return the posterior of two cracks if the field favours two over one, or else None."""
        # If one crack fits well, a narrow mode that takes many iterations to find cannot have more evidence.
        max_iterations = _BRIEF_PAIR_ITERATIONS if fit_p_value > _GOOD_FIT_P_VALUE else MAX_ITERATIONS
        # Two shallow cracks resemble a trend in z, so they are also tried without one when a trend fits best.
        for background in fit.backgrounds:
            # One crack approximates the field of two, so two are implausible wherever one is.
            if background.samples.log_evidence <= 0:
                continue
            pairs = sample_crack_pairs(self._fitter, background, max_iterations)
            if pairs and pairs.log_evidence > background.log_total_evidence:
                return pairs
        return None

    def _compute_pair_outlines(self, pairs: WeightedSamples) -> tuple[Outline, ...]:
        return tuple(
            Outline.from_samples(
                self.bar, make_ellipses(self.bar, pairs.parameters[:, columns]), pairs.probabilities
            )
            for columns in CRACK_COLUMNS
        )

    def _describe_pairs(self, pairs: WeightedSamples) -> str:
        left_mm, right_mm = (
            np.average(
                make_ellipses(self.bar, pairs.parameters[:, columns]).centre_mm, weights=pairs.probabilities
            )
            for columns in CRACK_COLUMNS
        )
        return f"there seem to be two cracks, near x = {left_mm:.1f} and {right_mm:.1f} mm"

    def _find_misfit_reason(self, fit_p_value: float, depth_mm: float) -> str | None:
        """Return the reason that the best semi-ellipse does not describe the field, or None if it does."""
        if fit_p_value < _MISFIT_P_VALUE:
            return "no single semi-elliptical crack explains the field"
        if depth_mm > 0.97 * MAX_DEPTH_RATIO * self.bar.thickness_mm:
            return "the crack may be deeper than the maximum depth of the model"
        return None

    def _compute_detection_limit_mm(self, fit: PosteriorFit) -> float | None:
        """Return the smallest reliably detected depth, or None if it exceeds half the thickness."""
        parameters = self._fitter.prior_samples[:_DETECTION_SAMPLE_COUNT]
        _, power = fit.likelihood.compute_residual_squares(
            self._fitter.prior_coefficients[:_DETECTION_SAMPLE_COUNT], parameters[:, 3]
        )
        depth_bins = np.argsort(parameters[:, 1]).reshape(16, -1)
        log_signal_to_noise = np.maximum.accumulate(
            np.log(np.quantile(power[depth_bins], 0.15, axis=1) + 1e-30) / 2
        )
        depth_ratio = float(
            np.interp(
                np.log(_DETECTABLE_SIGNAL_TO_NOISE),
                log_signal_to_noise,
                expit(parameters[depth_bins, 1]).mean(axis=1),
            )
        )
        return depth_ratio * self.bar.thickness_mm if depth_ratio < 0.5 else None
