"""The correlation functions."""

import numpy as np

from lambwatch.models.gp.kernels import compute_matern32, compute_matern52, compute_squared_exponential


def test_kernels_any_distance_match_formulas_without_modifying_input():
    r = np.array([0.0, 0.5, 3.0])
    np.testing.assert_allclose(compute_matern52(r), (1 + 5**0.5 * r + 5 * r**2 / 3) * np.exp(-(5**0.5) * r))
    np.testing.assert_allclose(compute_squared_exponential(r), np.exp(-(r**2) / 2))
    np.testing.assert_allclose(compute_matern32(r), (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r))
    assert r.tolist() == [0.0, 0.5, 3.0]
    assert compute_matern52(0) == compute_squared_exponential(0) == 1
