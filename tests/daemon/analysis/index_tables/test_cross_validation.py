"""Cross-validation of a table model."""

import pytest

from lambwatch.daemon.analysis.index_tables.cross_validation import (
    estimate_held_out_states,
    split_folds,
)
from lambwatch.daemon.errors import InputError
from lambwatch.models.sizing.metrics import AccuracyMetrics
from support.linear_tables import build_linear_table


@pytest.fixture
def table():
    return build_linear_table([0, 2, 5, 10], replicate_count=3).with_low_fidelity_rows(
        build_linear_table([2, 5])
    )


def test_split_folds_one_specimen_holds_out_interior_states(table):
    assert [table.crack_mm[fold].tolist() for fold in split_folds(table, "crack_mm")] == [[2] * 3, [5] * 3]


def test_split_folds_several_specimens_holds_out_whole_specimens():
    table = build_linear_table([0, 5, 0, 6], specimen=list("AABB"))
    assert [set(table.specimen[fold]) for fold in split_folds(table, "crack_mm")] == [{"A"}, {"B"}]


def test_estimate_held_out_states_linear_table_covers_every_state(table):
    pairs = estimate_held_out_states(table)
    assert [true_state for true_state, _ in pairs] == [2] * 3 + [5] * 3
    assert AccuracyMetrics.from_estimates(pairs).coverage == 1


def test_estimate_held_out_states_two_states_raises():
    with pytest.raises(InputError, match="three values of crack_mm"):
        estimate_held_out_states(build_linear_table([0, 5]))
