"""`IndexSizingModel`, through `TableModel`, with very few and with very many rows."""

import numpy as np
import pytest

from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from support.fidelity_pairs import FIDELITY_PAIRS, evaluate_forrester

GRID = np.linspace(0.01, 0.99, 50)


def build_table(x, y, *, load=np.nan, specimen="", low=False):
    return IndexTable.from_columns(
        "table", ["index"], y[:, None], crack_mm=20 * x, load_kn=load, specimen=specimen, is_low_fidelity=low
    )


def predict_band(table, x, load=np.nan, specimen=""):
    mean, half_width = TableModel.fit(table, FitOptions("joint", "crack_mm")).predict_indices(
        20 * x, load, specimen
    )
    return mean[:, 0], half_width[:, 0]


def build_two_level_table(evaluate, state_count):
    x_low, x_high = np.linspace(0, 1, 30), np.linspace(0, 1, state_count).repeat(3)
    y_high = evaluate(x_high[:, None])[1] + np.random.default_rng(0).normal(0, 0.01, len(x_high))
    return build_table(x_high, y_high).with_low_fidelity_rows(
        build_table(x_low, evaluate(x_low[:, None])[0], low=True)
    )


def evaluate_index(x, load=0.0):
    return np.tanh(2 * x) + 0.15 * np.sin(9 * x) + 0.3 * load * (1 + x) + 0.1 * np.sin(5 * load + 4 * x)


def test_indices_at_two_forrester_states_contains_the_true_values():
    mean, half_width = predict_band(build_two_level_table(evaluate_forrester, 2), np.array([0.5, 0.75]))
    assert (np.abs(mean - [0.909, -5.993]) < half_width).all()


@pytest.mark.parametrize("state_count", [2, 3, 4])
@pytest.mark.parametrize(
    "name", [name for name, (dimensions, _) in FIDELITY_PAIRS.items() if dimensions == 1]
)
def test_indices_at_few_states_covers_85_percent(name, state_count):
    evaluate = FIDELITY_PAIRS[name][1]
    mean, half_width = predict_band(build_two_level_table(evaluate, state_count), GRID)
    assert np.mean(np.abs(mean - evaluate(GRID[:, None])[1]) <= half_width) >= 0.85


def test_indices_at_many_reference_specimens_keeps_the_curve_shape():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 12)
    table = build_table(x, evaluate_index(x), specimen="own")
    for number in range(60):
        y = evaluate_index(x) * rng.normal(1, 0.05) + rng.normal(0, 0.005, len(x))
        table = table.concatenate_rows(build_table(x, y, specimen=f"S{number}"))
    for specimen, tolerance in (("own", 0.01), ("new", 0.04)):
        np.testing.assert_allclose(
            predict_band(table, GRID, specimen=specimen)[0], evaluate_index(GRID), atol=tolerance
        )


def test_indices_at_many_simulated_rows_keeps_the_measured_states():
    x, load = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 1, 12), [0, 0.4, 1]))
    x_low, load_low = np.random.default_rng(0).random((2, 2000))
    y_low = evaluate_index(x_low, load_low) + 0.1 * np.sin(6 * x_low)
    table = build_table(x, evaluate_index(x, load), load=10 * load)
    mean, _ = predict_band(
        table.with_low_fidelity_rows(build_table(x_low, y_low, load=10 * load_low, low=True)), GRID, 4.0
    )
    assert np.sqrt(np.mean((mean - evaluate_index(GRID, 0.4)) ** 2)) < 0.002
