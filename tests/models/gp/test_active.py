"""Ranking of candidate inputs, and the active-learning loop."""

from itertools import islice

import numpy as np
import pytest
from scipy.stats import norm

from lambwatch.models.errors import DataError
from lambwatch.models.gp import MultiFidelityGP
from lambwatch.models.gp.active import Strategy, advise, learn


@pytest.mark.parametrize("fidelity", ["low", "high"])
def test_advise_variance_reduction_equals_effect_of_adding_rows(make_case, fidelity):
    case = make_case(high_state_count=3, low_state_count=5)
    # The error in rho acts on the low-fidelity mean, which new simulations move; `advise` ignores that.
    saved_model = MultiFidelityGP.fit(*case.rows).to_dict()
    if fidelity == "low":
        saved_model["hyperparameters"]["rho_variance"] = [0.0] * 3
    model, candidates = MultiFidelityGP.from_dict(saved_model), np.array([1.0, 7.0, 10.0, 18.0])
    advice = advise(model, candidates, fidelity, over=case.grid, repeats=4)
    initial_variance = model.predict(case.grid)[1].sum(axis=0)
    for x, score in zip(candidates, advice.scores, strict=True):
        updated_model = MultiFidelityGP.from_dict(saved_model)
        (updated_model.add if fidelity == "high" else updated_model.add_low)([x] * 4, np.zeros((4, 3)))
        assert score == pytest.approx(
            np.mean(1 - updated_model.predict(case.grid)[1].sum(axis=0) / initial_variance), abs=1e-8
        )
    assert advice.x == candidates[advice.scores.argmax()]


def test_advise_partly_measured_range_selects_unmeasured_input(make_case):
    case = make_case(low_state_count=25)
    x_low, y_low, x_high, y_high = case.rows
    assert advise(MultiFidelityGP.fit(x_low, y_low, x_high[:12], y_high[:12]), case.grid).x > 12


@pytest.mark.parametrize("criterion", ["max_variance", "l2", "ucb", "ei"])
def test_advise_paper_criterion_matches_its_equation(make_case, criterion):
    case = make_case(high_state_count=3, low_state_count=4, path_count=1)
    model, reference = (
        MultiFidelityGP.fit(*case.rows),
        MultiFidelityGP.fit(None, None, case.grid, case.expected),
    )
    mean, variance = model.predict(case.grid)
    sd, improvement = np.sqrt(variance), mean - case.rows[3].reshape(3, -1).mean(axis=1).max() - 0.01
    expected = {
        "max_variance": variance,
        "l2": (reference.predict(case.grid)[0] - mean) ** 2,
        "ucb": mean + 5 * sd,
        "ei": improvement * norm.cdf(improvement / sd) + sd * norm.pdf(improvement / sd),
    }[criterion][:, 0]
    strategy = Strategy(criterion=criterion, ucb_weight=5, ei_margin=0.01, reference=reference)
    scores = advise(model, case.grid, strategy=strategy).scores
    np.testing.assert_allclose(scores, (expected - expected.min()) / np.ptp(expected), atol=1e-9)


@pytest.mark.parametrize("criterion", ["variance_reduction", "max_variance", "ucb", "ei"])
def test_advise_rescaled_paths_gives_same_scores(make_case, criterion):
    case, strategy = make_case(), Strategy(criterion=criterion)
    x_low, y_low, x_high, y_high = case.rows
    scores = [
        advise(
            MultiFidelityGP.fit(x_low, y_low * unit, x_high, y_high * unit), case.grid, strategy=strategy
        ).scores
        for unit in (1, np.array([1e6, 1, 1e-6]))
    ]
    np.testing.assert_allclose(*scores, atol=1e-6)


@pytest.mark.parametrize("criterion", ["variance_reduction", "max_variance", "l2", "ucb", "ei", "random"])
def test_learn_whole_pool_halves_single_level_error(make_case, criterion):
    case = make_case(high_state_count=3, low_state_count=12, repeat_count=15)
    single_level_model = MultiFidelityGP.fit(None, None, *case.rows[2:])
    strategy = Strategy(
        criterion=criterion, reference=MultiFidelityGP.fit(None, None, case.grid, case.expected)
    )
    steps = list(learn(single_level_model, *case.rows[:2], strategy=strategy))
    assert sorted(step.index for step in steps) == list(range(12))
    assert [len(model.low) for model in (single_level_model, *(step.model for step in steps))] == list(
        range(13)
    )
    initial_error, final_error = (
        np.abs(model.predict(case.grid)[0] - case.expected).mean()
        for model in (single_level_model, steps[-1].model)
    )
    assert final_error < 0.5 * initial_error


def test_learn_random_criterion_is_determined_by_seed(make_case):
    rows = make_case(low_state_count=20).rows
    single_level_model = MultiFidelityGP.fit(None, None, *rows[2:])
    indices, repeated_indices, other_seed_indices = (
        [
            step.index
            for step in islice(
                learn(single_level_model, *rows[:2], strategy=Strategy(criterion="random", seed=seed)), 4
            )
        ]
        for seed in (0, 0, 1)
    )
    assert indices == repeated_indices != other_seed_indices


def test_advise_invalid_argument_raises_with_its_name(make_case):
    model = MultiFidelityGP.fit(*make_case().rows)
    with pytest.raises(DataError, match="criterion"):
        Strategy(criterion="best")
    for options, message in (
        ({"fidelity": "medium"}, "fidelity"),
        ({"repeats": 0}, "repeats"),
        ({"strategy": "ucb"}, "must be a Strategy"),
        ({"over": []}, "over is empty"),
        ({"strategy": Strategy(criterion="l2")}, "reference"),
    ):
        with pytest.raises(DataError, match=message):
            advise(model, [1.0], **options)
