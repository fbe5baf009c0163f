"""Coverage of 95% bands with few high-fidelity states, on published multi-fidelity test functions."""

import numpy as np
import pytest

from lambwatch.models.gp import MultiFidelityGP
from support.fidelity_pairs import FIDELITY_PAIRS, evaluate_forrester


def score_bands(name, state_count, repeat_count=12):
    """Return the coverage, and the median predicted sd over the function's sd, across random designs."""
    dimension_count, evaluate = FIDELITY_PAIRS[name]
    rng, is_covered, widths = np.random.default_rng(state_count), [], []
    for _ in range(repeat_count):
        x_low, x_high, grid = (
            rng.random((n, dimension_count)) for n in (20 + 10 * dimension_count, state_count, 100)
        )
        model = MultiFidelityGP.fit(x_low, evaluate(x_low)[0], x_high, evaluate(x_high)[1])
        (mean, variance), expected = model.predict(grid), evaluate(grid)[1]
        is_covered.append(np.abs(mean - expected) <= 1.96 * np.sqrt(variance))
        widths.append(np.sqrt(variance).mean() / expected.std())
    return np.mean(is_covered), np.median(widths)


@pytest.mark.parametrize("state_count", [1, 2, 3, 4])
@pytest.mark.parametrize("name", FIDELITY_PAIRS)
def test_predict_few_random_states_covers_85_percent(name, state_count):
    assert score_bands(name, state_count)[0] >= 0.85


def test_predict_four_states_and_a_peak_absent_from_the_simulation_covers_85_percent():
    def evaluate_high(x):
        return x**2 + 0.6 * np.exp(-(((x - 0.4) / 0.12) ** 2))

    rng, is_covered = np.random.default_rng(4), []
    for _ in range(20):
        x_low, x_high, grid = (rng.random(n) for n in (40, 4, 100))
        mean, variance = MultiFidelityGP.fit(x_low, x_low**2, x_high, evaluate_high(x_high)).predict(grid)
        is_covered.append(np.abs(mean - evaluate_high(grid)) <= 1.96 * np.sqrt(variance))
    assert np.mean(is_covered) >= 0.85


@pytest.mark.parametrize("name", FIDELITY_PAIRS)
def test_predict_enough_states_gives_narrow_bands(name):
    assert score_bands(name, 20, repeat_count=3)[1] < 0.25


@pytest.mark.parametrize(
    "x_high", [[0.5], [0, 1], [0, 0.002, 0.004, 0.996, 0.998, 1], [0, 0.5, 1], [0, 0.4, 0.6, 1]]
)
def test_predict_forrester_few_states_covers_85_percent(x_high):
    x_low, x_high, grid = (
        np.linspace(0, 1, 21)[:, None],
        np.array(x_high)[:, None],
        np.linspace(0, 1, 101)[:, None],
    )
    y_high = evaluate_forrester(x_high)[1] + np.random.default_rng(0).normal(0, 0.1, len(x_high))
    mean, variance = MultiFidelityGP.fit(x_low, evaluate_forrester(x_low)[0], x_high, y_high).predict(grid)
    assert np.mean(np.abs(mean - evaluate_forrester(grid)[1]) <= 1.96 * np.sqrt(variance)) >= 0.85


def test_predict_two_nearly_equal_states_keeps_the_simulation_scale():
    x_low = np.linspace(0, 1, 21)
    model = MultiFidelityGP.fit(x_low, x_low, [0, 1], [0.0, 0.03])
    assert np.sqrt(model.predict([0.5])[1]) > 0.1


def test_predict_one_replicated_state_is_not_bounded_by_its_noise():
    variance = MultiFidelityGP.fit(None, None, [1, 1, 1], [5.0, 5.01, 4.99]).predict([1, 3])[1]
    assert np.sqrt(variance[0]) < 0.1
    assert np.sqrt(variance[1]) > 1
