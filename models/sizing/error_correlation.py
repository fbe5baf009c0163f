"""The correlation between the errors of several indices, which limits the gain from combining them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats

_MAX_RANK = 4
# A priori, this fraction of the error variance is common to all indices and resembles a change of size.
_PRIOR_CORRELATION = 0.3
_PRIOR_DEGREES_OF_FREEDOM = 2.0


@dataclass(frozen=True, eq=False)
class ErrorCorrelation:
    """A low-rank estimate of the correlation matrix of the indices' errors."""

    loadings: Floats
    """The factor loadings P, (rank, indices). Off its diagonal, the correlation matrix is P' P."""
    degrees_of_freedom: float
    """The degrees of freedom of the estimate."""

    @classmethod
    def from_errors(cls, errors: Floats, degrees_of_freedom: float) -> Self:
        """Estimate the correlation from `errors` (n, indices), in which NaN marks a missing value."""
        errors = np.nan_to_num(errors)
        unit_errors = errors / np.maximum(np.linalg.norm(errors, axis=0), 1e-150)
        eigenvalues, eigenvectors = np.linalg.eigh(unit_errors.T @ unit_errors)
        return cls((eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))).T[-_MAX_RANK:], degrees_of_freedom)

    def compute_sum_variance(self, weights: Floats) -> Floats:
        """Return the variance (n,) of a sum of unit-variance errors, for each row of `weights` (n, indices).

        The off-diagonal terms are the mean of the estimate and the prior, weighted by degrees of freedom.
        """
        diagonal_terms = (weights**2).sum(axis=1)
        estimated_terms = ((weights @ self.loadings.T) ** 2 - weights**2 @ self.loadings.T**2).sum(axis=1)
        prior_terms = _PRIOR_CORRELATION * (np.abs(weights).sum(axis=1) ** 2 - diagonal_terms)
        weighted_terms = self.degrees_of_freedom * estimated_terms + _PRIOR_DEGREES_OF_FREEDOM * prior_terms
        return np.asarray(
            diagonal_terms + weighted_terms / (self.degrees_of_freedom + _PRIOR_DEGREES_OF_FREEDOM)
        )


@dataclass(frozen=True, eq=False)
class ReplicateNoise:
    """The properties of measurement noise that replicate scans show.

    Attributes:
        correlation: The correlation of the noise between indices.
        sizes: The sizes at which replicates exist, (n,).
        variance_ratios: The noise variance at each size, divided by a reading's stated noise variance, (n,).
    """

    correlation: ErrorCorrelation
    sizes: Floats
    variance_ratios: Floats
