"""Suggestions of the next states to simulate and measure."""

import pytest

from lambwatch.daemon.analysis.index_tables.active_learning import suggest_next_states
from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.model import TableModel
from support.index_families import TableFamily, generate_tables


@pytest.fixture(scope="module")
def table():
    family = TableFamily(state_count=11, oscillation_amplitude=0.1, missing_fraction=0.5, replicate_count=2)
    return generate_tables(family, 0)[0]


@pytest.fixture(scope="module")
def model_with_gap(table):
    return TableModel.fit(table.take((table.crack_mm < 9) | (table.crack_mm > 19)), FitOptions())


def test_suggest_next_states_gap_in_training_states_is_selected(model_with_gap):
    assert all(10 < suggestion.state["crack_mm"] < 18 for suggestion in suggest_next_states(model_with_gap))


@pytest.mark.parametrize("criterion", ["l2", "max_variance", "ucb", "ei", "random"])
def test_suggest_next_states_existing_states_are_skipped(table, model_with_gap, criterion):
    reference = TableModel.fit(table, FitOptions()) if criterion == "l2" else None
    results = suggest_next_states(model_with_gap, criterion, candidates=[4, 13, 20], reference=reference)
    assert [suggestion.state for suggestion in results] == [{"crack_mm": 13}] * 2
