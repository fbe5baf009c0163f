import numpy as np
import pytest

from lambwatch.models.hidden_crack.reference.lasso import solve_fista


def test_solve_fista_solution_satisfies_optimality_conditions():
    rng = np.random.default_rng(0)
    response, data = rng.normal(size=(40, 20)), rng.normal(size=40)
    opening = solve_fista(response, data, np.array([4.0]), 500)[:, 0]
    negative_gradient = (data - response @ opening) @ response
    assert 0 < np.count_nonzero(opening) < 20
    assert negative_gradient[opening != 0] == pytest.approx(4 * np.sign(opening[opening != 0]), abs=1e-3)
    assert np.abs(negative_gradient).max() < 4.001
