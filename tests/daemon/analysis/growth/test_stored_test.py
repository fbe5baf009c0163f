"""`read_stored_test` uses only the sizes since each specimen's last healthy inspection."""

from contextlib import closing

import pytest

from lambwatch.daemon.analysis.growth.stored_test import read_stored_test
from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage
from lambwatch.daemon.store import Store

HEADER = {"id": "1", "site": "lab", "structure": "coupon", "time": "2027-01-01T00:00:00Z", "reason": None}


def store_sizes(data_directory, purpose, entries):
    """Store one inspection for each (specimen, size in mm, alarm). A size of None is a healthy state."""
    with closing(Store(data_directory, purpose, create=True)) as store, store.transaction():
        for seq, (specimen, size_mm, alarm) in enumerate(entries, 1):
            state = StateMessage(
                **HEADER,
                seq=seq,
                cycle=100 * seq,
                specimen=specimen,
                alarm=alarm,
                state="detected" if size_mm else "healthy",
                crack_mm=size_mm
                and IntervalEstimate(estimate=size_mm, low=size_mm - 0.1, high=size_mm + 0.1),
            )
            store.query("INSERT INTO inspections VALUES (?, 0, ?)", [seq, state.model_dump_json()])


@pytest.mark.parametrize(("alarm", "expected_mm"), [(None, [2, 3]), ("detected", [1, 2, 3])])
def test_read_stored_test_healthy_state_discards_earlier_sizes_unless_alarmed(tmp_path, alarm, expected_mm):
    store_sizes(tmp_path, "run", [(None, 1, None), (None, None, alarm), (None, 2, None), (None, 3, None)])
    (curve,) = read_stored_test(tmp_path, "waves").curves
    assert curve.crack_mm.tolist() == expected_mm


def test_read_stored_test_healthy_specimen_keeps_sizes_of_another(tmp_path):
    store_sizes(tmp_path, "replay", [("A", 1, None), ("A", 2, None), ("B", None, None), ("B", 3, None)])
    curves = read_stored_test(tmp_path, "waves").curves
    assert {curve.specimen: curve.crack_mm.tolist() for curve in curves} == {"A": [1, 2], "B": [3]}
