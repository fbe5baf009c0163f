"""The statistics of replicate rows."""

import numpy as np
import pytest

from lambwatch.daemon.analysis.index_tables.replicates import StateStatistics
from lambwatch.daemon.analysis.index_tables.table import IndexTable


def test_state_statistics_repeated_inspections_recover_variance_components():
    rng = np.random.default_rng(0)
    values = rng.normal(0, 2, 400).repeat(5) + rng.normal(0, 3, 2000)
    table = IndexTable.from_columns(
        "x", "a", values, crack_mm=np.repeat([0, 1], 1000), cycle=np.arange(400).repeat(5)
    )
    statistics = StateStatistics.from_table(table, "crack_mm")
    assert statistics.within_inspection_variance[0] == pytest.approx(9, rel=0.2)
    assert statistics.between_inspection_variance[0] == pytest.approx(4, rel=0.2)
    assert statistics.mean_variance[:, 0] == pytest.approx(9 / 1000 + 4 / 200, rel=0.2)
