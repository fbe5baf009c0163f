"""The posterior distribution of one crack near one plane."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.importance_sampling import (
    WeightedSamples,
    generate_lattice,
    sample_posterior,
)
from lambwatch.models.hidden_crack.likelihood import Likelihood
from lambwatch.models.hidden_crack.model_error import compute_error_covariance, compute_row_errors
from lambwatch.models.hidden_crack.noise import CellGeometry, NoiseModel
from lambwatch.models.hidden_crack.noise_estimation import fit_noise
from lambwatch.models.hidden_crack.prior import MAX_PLANE_SHIFT, CrackPrior
from lambwatch.models.hidden_crack.reduced_basis import CrackFamily
from lambwatch.models.hidden_crack.strain_field import StrainCells

_PLANE_SHIFTS = MAX_PLANE_SHIFT * np.array([-1, -0.75, -0.5, -0.3, -0.13, 0, 0.13, 0.3, 0.5, 0.75, 1])
"""The offsets from the plane, in thicknesses, at which the basis is tabulated."""
_MIN_SIGNAL_MODES = 7
_BATCH_SIZE, _TARGET_ESS = 600, 300
_MAX_EXCLUDED_ROWS, _CELLS_PER_EXCLUDED_ROW = 8, 25
"""Limits on the number of rows whose model error is excluded from the noise."""
_MIN_NOISE, _TREND_SD = 2e-4, 0.1
"""Both are relative to the applied strain. A trend is the change from one end of the field to the other."""
_TREND_LOG_ODDS, _NEGLIGIBLE_LOG_ODDS = np.log(0.02), -3.0


@dataclass(frozen=True, eq=False)
class BackgroundFit:
    """The posterior of one crack on one background: an offset, or an offset and a linear trend."""

    likelihood: Likelihood
    samples: WeightedSamples
    log_total_evidence: float
    """The log evidence of all hypotheses with at most one crack, relative to this background alone."""


@dataclass(frozen=True, eq=False)
class PosteriorFit:
    """The posterior near one plane. `log_odds` is the log Bayes factor of a crack against no crack."""

    likelihood: Likelihood
    samples: WeightedSamples
    noise: NoiseModel
    plane_mm: float
    """The z from which the samples' plane shifts are measured."""
    log_odds: float
    backgrounds: tuple[BackgroundFit, ...]
    """The flat background, and then the trend if it has more evidence."""


