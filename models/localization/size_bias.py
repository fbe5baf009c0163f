"""The error of size that no scan can reveal, because it looks exactly like a crack of another length.

A drawing places a site only to a fraction of a millimetre, and a real crack's front is neither straight nor
fully open. So the model's size is the true size plus a bias, which has a Gaussian prior:

    bias(site, size) = common offset + the site's offset + slope * size

Labels measure it, by Bayesian linear regression.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lambwatch.models.array_types import Floats, Ints

_COMMON_SD_MM, _SITE_SD_MM, _SLOPE_SD = 0.2, 0.08, 0.01
# Labels can show that the prior is too narrow. These are multiples of its standard deviations, and their
# prior probabilities.
_PRIOR_SCALES = {1.0: 0.9, 3.0: 0.08, 10.0: 0.02}


@dataclass(frozen=True, eq=False)
class SizeBias:
    """The distribution of the coefficients: the common offset, the slope, and each site's offset."""

    mean: Floats
    covariance: Floats

    @classmethod
    def from_prior(cls, site_count: int) -> Self:
        sd = np.array([_COMMON_SD_MM, _SLOPE_SD] + [_SITE_SD_MM] * site_count)
        return cls(np.zeros(len(sd)), np.diag(sd**2))

    def predict(self, site_index: int, size_mm: float) -> tuple[float, float]:
        """Return the mean and the standard deviation of the bias, in mm."""
        row = self._build_design_row(site_index, size_mm)
        return float(row.dot(self.mean)), float(row.dot(self.covariance).dot(row)) ** 0.5

    def condition(self, site_indices: Ints, sizes_mm: Floats, errors_mm: Floats, variances: Floats) -> Self:
        """Return the posterior of this prior, given `errors_mm` = model's size - label, with `variances`.

        All have shape (labels,).
        """
        design, candidates = (
            np.array(list(map(self._build_design_row, site_indices, sizes_mm, strict=True))),
            [],
        )
        for scale, probability in _PRIOR_SCALES.items():
            prior = scale**2 * self.covariance
            marginal = design @ prior @ design.T + np.diag(variances)
            gain = np.linalg.solve(marginal, design @ prior).T
            cost = errors_mm @ np.linalg.solve(marginal, errors_mm) + np.linalg.slogdet(marginal).logabsdet
            posterior = type(self)(gain @ errors_mm, prior - gain @ design @ prior)
            candidates.append((cost - 2 * np.log(probability), posterior))
        return min(candidates, key=lambda candidate: candidate[0])[1]

    def _build_design_row(self, site_index: int, size_mm: float) -> Floats:
        row = np.zeros(len(self.mean))
        row[0], row[1], row[2 + site_index] = 1.0, size_mm, 1.0
        return row
