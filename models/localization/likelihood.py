"""The likelihood of one scan under each hypothesis, allowing for the model's discrepancy.

With y the scan's features and m a hypothesis's, the shape and the amplitude of the change are scored apart:

    -2 log L = k log(1 - cos^2(y, m)) + (nu + 1) log(1 + log^2(|y| / |m|) / (nu s^2))

The first term integrates out the scale of the discrepancy, so the scan's own misfit sets the width. As the
best fit gets worse, k falls and s rises, until only the order of magnitude of the change gives the size.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.jit import jit_holding_gil
from lambwatch.models.localization.dictionary import CrackDictionary
from lambwatch.models.localization.size_bias import SizeBias
from lambwatch.models.vector_math import compute_log

# However many features there are, this fraction of the discrepancy looks like a change of size.
_TANGENTIAL_ERROR_FRACTION = 0.02
# Few paths leave the PZT positions undetermined, which adds this fraction divided by their squared count.
_SINGLE_PATH_ERROR_FRACTION = 0.05
_MIN_LOG_AMPLITUDE_SD, _MAX_LOG_AMPLITUDE_SD = 0.08, 0.9
_AMPLITUDE_DEGREES_OF_FREEDOM = 4.0
# This floor on the residual keeps a posterior wider than the step of its grid.
_MIN_RESIDUAL = 0.005
# Environmental changes concentrate on fewer independent values than a crack's change does.
_ENVIRONMENT_COUNT_FRACTION = 0.5
# The energy of a significant change exceeds that of an undamaged structure by this factor.
_CHANGE_ENERGY_RATIO = 4.0
# The errors that misfit the baseline leave up to this multiple of that misfit in a scattered wave, which has
# two legs.
_DISCREPANCY_PER_BASELINE_MISFIT = 2.0
_TINY = 1e-300


@dataclass(frozen=True, eq=False)
class CrackLikelihood:
    """The sufficient statistics of one scan, at one burst frequency."""

    dictionary: CrackDictionary
    size_bias: SizeBias
    products: Floats
    """The inner product of the scan's features with each crack's, (sites, sizes)."""
    energy: float
    """The squared norm of the scan's features."""
    noise_energy: float
    """The expected `energy` of an undamaged structure."""
    path_count: int
    """The number of paths that the scan has."""
    baseline_misfit: float
    """The fraction of the baseline's energy that the model does not explain."""
    wavenumber: float
    """The wavenumber of A0, in rad/mm."""
    classify_surface_change: Callable[[], bool | None]
    """Returns whether only A0 has changed, or None if the scan cannot show it."""

    @property
    def is_changed(self) -> bool:
        return self.energy > _CHANGE_ENERGY_RATIO * self.noise_energy

    @property
    def effective_count(self) -> float:
        """The number of independent errors that a size estimate averages."""
        shared_fraction = _TANGENTIAL_ERROR_FRACTION + _SINGLE_PATH_ERROR_FRACTION / self.path_count**2
        return 1 / (1 / self.dictionary.independent_count + shared_fraction)

    @property
    def expected_discrepancy(self) -> float:
        """The largest discrepancy that the errors of the undamaged plate's model account for."""
        return _DISCREPANCY_PER_BASELINE_MISFIT * self.baseline_misfit

    def compute_log_residuals(self, products: Floats, energies: Floats) -> Floats:
        """Return log(1 - cos^2) for the hypotheses with inner `products` and squared norms `energies`.

        All three arrays have shape (hypotheses,).
        """
        return _compute_log_residuals(products, energies, self.energy)

    def compute_discrepancy(self, residual: float) -> float:
        """Return the fraction of the change that a fit with `residual` leaves, apart from noise."""
        excess = max(residual * self.energy - self.noise_energy, 0.0)
        return excess / (excess + (1 - residual) * self.energy + _TINY)

    def compute_tip_variance(self, residual: float) -> float:
        """Return the variance of size, in mm^2, that a fit with `residual` implies for the crack's model.

        Discrepancy beyond the expected one is an error of the scattering. That is common to all echoes, so it
        does not average out, and a relative error e can be a displacement of the tip by e / `wavenumber`.
        """
        return max(self.compute_discrepancy(residual) - self.expected_discrepancy, 0.0) / self.wavenumber**2

    def compute_log_ratio(self, residual: float) -> float:
        """Return the log likelihood ratio of a fit with `residual` against a change of random shape."""
        return -_ENVIRONMENT_COUNT_FRACTION * self.dictionary.independent_count / 2 * math.log(residual)

    def score_crack_fit(self, log_residuals: Floats, log_energies: Floats, best_residual: float) -> Floats:
        """Return each hypothesis's log likelihood, given that cracks at listed sites caused the change."""
        coherence = max(1 - self.compute_discrepancy(best_residual), _TINY)
        crack_energy = max((1 - best_residual) / coherence, _MIN_RESIDUAL) * self.energy + _TINY
        # The amplitude lies between that of the whole change and that of the part that the model explains.
        variance = min(_MIN_LOG_AMPLITUDE_SD**2 + math.log(coherence) ** 2 / 4, _MAX_LOG_AMPLITUDE_SD**2)
        variance += min(best_residual * self.energy, self.noise_energy) / (
            self.effective_count * crack_energy
        )
        return _score_hypotheses(
            log_residuals, self.effective_count * coherence, log_energies, math.log(crack_energy), variance
        )

    def score_hidden_crack(self) -> Floats:
        """Return each single crack's log likelihood against none, (sites, sizes), if the change is noise."""
        coherence = max(1 - self.baseline_misfit, _MIN_RESIDUAL)
        scale = self.effective_count * coherence / max(self.energy, self.noise_energy)
        return scale * (self.products - self.dictionary.energies / 2)


@jit_holding_gil
def _compute_log_residuals(products: Floats, energies: Floats, scan_energy: float) -> Floats:
    log_residuals = np.empty(len(products))
    for index in range(len(products)):
        product = products[index] if products[index] > 0 else 0.0
        unexplained = 1 - product * product / (energies[index] * scan_energy + _TINY)
        residual = (0.0 if unexplained < 0 else unexplained) + _MIN_RESIDUAL
        log_residuals[index] = compute_log(residual / (1 + _MIN_RESIDUAL))
    return log_residuals


@jit_holding_gil
def _score_hypotheses(
    log_residuals: Floats, shape_count: float, log_energies: Floats, log_crack_energy: float, variance: float
) -> Floats:
    """Return log L of the module's equation, in which k is `shape_count` and s^2 is `variance`."""
    scores, nu = np.empty(len(log_residuals)), _AMPLITUDE_DEGREES_OF_FREEDOM
    scale = 1 / (4 * nu * variance)
    for index in range(len(scores)):
        log_ratio = log_energies[index] - log_crack_energy
        amplitude_cost = (nu + 1) * compute_log(1 + log_ratio * log_ratio * scale)
        scores[index] = -(shape_count * log_residuals[index] + amplitude_cost) / 2
    return scores
