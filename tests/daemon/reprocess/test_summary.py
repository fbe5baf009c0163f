"""Tests the summary's `--json` keys, which are also a stored format."""

from pathlib import Path

import pytest

from lambwatch.daemon.reprocess.summary import ReprocessSummary


def test_to_dict_no_inspections_has_released_keys():
    assert ReprocessSummary(Path("source"), Path("output"), 3).to_dict() == {
        "folder": "source",
        "out": "output",
        "inspections": 0,
        "from_scans": 0,
        "from_envelopes": 0,
        "thinned": 3,
        "same": 0,
        "changed_states": {},
        "largest_change_mm": 0.0,
        "last_state": "unknown",
        "not_repeated": [],
    }


@pytest.mark.parametrize(("failure_count", "expected_suffix"), [(20, []), (23, ["3 more"])])
def test_to_dict_many_failed_actions_lists_first_20(failure_count, expected_suffix):
    failures = [f"label after inspection {seq}" for seq in range(failure_count)]
    summary = ReprocessSummary(Path("source"), Path("output"), 0, failed_actions=failures)
    assert summary.to_dict()["not_repeated"] == failures[:20] + expected_suffix
