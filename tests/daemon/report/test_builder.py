import re
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement
from lambwatch.daemon.report.builder import build_report
from lambwatch.daemon.store import DATABASE_FILE_NAME, Store, chart_queries
from support.commands import run_lambwatch, run_lambwatch_expecting_error
from support.monitors import FakeClock, create_trained_pipeline, get_undamaged_record
from support.plate import SimulatedPlate


def test_report_without_sizes_or_cycles_shows_evidence(tmp_path):
    clock = FakeClock()
    with closing(Store(tmp_path, "run", create=True)) as store:
        create_trained_pipeline(store, clock)
    text = build_report(tmp_path, clock.utc())
    assert "6 inspections: 5 learning, 1 healthy" in text
    assert "Evidence for a crack" in text


def test_report_of_k_controlled_block_shows_its_step_and_delta_k(tmp_path):
    clock = FakeClock()
    block = {"cycle": 0, "cycles": 4000, "mean_kn": 4.92962, "amplitude_kn": 4.03332, "frequency_hz": 5}
    with closing(Store(tmp_path, "run", create=True)) as store:
        unit_of_work = create_trained_pipeline(store, clock).unit_of_work
        unit_of_work.stage_action("block", block | {"step": 2, "pass_number": 1, "delta_k_mpa_sqrt_m": 5.812})
        unit_of_work.commit()
    text = build_report(tmp_path, clock.utc())
    assert "4,000 cycles at 4.93 ± 4.033 kN. Step 2 of pass 1. ΔK is 5.81 MPa √m." in text


def test_report_with_pause_and_corrupt_state_parses_each_inspection_once(tmp_path, monkeypatch):
    clock, parsed_seqs, parse_page = FakeClock(), [], chart_queries._parse_page

    def record_and_parse_page(results):
        parsed_seqs.extend(result[0] for result in results)
        return parse_page(results)

    with closing(Store(tmp_path, "run", create=True)) as store:
        pipeline = create_trained_pipeline(store, clock)
        for delay_s in (5, 5, 3600):
            clock.now_s += delay_s
            pipeline.process_and_commit(get_undamaged_record())
    with closing(sqlite3.connect(tmp_path / DATABASE_FILE_NAME, autocommit=True)) as connection:
        connection.execute("UPDATE inspections SET state = '{' WHERE seq = 3")
    monkeypatch.setattr(chart_queries, "_parse_page", record_and_parse_page)
    monkeypatch.setattr(chart_queries, "_PAGE_SIZE", 4)
    text = build_report(tmp_path, clock.utc())
    assert parsed_seqs == [1, 2, 4, 5, 6, 7, 8, 9]
    assert "8 inspections: 4 learning, 4 healthy" in text
    assert text.count("a pause between inspections") == 1


def test_report_ending_in_unknown_shows_last_size_and_cycle(tmp_path):
    clock, bench = FakeClock(), SimulatedPlate(seed=3)
    with closing(Store(tmp_path, "run", create=True)) as store:
        pipeline = create_trained_pipeline(store, clock)
        for crack_mm in (2, 7, 5):
            state = pipeline.process_and_commit(
                replace(bench.create_inspection(crack_mm, label=crack_mm != 5), cycle=4321)
            ).state
        label_id = pipeline.model.add_label(state.seq, Measurement(50, 0.0, "operator"))
        pipeline.process_and_commit(bench.create_inspection(5))
        pipeline.model.withdraw_label(label_id)
        state = pipeline.process_and_commit(bench.create_inspection(5)).state
        pipeline.unit_of_work.stage_action("arm", {})
        pipeline.unit_of_work.stage_action("counter zeroed", {"cycle": 4321})
        pipeline.process_and_commit(InspectionRecord((), error="the scope is off"))
    text = build_report(tmp_path, clock.utc())
    assert "<strong>Unknown" in text
    assert f"Crack at inspection {state.seq}</h2><strong>{state.crack_mm.estimate:.2f} mm" in text
    assert "<strong>4,321" in text
    assert "under a label that was later withdrawn" in text
    assert "no end is on record" in text
    assert "counter zeroed" not in text


def test_report_invalid_paths_raise_named_errors(tmp_path):
    with pytest.raises(StoreError, match="not a lambwatch data directory"):
        build_report(tmp_path, FakeClock().utc())
    assert "must end in .html" in run_lambwatch_expecting_error(
        "report", tmp_path, "--out", tmp_path / "rig.toml"
    )


@pytest.mark.parametrize(("purpose", "expected"), [("run", False), ("demo", True)])
def test_report_simulated_scans_have_a_banner(tmp_path, purpose, expected):
    clock = FakeClock()
    with closing(Store(tmp_path, purpose, create=True)) as store:
        pipeline = create_trained_pipeline(store, clock)
        pipeline.headers.set_simulated(expected)
        pipeline.process_and_commit(get_undamaged_record())
    assert ("Simulated data" in build_report(tmp_path, clock.utc())) == expected


def test_report_after_retention_lists_every_deletion(tmp_path):
    clock = FakeClock()
    with closing(Store(tmp_path, "run", create=True)) as store:
        pipeline = create_trained_pipeline(store, clock, store={"raw_days": 1.0, "indices_days": 1.0})
        for _ in range(30):
            pipeline.process_and_commit(get_undamaged_record())
        assert "No deletion is on record" in build_report(tmp_path, clock.utc())
        clock.now_s += 2 * 86_400
        pipeline.handle_tick()
        cells = "|".join(re.findall(r"<div>([^<]*)</div></td>", build_report(tmp_path, clock.utc()))) + "|"
        for kind, table, reason in (
            ("raw scans", "raws", "raw_days"),
            ("indices", "details", "indices_days"),
        ):
            deleted_seqs = set(range(1, 37)) - {seq for (seq,) in store.query(f"SELECT seq FROM {table}")}
            assert f"|{kind}|{len(deleted_seqs)}|" in cells
            assert f"|{min(deleted_seqs)} to {max(deleted_seqs)}|the limit {reason}|" in cells


def test_report_withdrawn_label_of_zero_marks_its_results(tmp_path):
    clock = FakeClock()
    with closing(Store(tmp_path, "run", create=True)) as store:
        pipeline = create_trained_pipeline(store, clock)
        label_id = pipeline.model.add_label(6, Measurement(0, 0.0, "operator"))
        for _ in range(2):
            pipeline.process_and_commit(get_undamaged_record())
        pipeline.model.withdraw_label(label_id)
    assert run_lambwatch("report", tmp_path, "--out", tmp_path / "report.html").returncode == 0
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<div>7 to 8</div>" in text
    assert '<p> <span class="badge plain">under a withdrawn label' in text
