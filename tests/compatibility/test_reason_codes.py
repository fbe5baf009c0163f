"""The states of an earlier release get their reason codes on every read path."""

import json
from contextlib import closing

from lambwatch.daemon.store import Store
from support.releases import STORE_FORMATS, read_states


def collect_codes(states):
    return {state["seq"]: state["reason_code"] for state in states if state.get("reason_code")}


def test_reason_codes_old_store_agree_in_history_export_and_migration(original, workspace, run_cli):
    codes = collect_codes(map(json.loads, run_cli("history", "run", "state").splitlines()))
    expected_codes = {"no_inspection_yet", "pipeline_stalled", "acquisition_stuck", "inspection_overdue"}
    if original.name != "0.1.0":
        expected_codes.add("processing_failed")
    assert set(codes.values()) == expected_codes

    run_cli("export", "run", "--out", "output", "--scans")
    assert collect_codes(read_states(workspace / "output" / "history")) == codes
    assert collect_codes(read_states(workspace / "run")) == (
        codes if STORE_FORMATS[original.name] >= 3 else {}
    )

    with closing(Store(workspace / "run", "run")):
        assert collect_codes(read_states(workspace / "run")) == codes
