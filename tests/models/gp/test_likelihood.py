"""The cost function of the hyperparameters, and its gradient."""

import numpy as np
import pytest

from lambwatch.models.gp import Hyperparameters, MultiFidelityGP
from lambwatch.models.gp.kernels import KERNELS
from lambwatch.models.gp.likelihood import NegativeLogLikelihood
from lambwatch.models.gp.priors import DELTA_PRIOR, LOW_PRIOR, ParameterPrior


def compute_finite_differences(function, theta, step=1e-5):
    offsets = step * np.eye(theta.shape[1])
    return np.column_stack(
        [(function(theta + offset)[0] - function(theta - offset)[0]) / (2 * step) for offset in offsets]
    )


@pytest.mark.parametrize("high_state_count", [0, 5])
@pytest.mark.parametrize("dimension_count", [1, 3])
@pytest.mark.parametrize("kernel", KERNELS)
def test_likelihood_gradient_matches_finite_differences(make_case, kernel, dimension_count, high_state_count):
    rng = np.random.default_rng(1)
    model = MultiFidelityGP.fit(
        *make_case(dimension_count=dimension_count, high_state_count=high_state_count).rows
    )
    likelihood = NegativeLogLikelihood(
        KERNELS[kernel], model.low, model.high, rng.normal(size=(3, high_state_count)), 0.5, 0.3
    )
    theta = np.array([0, *[2] * dimension_count, -5] * 2 + [1]) + rng.normal(
        0, 0.4, (3, 2 * dimension_count + 5)
    )
    path_indices = np.array([2, 0, 2])
    expected = compute_finite_differences(lambda point: likelihood(point, path_indices), theta)
    np.testing.assert_allclose(likelihood(theta, path_indices)[1], expected, rtol=1e-5, atol=1e-5)


def test_prior_gradient_matches_finite_differences_and_is_zero_at_mode():
    prior, theta = ParameterPrior(LOW_PRIOR, DELTA_PRIOR, 2), np.random.default_rng(0).normal(size=(4, 9))
    np.testing.assert_allclose(prior(theta)[1], compute_finite_differences(prior, theta), atol=1e-7)
    np.testing.assert_allclose(prior(prior.compute_mode()[None])[1], 0, atol=1e-12)


def test_likelihood_cost_equals_negative_reported_log_likelihood(make_case):
    values = {
        **{"low_variance": 0.6, "low_length": 5, "low_noise": 1e-3},
        **{"delta_variance": 0.1, "delta_length": 8, "high_noise": 2e-3},
    }
    hyperparameters = Hyperparameters.create(paths=3, rho=1.2, offset_variance=0.4, **values)
    model = MultiFidelityGP.fit(*make_case().rows, hyperparameters=hyperparameters)
    likelihood = NegativeLogLikelihood(KERNELS["matern52"], model.low, model.high, np.zeros((3, 5)), 0.4, 0.0)
    theta = np.tile([*np.log(list(values.values())), 1.2], (3, 1))
    np.testing.assert_allclose(likelihood(theta, np.arange(3))[0], -model.log_likelihood(), atol=1e-7)
