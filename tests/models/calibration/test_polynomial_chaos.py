import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.calibration import Chaos, Prior, collocation_points
from lambwatch.models.errors import DataError

MIXED_PRIORS = [Prior("normal", 200.0, 30.0), Prior("uniform", -1.0, 3.0)]


@given(st.lists(st.floats(-5, 5), min_size=4, max_size=4), st.sampled_from([None, 3]))
def test_chaos_polynomial_data_is_reproduced_exactly(c, degree):
    def evaluate_polynomial(a, b):
        return c[0] + c[1] * a / 100 + c[2] * b**3 + c[3] * (a / 100) ** 2 * b

    x, test_points = (
        collocation_points(MIXED_PRIORS, 3),
        np.random.default_rng(0).normal([200, 1], [60, 2], (20, 2)),
    )
    mean, variance = Chaos.fit(MIXED_PRIORS, x, evaluate_polynomial(*x.T), degree).predict(test_points)
    assert mean[:, 0] == pytest.approx(evaluate_polynomial(*test_points.T), abs=1e-6)
    assert variance.max() < 1e-12


def test_moments_ishigami_function_match_closed_form():
    variables = [Prior("uniform", -np.pi, np.pi)] * 3
    a, b, c = (x := collocation_points(variables, 10)).T
    mean, variance = Chaos.fit(variables, x, np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2, 10).moments()
    assert (mean[0], variance[0]) == pytest.approx(
        (3.5, 49 / 8 + np.pi**4 / 50 + np.pi**8 / 1800 + 0.5), rel=1e-3
    )


def test_moments_lognormal_variable_match_closed_form():
    variables = [Prior("lognormal", 1.0, 0.5)]
    x = collocation_points(variables, 8)
    expected = np.exp(0.125), np.exp(0.25) * np.expm1(0.25)
    assert np.ravel(Chaos.fit(variables, x, x).moments()) == pytest.approx(expected, rel=1e-6)


def test_predict_noisy_data_gives_least_squares_variance():
    rng = np.random.default_rng(0)
    x, y, test_points = rng.normal(200, 30, 20), rng.normal(size=20), np.array([150.0, 300.0])
    _, covariance = np.polyfit(x, y, 2, cov=True)
    noise = np.polyfit(x, y, 2, full=True)[1] / 17
    expected = noise + (np.vander(test_points, 3) @ covariance * np.vander(test_points, 3)).sum(axis=1)
    assert Chaos.fit(MIXED_PRIORS[:1], x, y, 2).predict(test_points)[1][:, 0] == pytest.approx(expected)


def test_fit_too_few_runs_raises():
    with pytest.raises(DataError, match="too few"):
        Chaos.fit(MIXED_PRIORS, [[1, 2], [2, 1], [3, 3]], [1, 2, 3])


@pytest.mark.parametrize("invalid_x", [[200.0, 1.0], [[200.0, 1.0, 0.0]], [["a", "b"]], [[1.0, 2.0], [1.0]]])
def test_predict_invalid_rows_raise_data_error(invalid_x):
    x = collocation_points(MIXED_PRIORS)
    with pytest.raises(DataError):
        Chaos.fit(MIXED_PRIORS, x, x[:, 0]).predict(invalid_x)
