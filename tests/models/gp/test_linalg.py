"""The shared Gaussian log densities, checked against scipy."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from lambwatch.models.gp.linalg import compute_gaussian_cost, compute_whitened_log_density, whiten_in_place


@pytest.mark.parametrize("n", [1, 7])
def test_log_densities_random_covariances_match_scipy(n):
    rng = np.random.default_rng(n)
    factors, y = rng.normal(size=(3, n, n + 2)), rng.normal(size=(3, n))
    covariances = factors @ factors.mT
    expected = [
        multivariate_normal(cov=matrix).logpdf(row) for matrix, row in zip(covariances, y, strict=True)
    ]
    np.testing.assert_allclose(-compute_gaussian_cost(covariances, y) - n / 2 * np.log(2 * np.pi), expected)
    whitening = whiten_in_place(covariances)
    np.testing.assert_allclose(compute_whitened_log_density(whitening, np.matvec(whitening, y)), expected)
