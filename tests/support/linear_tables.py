"""Tables whose indices are linear in the state, and the scoring of a table model."""

import numpy as np

from lambwatch.daemon.analysis.index_tables.cross_validation import pair_estimates_with_truth
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.models.sizing.metrics import AccuracyMetrics

INTERCEPT = 7
SLOPES = np.array([1.0, 0.5, -2.0, 3.0])


def build_linear_table(states, target="crack_mm", replicate_count=1, *, is_simulated=False, **columns):
    """Return a table of the indices a to d, with slight noise, at these values of `target`."""
    x = np.repeat(states, replicate_count)
    values = INTERCEPT + np.outer(x, SLOPES) + np.random.default_rng(len(x)).normal(0, 0.03, (len(x), 4))
    return IndexTable.from_columns(
        "linear", "abcd", values, is_low_fidelity=is_simulated, **{target: x}, **columns
    )


def score_crack_estimates(model, table):
    return AccuracyMetrics.from_estimates(pair_estimates_with_truth(model, table, "crack_mm"))
