"""Accuracy, coverage and invariances of a fitted `MultiFidelityGP`."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models import MultiFidelityGP
from lambwatch.models.gp import Settings

parametrize_settings = pytest.mark.parametrize(
    "settings", [Settings(), Settings.paper()], ids=["default", "paper"]
)


def compute_rmse(model, case):
    return np.sqrt(np.mean((model.predict(case.grid)[0] - case.expected) ** 2))


def test_predict_any_y_shape_returns_that_shape(make_case):
    x_low, y_low, x_high, y_high = make_case().rows
    for columns, shape in ((0, (4,)), ([0], (4, 1)), ([0, 1, 2], (4, 3))):
        model = MultiFidelityGP.fit(x_low[:, 0], y_low[:, columns], list(x_high[:, 0]), y_high[:, columns])
        assert [moment.shape for moment in model.predict([0, 1, 2, 3])] == [shape, shape]


# The paper's noise floor also applies to the simulations, so they contribute less.
@pytest.mark.parametrize(("settings", "max_error_ratio"), [(Settings(), 0.5), (Settings.paper(), 1.0)])
def test_fit_few_states_with_simulations_reduces_error(make_case, settings, max_error_ratio):
    case = make_case(high_state_count=4, low_state_count=25, repeat_count=15)
    single_level_model = MultiFidelityGP.fit(None, None, *case.rows[2:], settings=settings)
    assert compute_rmse(
        MultiFidelityGP.fit(*case.rows, settings=settings), case
    ) < max_error_ratio * compute_rmse(single_level_model, case)


def test_fit_empty_or_none_low_level_gives_same_model(make_case):
    case = make_case(high_state_count=11)
    none_model, empty_model = (MultiFidelityGP.fit(low, low, *case.rows[2:]) for low in (None, []))
    np.testing.assert_array_equal(none_model.predict(case.grid), empty_model.predict(case.grid))
    assert compute_rmse(none_model, case) < 0.02


def test_fit_no_high_level_follows_simulation_with_wide_bands(make_case):
    case = make_case(low_state_count=25)
    model = MultiFidelityGP.fit(*case.rows[:2], None, None)
    mean, variance = model.predict(case.grid)
    np.testing.assert_allclose(mean, case.evaluate_low(case.grid), atol=0.04)
    assert (np.sqrt(variance) > 0.9 * case.rows[1].std(axis=0)).all()
    model.add(*case.rows[2:])
    assert compute_rmse(model, case) < 0.03


def test_fit_several_paths_matches_single_path_fit(make_case):
    case = make_case()
    x_low, y_low, x_high, y_high = case.rows
    expected = MultiFidelityGP.fit(x_low, y_low[:, 1], x_high, y_high[:, 1]).predict(case.grid)
    np.testing.assert_allclose(
        np.array(MultiFidelityGP.fit(*case.rows).predict(case.grid))[..., 1], expected, atol=1e-8
    )


@given(
    st.integers(0, 99), st.integers(-60, 60), st.integers(-60, 60), st.floats(-1e4, 1e4), st.integers(1, 2)
)
def test_fit_affine_transformed_data_gives_transformed_prediction(
    make_case, seed, x_power, y_power, offset, dimension_count
):
    case = make_case(seed, path_count=2, dimension_count=dimension_count)
    x_unit, y_unit = 10.0 ** np.array([x_power, 3])[:dimension_count], 10.0 ** np.array([y_power, -2])
    x_low, y_low, x_high, y_high = case.rows
    transformed_model = MultiFidelityGP.fit(
        (x_low + offset) * x_unit,
        (y_low + offset) * y_unit,
        (x_high + offset) * x_unit,
        (y_high + offset) * y_unit,
    )
    mean, variance = MultiFidelityGP.fit(*case.rows).predict(case.grid)
    transformed_mean, transformed_variance = transformed_model.predict((case.grid + offset) * x_unit)
    np.testing.assert_allclose(transformed_mean / y_unit - offset, mean, atol=1e-6)
    np.testing.assert_allclose(transformed_variance / y_unit**2, variance, rtol=1e-4)


@pytest.mark.parametrize("factor", [1e-6, -1.0, 1e6])
def test_fit_levels_in_different_units_stays_accurate(make_case, factor):
    case = make_case(high_state_count=6, low_state_count=20, repeat_count=15)
    x_low, y_low, x_high, y_high = case.rows
    assert compute_rmse(MultiFidelityGP.fit(x_low, factor * y_low, x_high, y_high), case) < 0.015


def test_fit_scaled_simulation_with_linear_discrepancy_recovers_rho():
    def evaluate_forrester(x):
        return (6 * x - 2) ** 2 * np.sin(12 * x - 4)

    x_low, x_high, grid = np.linspace(0, 1, 21), np.linspace(0, 1, 6).repeat(15), np.linspace(0, 1, 50)
    y_high = evaluate_forrester(x_high) + np.random.default_rng(0).normal(0, 0.1, len(x_high))
    model = MultiFidelityGP.fit(x_low, 0.5 * evaluate_forrester(x_low) + 10 * x_low - 10, x_high, y_high)
    assert model.hyperparameters.rho == pytest.approx(2, abs=0.05)
    np.testing.assert_allclose(model.predict(grid)[0], evaluate_forrester(grid), atol=0.15)


def test_fit_irrelevant_input_gets_long_length_scale():
    rng = np.random.default_rng(0)
    x = rng.random((60, 2))
    model = MultiFidelityGP.fit(None, None, x, np.sin(8 * x[:, 0]) + rng.normal(0, 0.02, 60))
    relevant_length, irrelevant_length = model.hyperparameters.delta_length[0]
    assert irrelevant_length > 10 * relevant_length


def test_fit_unequal_noise_estimates_it_per_path(make_case):
    case = make_case(repeat_count=200)
    x_low, y_low, x_high, _ = case.rows
    sd = np.array([0.001, 0.02, 0.3])
    y_high = case.evaluate_high(x_high) + np.random.default_rng(1).normal(0, sd, (len(x_high), 3))
    np.testing.assert_allclose(
        MultiFidelityGP.fit(x_low, y_low, x_high, y_high).noise_variance, sd**2, rtol=0.15
    )


@pytest.mark.parametrize("factor", [3, 15])
def test_fit_paper_settings_keeps_noise_above_floor(make_case, factor):
    rows = make_case().rows
    hyperparameters = MultiFidelityGP.fit(*rows, settings=Settings.paper(factor)).hyperparameters
    noise_floor = factor * rows[3].reshape(5, 6, 3).var(axis=1, ddof=1).max(axis=0)
    np.testing.assert_allclose(hyperparameters.high_noise, noise_floor)
    assert (hyperparameters.low_noise >= noise_floor * (1 - 1e-12)).all()
    assert hyperparameters.kernel == "squared_exponential"
    assert not np.any(
        [
            hyperparameters.low_mean,
            hyperparameters.high_mean,
            hyperparameters.offset_variance,
            hyperparameters.rho_variance,
        ]
    )


@pytest.mark.parametrize(("high_state_count", "low_state_count"), [(3, 8), (5, 20), (11, 40), (8, 0)])
def test_predict_unseen_function_family_has_nominal_coverage(high_state_count, low_state_count):
    rng = np.random.default_rng(high_state_count)
    a, b, c, d = rng.random((4, 100))

    def evaluate_low(x):
        return np.log1p((2 + 6 * a) * x) + 0.3 * np.exp(-(((x - b) / 0.25) ** 2))

    def evaluate_high(x):
        return (0.7 + 0.6 * c) * evaluate_low(x) + 0.15 * (d - 0.5) * np.cos((2 + 3 * b) * x + 6 * a)

    x_low, x_high = (
        np.linspace(0, 1, low_state_count)[:, None],
        np.linspace(0, 1, high_state_count).repeat(15)[:, None],
    )
    y_high, grid = evaluate_high(x_high) + rng.normal(0, 0.04, (len(x_high), 100)), rng.random((50, 1))
    mean, variance = MultiFidelityGP.fit(x_low, evaluate_low(x_low), x_high, y_high).predict(grid)
    coverage = np.mean(np.abs(mean - evaluate_high(grid)) <= 1.96 * np.sqrt(variance))
    # Three states cannot show that the discrepancy is as small as it is here.
    assert 0.9 <= coverage <= (1.0 if high_state_count == 3 else 0.995)


@pytest.mark.parametrize(("function", "kernel"), [(np.sin, "squared_exponential"), (np.abs, "matern52")])
def test_fit_many_states_selects_kernel_unless_set(function, kernel):
    x, grid = np.linspace(-9, 9, 200), np.linspace(-8, 8, 30)
    y = function(x) + np.random.default_rng(0).normal(0, 0.003, 200)
    model = MultiFidelityGP.fit(None, None, x, y)
    assert model.hyperparameters.kernel == kernel
    np.testing.assert_allclose(model.predict(grid)[0], function(grid), atol=0.02)
    fixed_kernel_model = MultiFidelityGP.fit(None, None, x, y, settings=Settings(kernel="matern52"))
    assert fixed_kernel_model.hyperparameters.kernel == "matern52"


@parametrize_settings
@pytest.mark.parametrize("value", [0.0, 7.0, -3e-90, 1e99])
@pytest.mark.parametrize("x", [[2.0], [2.0, 2.0, 2.0], [0, 1, 1, 2], [0, 1e-13, 2]])
def test_fit_constant_data_predicts_the_constant(settings, value, x):
    y = np.full(len(x), value)
    for low in ((None, None), (x, y)):
        mean, variance = MultiFidelityGP.fit(*low, x, y, settings=settings).predict([2.0, 1e100])
        assert mean[0] == pytest.approx(value, rel=0.05, abs=0)
        assert np.isfinite([mean, variance]).all()
        assert (variance > 0).all()


@given(st.integers(0, 10**6), st.integers(0, 9), st.integers(1, 9), st.integers(1, 3), st.booleans())
def test_fit_any_small_table_gives_finite_mean_and_positive_variance(
    seed, low_state_count, high_row_count, dimension_count, use_paper_settings
):
    rng = np.random.default_rng(seed)
    x_low, x_high = (rng.integers(0, 4, (n, dimension_count)) for n in (low_state_count, high_row_count))
    y_low, y_high = (
        rng.integers(-2, 3, (n, 2)) * 10.0 ** rng.integers(-9, 9, 2)
        for n in (low_state_count, high_row_count)
    )
    model = MultiFidelityGP.fit(
        x_low, y_low, x_high, y_high, settings=Settings.paper() if use_paper_settings else None
    )
    mean, variance = model.predict(rng.uniform(-5, 9, (7, dimension_count)))
    assert np.isfinite([mean, variance]).all()
    assert (variance > 0).all()
