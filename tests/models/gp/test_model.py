"""Incremental updates, refits and memory bounds of `MultiFidelityGP`."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.errors import DataError
from lambwatch.models.gp import MultiFidelityGP, Settings


def assert_matches_batch_model(model, rows, grid):
    batch_model = MultiFidelityGP.fit(*rows, hyperparameters=model.hyperparameters)
    np.testing.assert_allclose(model.predict(grid), batch_model.predict(grid), rtol=0, atol=1e-9)


@given(st.integers(0, 99), st.integers(1, 2), st.text("kkknnbrlgg", min_size=5, max_size=25))
def test_updates_any_sequence_matches_batch_model(make_case, seed, dimension_count, actions):
    """Actions add a row at a known (k) or new (n) state, a batch (b) or a low-fidelity row (l).

    The others remove a row (r) or change the query grid (g).
    """
    rng, case = np.random.default_rng(seed), make_case(seed, dimension_count=dimension_count)
    (x_low, y_low, x_high, y_high), grid = case.rows, case.grid
    model = MultiFidelityGP.fit(*case.rows)
    for action in actions:
        row = rng.integers(len(x_high))
        x = (
            x_high[[row]]
            if action == "k"
            else rng.uniform(0, 20, (20 if action == "b" else 1, dimension_count))
        )
        y = case.evaluate_high(x) + rng.normal(0, 0.03, (len(x), 3))
        if action in "knb":
            model.add(x, y)
            x_high, y_high = np.vstack([x_high, x]), np.vstack([y_high, y])
        elif action == "r":
            model.remove(x_high[[row]], y_high[[row]])
            x_high, y_high = np.delete(x_high, row, axis=0), np.delete(y_high, row, axis=0)
        elif action == "l":
            model.add_low(x, case.evaluate_low(x))
            x_low, y_low = np.vstack([x_low, x]), np.vstack([y_low, case.evaluate_low(x)])
        else:
            grid = rng.uniform(0, 20, (3, dimension_count))
        assert_matches_batch_model(model, (x_low, y_low, x_high, y_high), grid)


@pytest.mark.parametrize(("row_count", "jitter"), [(1200, 0.0), (150, 0.5)])
def test_add_many_rows_with_fixed_grid_matches_batch_model(make_case, row_count, jitter):
    rng, case = np.random.default_rng(0), make_case()
    x_low, y_low, x_high, y_high = case.rows
    x = rng.choice(x_high, row_count) + jitter * rng.normal(size=(row_count, 1))
    y = case.evaluate_high(x) + rng.normal(0, 0.03, (row_count, 3))
    model = MultiFidelityGP.fit(*case.rows)
    for point, value in zip(x[:, 0], y, strict=True):
        model.add(point, value)
        model.predict(case.grid)
    assert_matches_batch_model(
        model, (x_low, y_low, np.vstack([x_high, x]), np.vstack([y_high, y])), case.grid
    )


def test_model_caller_modifies_arrays_is_unaffected(make_case):
    case = make_case()
    model, control_model = MultiFidelityGP.fit(*case.rows), MultiFidelityGP.fit(*case.rows)
    for state in (5.0, 5.0, 5.0, 7.0, 8.0, 9.0):
        x, y, grid = np.array([state]), np.full((1, 3), 0.4), case.grid.copy()
        control_model.add(x.copy(), y.copy())
        model.add(x, y)
        x[:] = y[:] = 99
        for array in (*model.predict(grid), grid):
            array[:] = 99
    np.testing.assert_allclose(model.predict(case.grid), control_model.predict(case.grid), atol=1e-9)


def test_add_low_single_level_model_reduces_variance(make_case):
    case = make_case(high_state_count=3, low_state_count=25)
    model = MultiFidelityGP.fit(None, None, *case.rows[2:])
    initial_variance = model.predict(case.grid)[1].mean()
    model.add_low(*case.rows[:2])
    assert model.predict(case.grid)[1].mean() < initial_variance


def test_remove_every_row_restores_prior(make_case):
    case = make_case()
    model = MultiFidelityGP.fit(*case.rows)
    for x, y in zip(*case.rows[2:], strict=True):
        model.remove(x, y)
    assert_matches_batch_model(model, (*case.rows[:2], None, None), case.grid)
    single_level_model = MultiFidelityGP.fit(None, None, [1, 1, 1], [0.0, 0.1, 0.3])
    for y in (0.3, 0.1, 0.0):
        single_level_model.remove(1, y)
    assert single_level_model.refit().predict([1])[1] > 0.01


@pytest.mark.parametrize(
    ("x", "y", "message"), [(1.5, 1.0, "no observation"), (1, 9, "its y"), (2, 2.1, "its y")]
)
def test_remove_unknown_row_raises_and_keeps_the_model(x, y, message):
    model = MultiFidelityGP.fit(None, None, [0, 1, 1, 2], [0.0, 1.0, 1.1, 2.0])
    expected = model.to_dict()
    with pytest.raises(DataError, match=f"row 1: {message}"):
        model.remove([0, x], [0.0, y])
    assert model.to_dict() == expected


def test_refit_in_thread_keeps_concurrently_added_rows(make_case):
    case = make_case()
    x_low, y_low, x_high, y_high = case.rows
    model = MultiFidelityGP.fit(x_low, y_low, x_high[:8], y_high[:8])
    initial_hyperparameters = model.hyperparameters
    with ThreadPoolExecutor(1) as pool:
        refit = pool.submit(model.refit)
        for x, y in zip(x_high[8:], y_high[8:], strict=True):
            model.add(x, y)
            model.predict(case.grid)
    assert model.hyperparameters is initial_hyperparameters
    model.adopt(refit.result().hyperparameters)
    assert model.hyperparameters is not initial_hyperparameters
    assert_matches_batch_model(model, case.rows, case.grid)
    expected = MultiFidelityGP.fit(*case.rows).predict(case.grid)
    np.testing.assert_allclose(model.refit().predict(case.grid), expected, atol=1e-7)


@pytest.mark.parametrize("is_sorted", [False, True], ids=["shuffled", "sorted"])
@pytest.mark.parametrize(("dimension_count", "max_states", "tolerance"), [(1, 64, 0.005), (2, 256, 0.03)])
def test_add_many_distinct_inputs_merges_into_bounded_model(
    make_case, dimension_count, max_states, tolerance, is_sorted
):
    rng, case = (
        np.random.default_rng(0),
        make_case(path_count=1, dimension_count=dimension_count, low_state_count=30),
    )
    model = MultiFidelityGP.fit(*case.rows, settings=Settings(max_states=max_states))
    x = rng.uniform(0, 20, (100_000, dimension_count))
    x = x[x[:, 0].argsort()] if is_sorted else x
    y = case.evaluate_high(x) + rng.normal(0, 0.03, (len(x), 1))
    for rows in np.array_split(np.arange(len(x)), 250):
        model.add(x[rows], y[rows])
    assert max_states / 4 < len(model.high) <= max_states
    assert model.high.count.sum() == len(x) + len(case.rows[2])
    assert len(json.dumps(model.to_dict())) < 200 * max_states
    np.testing.assert_allclose(model.refit().predict(case.grid)[0], case.expected, atol=tolerance)
    model.remove(x[::1000], y[::1000])
    assert model.high.count.sum() == len(x) + len(case.rows[2]) - 100
    np.testing.assert_allclose(model.refit().predict(case.grid)[0], case.expected, atol=tolerance)


@pytest.mark.parametrize("settings", [Settings(), Settings.paper()], ids=["default", "paper"])
def test_add_noise_free_rows_stays_stable(settings):
    x_low, x_high, grid = np.linspace(0, 1, 100), np.linspace(0, 1, 20), np.linspace(0, 1, 9)
    model = MultiFidelityGP.fit(x_low, x_low, x_high, 1.3 * x_high, settings=settings)
    for x in np.random.default_rng(0).random(15).repeat(3):
        model.add(x, 1.3 * x)
        np.testing.assert_allclose(model.predict(grid)[0], 1.3 * grid, atol=1e-4)


def test_predict_many_points_matches_single_point_calls():
    rng, x_low, x_high = np.random.default_rng(0), np.linspace(0, 20, 30), np.repeat([0.0, 6, 13, 20], 5)
    y_low, y_high = (np.tanh(np.outer(x, [0.1, 0.2, 0.3])) for x in (x_low, x_high))
    y_high += np.sin(x_high / 4)[:, None] / 5 + rng.normal(0, 0.02, y_high.shape)
    gp, x = MultiFidelityGP.fit(x_low, y_low, x_high, y_high), rng.uniform(-2, 25, 100)
    expected = np.concatenate([gp.predict([point]) for point in x], axis=1)
    np.testing.assert_allclose(gp.predict(x), expected, rtol=1e-6, atol=1e-10)


def test_remove_value_that_erased_its_replicates_raises_and_keeps_the_model():
    model = MultiFidelityGP.fit(None, None, [0, 1, 1, 2], [0.0, 1.0, 1.1, 2.0])
    model.add([1, 3], [1e12, 1e12])
    model.remove(3, 1e12)
    expected = model.to_dict()
    with pytest.raises(DataError, match="lost to rounding"):
        model.remove(1, 1e12)
    assert model.to_dict() == expected


def test_fit_with_callback_calls_it_and_gives_same_model(make_case):
    rows, calls = make_case().rows, []
    model = MultiFidelityGP.fit(*rows, on_iteration=lambda: calls.append(None))
    assert len(calls) > 1
    assert model.to_dict() == MultiFidelityGP.fit(*rows).to_dict()
