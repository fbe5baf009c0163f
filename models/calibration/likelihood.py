"""The likelihood of one output's measurements, given the model's predictions at their conditions.

The residuals are Gaussian, with covariance

    surrogate error + discrepancy + f^2 model-form kernel + e^2 measurement error

The scales f and e are integrated out on a grid, so the sampler handles only the parameters.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from lambwatch.models.array_types import Floats, Ints

_RELATIVE_FORM_SDS = np.append(0, np.geomspace(1e-3, 2, 12))
_RELATIVE_NOISE_SDS = np.geomspace(1e-5, 3, 56)


@dataclass(frozen=True, eq=False)
class OutputLikelihood:
    """The likelihood of one output, precomputed for every f (form) and e (noise) on the grid."""

    condition_indices: Ints
    """The conditions at which this output was measured."""
    means: Floats
    """The precision-weighted mean of the repeats at each condition."""
    eigenvectors: Floats
    """Projections that decorrelate the residuals, shape (forms, conditions, conditions)."""
    precisions: Floats
    """The precisions of the projected residuals, shape (forms, conditions, noises)."""
    constants: Floats
    """The log likelihood at zero residual plus the log prior of e, shape (forms, noises)."""
    form_sd: Floats
    noise_sd: Floats
    """The grid of e, or NaN if the measurements state their errors."""

    @classmethod
    def from_values(
        cls,
        condition_indices: Ints,
        values: Floats,
        sd: Floats,
        inputs: Floats,
        covariance: Floats,
        output_sd: float,
    ) -> Self:
        """Build the likelihood. `condition_indices` maps each value to a row of `inputs` and of `covariance`.

        `inputs` are standardised, and `covariance` is the model's error covariance.
        """
        is_measured = np.isfinite(values)
        has_stated_sd = bool(np.isfinite(sd[is_measured]).all())
        measured_conditions, group = np.unique(condition_indices[is_measured], return_inverse=True)
        values, precision = (
            values[is_measured],
            sd[is_measured] ** -2.0 if has_stated_sd else np.ones(len(group)),
        )
        total_precisions = np.bincount(group, precision)
        means = np.bincount(group, precision * values) / total_precisions
        noise_sd = np.ones(1) if has_stated_sd else output_sd * _RELATIVE_NOISE_SDS
        squared_distance = cdist(
            inputs[measured_conditions], inputs[measured_conditions], "sqeuclidean"
        ) / max(inputs.shape[1], 1)
        form_kernel = (
            0.3
            + 0.5 * np.exp(-squared_distance / 4.5)
            + 0.15 * np.exp(-squared_distance / 0.8)
            + 0.05 * np.eye(len(squared_distance))
        )
        form_covariances = (
            covariance[np.ix_(measured_conditions, measured_conditions)]
            + (output_sd * _RELATIVE_FORM_SDS[:, None, None]) ** 2 * form_kernel
        )
        scale = np.sqrt(total_precisions)
        variances, eigenvectors = np.linalg.eigh(form_covariances * np.outer(scale, scale))
        variances = np.maximum(variances, 0)[:, :, None] + noise_sd**2
        repeat_deviance = precision @ (values - means[group]) ** 2 / noise_sd**2
        repeat_deviance += (len(group) - len(means)) * np.log(noise_sd**2)
        constants = np.log(precision / (2 * np.pi)).sum() - repeat_deviance - np.log(variances).sum(axis=1)
        # A log-uniform prior on e with no lower cut-off would give too much weight to a chance perfect fit.
        prior = 1 / (1 + (1e-3 / _RELATIVE_NOISE_SDS if not has_stated_sd else np.zeros(1)))
        constants = constants / 2 + np.log(prior / prior.sum())
        return cls(
            measured_conditions,
            means,
            eigenvectors * scale[:, None],
            1 / variances,
            constants,
            output_sd * _RELATIVE_FORM_SDS,
            noise_sd * (np.nan if has_stated_sd else 1),
        )

    def select_form_error(self, has_form_error: bool) -> Self:
        """Return a copy restricted to f > 0 if `has_form_error`, or otherwise to f = 0."""
        rows = slice(1, None) if has_form_error else slice(1)
        return replace(
            self,
            eigenvectors=self.eigenvectors[rows],
            precisions=self.precisions[rows],
            constants=self.constants[rows],
            form_sd=self.form_sd[rows],
        )

    def compute_log_likelihood(self, predictions: Floats) -> Floats:
        """Return each draw's log likelihood, for `predictions` of shape (draws, all conditions)."""
        log_scores = self._compute_log_scores(predictions)
        peak = log_scores.max(axis=(0, 2))
        return np.asarray(
            peak + np.log(np.exp(np.maximum(log_scores - peak[:, None], -50)).sum(axis=2).mean(axis=0))
        )

    def compute_error_posterior(self, predictions: Floats) -> Floats:
        """Return the posterior of f and e, shape (forms, noises), given predictions at posterior draws."""
        log_scores = self._compute_log_scores(predictions)
        probabilities = np.exp(log_scores - log_scores.max(axis=(0, 2), keepdims=True))
        return np.asarray((probabilities / probabilities.sum(axis=(0, 2), keepdims=True)).mean(axis=1))

    def _compute_log_scores(self, predictions: Floats) -> Floats:
        projections = (self.means - predictions[:, self.condition_indices]) @ self.eigenvectors
        return np.asarray(self.constants[:, None] - projections**2 @ self.precisions / 2)
