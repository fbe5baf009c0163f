"""Coverage of 95% bands when the fit treats part of the function as noise."""

import json

import numpy as np
import pytest

from lambwatch.models.gp import MultiFidelityGP, Settings


def evaluate_ripple(x):
    return (x**2).sum(axis=1) + 0.05 * np.sin(25 * x[:, 0] + 18 * x[:, -1])


def fit_ripple(state_count, dimension_count, repeat_count=1, settings=None):
    rng = np.random.default_rng(0)
    x = rng.random((state_count, dimension_count)).repeat(repeat_count, axis=0)
    y = evaluate_ripple(x) + rng.normal(0, 0.02, len(x))
    return MultiFidelityGP.fit(None, None, x, y, settings=settings)


@pytest.mark.parametrize("dimension_count", [4, 8])
def test_predict_sparse_design_with_short_range_variation_covers_85_percent(dimension_count):
    grid = np.random.default_rng(1).random((500, dimension_count))
    mean, variance = fit_ripple(300, dimension_count).predict(grid)
    error = mean - evaluate_ripple(grid)
    assert np.mean(np.abs(error) <= 1.96 * np.sqrt(variance)) >= 0.85
    assert variance.mean() < 2 * np.mean(error**2)


@pytest.mark.parametrize(
    ("state_count", "dimension_count", "repeat_count", "settings"),
    [(200, 1, 1, None), (90, 4, 2, None), (20, 4, 1, None), (40, 3, 1, Settings.paper())],
    ids=["dense", "replicates", "few states", "no priors"],
)
def test_fit_exempt_design_has_negligible_unresolved_variance(
    state_count, dimension_count, repeat_count, settings
):
    model = fit_ripple(state_count, dimension_count, repeat_count, settings)
    assert model.hyperparameters.unresolved_variance < 0.002 * model.noise_variance


def test_predict_added_rows_matches_loaded_model():
    model, grid = fit_ripple(90, 4), np.random.default_rng(1).random((5, 4))
    assert model.hyperparameters.unresolved_variance > 0.4 * model.noise_variance
    for x in grid[:, None]:
        model.predict(grid)
        model.add(x, evaluate_ripple(x))
    loaded_model = MultiFidelityGP.from_dict(json.loads(json.dumps(model.to_dict())))
    np.testing.assert_allclose(model.predict(grid), loaded_model.predict(grid), rtol=1e-5)
