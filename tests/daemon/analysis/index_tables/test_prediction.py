"""The outcome and the intervals of an estimated state."""

from dataclasses import replace

import numpy as np
import pytest

from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import estimate_states
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.models.sizing.metrics import AccuracyMetrics
from support.index_families import FAMILIES, generate_tables
from support.linear_tables import INTERCEPT, SLOPES, build_linear_table


@pytest.fixture(scope="module")
def linear_model():
    return TableModel.fit(build_linear_table([0, 2, 5, 8, 10], replicate_count=4), FitOptions())


def test_estimate_states_above_range_gives_lower_bound(linear_model):
    predictions = list(estimate_states(linear_model, build_linear_table([13, 18, 60])))
    assert [prediction.outcome for prediction in predictions] == ["at least"] * 3
    assert all(8 < prediction.state.low <= 10 for prediction in predictions)


def test_estimate_states_inconsistent_or_missing_indices_give_failure_outcome(linear_model):
    changes = np.array([-20 * SLOPES, [9, -9, 9, 9], [1e20, 0, 0, 0], [np.nan] * 4])
    predictions = estimate_states(linear_model, IndexTable.from_columns("x", "abcd", INTERCEPT + changes))
    assert [prediction.outcome for prediction in predictions] == ["no fit"] * 3 + ["no index"]


def test_estimate_states_signed_loads_are_bounded_on_both_sides():
    table = build_linear_table([-10, -5, 0, 5, 10], "load_kn", 4)
    model = TableModel.fit(table, FitOptions(target=table.get_default_target()))
    below_range, in_range, above_range = estimate_states(
        model, build_linear_table([-30, -7.3, 30], "load_kn")
    )
    assert (below_range.outcome, below_range.state.high, above_range.outcome) == ("at most", -10, "at least")
    assert in_range.state.low < -7.3 < in_range.state.high < in_range.state.low + 1


@pytest.mark.parametrize(("target", "second_input"), [("crack_mm", "load_kn"), ("load_kn", "crack_mm")])
def test_estimate_states_missing_second_input_is_estimated(target, second_input):
    training_table, test_table = generate_tables(FAMILIES["crack and load"], 2, test_row_count=5)
    model = TableModel.fit(training_table, FitOptions(target=target))
    predictions = list(estimate_states(model, replace(test_table, **{second_input: np.full(5, np.nan)})))
    target_estimates = [prediction.state.estimate for prediction in predictions]
    assert target_estimates == pytest.approx(test_table.get_state_values(target), abs=0.7)
    intervals = [prediction.second_input for prediction in predictions]
    metrics = AccuracyMetrics.from_estimates(
        list(zip(test_table.get_state_values(second_input), intervals, strict=True))
    )
    assert metrics.coverage >= 0.8
    assert metrics.mean_width < 3