class PosteriorFitter:
    """Computes posteriors for the cracks of `family` under `prior`."""

    def __init__(self, family: CrackFamily, prior: CrackPrior) -> None:
        self.family, self.prior = family, prior
        slenderness = family.bar.width_mm / family.bar.thickness_mm
        self.prior_samples = prior.transform_uniform(
            generate_lattice(int(800 * np.clip(slenderness, 2, 4)), 4)
        )
        """Shape (samples, 4). Any contiguous slice also covers the prior evenly."""
        self.prior_coefficients = family.compute_coefficients(self.prior_samples[:, :3])

    def fit(self, cells: StrainCells, applied_microstrain: float, plane_mm: float) -> PosteriorFit:
        """Estimate the noise covariance, whiten the data, and sample the posterior near `plane_mm`."""
        grid, thickness_mm = self.family.grid, self.family.bar.thickness_mm
        table = applied_microstrain * grid.average_over_cells(self.family.basis, *cells.variances_mm2)
        basis = grid.interpolate(
            table, cells.x_mm, cells.z_mm - plane_mm - thickness_mm * _PLANE_SHIFTS[:, None]
        )
        data, coordinates = cells.microstrain, (cells.x_mm, cells.z_mm)
        nuisance_basis = np.column_stack(
            [
                np.ones_like(data),
                *(
                    (coordinate - coordinate.mean()) / np.ptp(coordinate)
                    for coordinate in coordinates
                    if np.ptp(coordinate) > 1e-6
                ),
            ]
        )
        min_noise = _MIN_NOISE * applied_microstrain

        # A preliminary fit removes the crack's signal, so that the noise can be estimated from the residual.
        approximate_noise = np.hypot(np.diff(data).std(), min_noise)
        initial_likelihood = Likelihood(
            _PLANE_SHIFTS, basis / approximate_noise, data / approximate_noise, nuisance_basis[:, :1]
        )
        best_parameters = self._sample_posterior(
            initial_likelihood, len(self.prior_samples) // 2, batch_size=200, target_ess=10
        ).best_parameters
        plane_index = initial_likelihood.find_nearest_plane(best_parameters[3])
        fields = basis @ self.family.compute_coefficients(best_parameters[None, :3])[0]
        # At a higher signal-to-noise ratio, more modes are excluded from the noise, because the detail could
        # come from a crack that is not a semi-ellipse.
        residual_squares, residual_dof = initial_likelihood.fit_unconstrained(
            plane_index, min(basis.shape[2], len(data) // 4)
        )
        log_signal_to_noise = np.log2(
            1
            + np.ptp(fields[plane_index])
            / (approximate_noise * np.sqrt(residual_squares / residual_dof) + min_noise)
        )
        leading_modes = basis[
            plane_index, :, : min(max(_MIN_SIGNAL_MODES, int(3 * log_signal_to_noise)), len(data) // 6)
        ]
        geometry = CellGeometry(cells, thickness_mm)
        nearby_fields = fields[max(plane_index - 1, 0) : plane_index + 2]
        row_errors = compute_row_errors(cells, fields[plane_index], thickness_mm)
        largest_row_errors = row_errors[:, : min(_MAX_EXCLUDED_ROWS, len(data) // _CELLS_PER_EXCLUDED_ROW)]
        noise = fit_noise(
            geometry,
            data,
            np.column_stack([nuisance_basis, *nearby_fields, leading_modes, largest_row_errors]),
        )

        covariance = compute_error_covariance(geometry, fields[plane_index], row_errors, thickness_mm)
        covariance += noise.microstrain**2 * geometry.compute_correlation(noise.kernel).astype(np.float64)
        covariance[np.diag_indices(len(data))] += min_noise**2
        cholesky_factor = cholesky(covariance.T, lower=True, overwrite_a=True, check_finite=False)
        columns = np.vstack([data, *nuisance_basis.T, *basis.transpose(0, 2, 1)]).T
        whitened_columns = solve_triangular(
            cholesky_factor, columns, lower=True, overwrite_b=True, check_finite=False
        ).T
        basis_start = 1 + nuisance_basis.shape[1]
        whitened_basis = (
            whitened_columns[basis_start:].reshape(len(_PLANE_SHIFTS), -1, len(data)).transpose(0, 2, 1)
        )
        nuisance_columns = _TREND_SD * applied_microstrain * whitened_columns[1:basis_start].T
        return self._compare_trend_hypotheses(
            whitened_basis, whitened_columns[0], nuisance_columns, plane_index, noise, plane_mm
        )

    def _compare_trend_hypotheses(
        self,
        basis: Floats,
        data: Floats,
        nuisance_basis: Floats,
        plane_index: int,
        noise: NoiseModel,
        plane_mm: float,
    ) -> PosteriorFit:
        """Combine the four hypotheses: with or without a crack, and with or without a linear trend.

        Bending, tilt towards the camera or a temperature gradient adds a linear trend to the field. Always
        projecting it out would remove much of a crack's signal, so it is a separate hypothesis. The arrays
        are whitened: `basis` has shape (planes, cells, modes), `data` (cells,) and `nuisance_basis` (cells,
        terms), with the constant term first.
        """
        flat_likelihood = Likelihood(_PLANE_SHIFTS, basis, data, nuisance_basis[:, :1])
        residual_squares, residual_dof = flat_likelihood.fit_unconstrained(
            plane_index, min(basis.shape[2], len(data) // 4)
        )
        flat_likelihood.squares_offset = max(residual_dof - residual_squares, 0.0)
        samples = self._sample_posterior(flat_likelihood, len(self.prior_samples), _BATCH_SIZE, _TARGET_ESS)

        directions, triangular = np.linalg.qr(nuisance_basis)
        trend_log_prior = _TREND_LOG_ODDS - np.log1p(triangular.diagonal()[1:] ** 2).sum() / 2
        best_field = (
            flat_likelihood.basis[flat_likelihood.find_nearest_plane(samples.best_parameters[3])]
            @ self.family.compute_coefficients(samples.best_parameters[None, :3])[0]
        )
        trend_squares, residual_trend_squares = (
            np.sum((values @ directions[:, 1:]) ** 2)
            for values in (flat_likelihood.data, flat_likelihood.data - best_field)
        )
        # Log evidence relative to the hypothesis of no crack and no trend.
        log_crack = samples.log_evidence
        squares_with_trend = np.maximum(flat_likelihood.total_squares - trend_squares, 0)
        log_trend = trend_log_prior + float(flat_likelihood.compute_log_gain(squares_with_trend))
        log_crack_and_trend, likelihood, flat_samples = -np.inf, flat_likelihood, samples
        if (
            max(log_trend - max(log_crack, 0), trend_log_prior + residual_trend_squares / 2)
            > _NEGLIGIBLE_LOG_ODDS
        ):
            trend_likelihood = Likelihood(_PLANE_SHIFTS, basis, data, nuisance_basis)
            trend_likelihood.squares_offset = flat_likelihood.squares_offset
            trend_samples = self._sample_posterior(
                trend_likelihood, len(self.prior_samples), _BATCH_SIZE, _TARGET_ESS
            )
            log_crack_and_trend = log_trend + trend_samples.log_evidence
            if max(log_crack_and_trend, log_trend) > max(log_crack, 0):
                likelihood, samples = trend_likelihood, trend_samples
        # Correlated noise is estimated from few independent samples, so a chance match has Student's t tails.
        max_log_ratio = max(float(samples.log_ratio.max()), 0)
        tail_correction = max_log_ratio - noise.effective_sample_size / 2 * np.log1p(
            2 * max_log_ratio / noise.effective_sample_size
        )
        log_odds = min(
            np.logaddexp(log_crack, log_crack_and_trend) - np.logaddexp(0, log_trend),
            samples.log_evidence - tail_correction,
        )
        log_total = float(np.logaddexp.reduce([0, log_crack, log_trend, log_crack_and_trend]))
        backgrounds = [BackgroundFit(flat_likelihood, flat_samples, log_total)]
        if likelihood is not flat_likelihood:
            backgrounds.append(BackgroundFit(likelihood, samples, log_total - log_trend))
        return PosteriorFit(likelihood, samples, noise, plane_mm, float(log_odds), tuple(backgrounds))

    def find_alternative_plane_mm(self, cells: StrainCells, expected_plane_mm: float) -> float | None:
        """Return the plane of the best matched-filter score, or None.

        It is returned only if it is significant and scores higher than every plane near `expected_plane_mm`.
        """
        thickness_mm = self.family.bar.thickness_mm
        candidates_mm = np.unique(np.round(10 * cells.z_mm / thickness_mm)) * thickness_mm / 10
        planes_mm = np.append(expected_plane_mm, candidates_mm[:: 1 + len(candidates_mm) // 60])
        leading_modes = np.ascontiguousarray(self.family.basis[..., : self.prior_coefficients.shape[1] // 3])
        coefficients = self.prior_coefficients[: len(self.prior_samples) // 12, : leading_modes.shape[2]]
        basis = self.family.grid.interpolate(leading_modes, cells.x_mm, cells.z_mm - planes_mm[:, None])
        basis -= basis.mean(axis=1, keepdims=True)
        power = np.vecdot(coefficients @ (basis.transpose(0, 2, 1) @ basis), coefficients)
        projections = (cells.microstrain @ basis) @ coefficients.T
        scores = (projections / np.sqrt(np.maximum(power, 1e-30))).max(axis=1)
        is_near = np.abs(planes_mm - expected_plane_mm) < 0.7 * MAX_PLANE_SHIFT * thickness_mm
        is_significant = scores.max() > max(1.02 * scores[is_near].max(), 4 * cells.microstrain.std())
        return float(planes_mm[scores.argmax()]) if is_significant else None

    def _sample_posterior(
        self, likelihood: Likelihood, initial_count: int, batch_size: int, target_ess: int
    ) -> WeightedSamples:
        def compute_log_ratio(parameters: Floats) -> Floats:
            return likelihood.compute_log_ratio(
                self.family.compute_coefficients(parameters[:, :3]), parameters[:, 3]
            )

        log_ratios = likelihood.compute_log_ratio(
            self.prior_coefficients[:initial_count], self.prior_samples[:initial_count, 3]
        )
        return sample_posterior(
            self.prior,
            self.prior_samples[:initial_count],
            log_ratios,
            compute_log_ratio,
            batch_size,
            target_ess,
        )
