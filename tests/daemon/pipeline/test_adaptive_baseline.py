"""Tests the change detector in the pipeline: its stored state, its states and its alerts."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline.baseline_summary import read_baseline_summaries
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.provenance import reproduce
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.runner import reprocess_store
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.detector_records import load_detector_records
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.models.assessment.result import Change
from support.monitors import (
    FakeClock,
    create_trained_pipeline,
    get_cracked_record,
    get_undamaged_record,
    read_stored_history,
    summarize_alerts,
)
from support.plate import SimulatedPlate

UNCONFIRMED_CHANGE = Change(250e3, "changed", 1.2, "path 1-4 has changed", ("1-4",), (40.0, 60.0))


@pytest.fixture(scope="module")
def seasonal_records():
    """A warming structure, which then cracks."""
    plate = SimulatedPlate(seed=3)
    records = [plate.create_inspection(celsius=celsius) for celsius in np.linspace(20, 45, 24)]
    return records + [plate.create_inspection(crack_mm, celsius=45) for crack_mm in (0.5, 1, 2, 6)]


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "data", "run", create=True)) as store:
        yield store


def summarize_state(state):
    return state.state, state.evidence, state.change


def test_pipeline_restart_before_every_scan_gives_identical_results(seasonal_records, store):
    with closing(Store(None, "run")) as other_store:
        pipeline = create_trained_pipeline(other_store, FakeClock())
        expected = [summarize_state(pipeline.process_and_commit(record).state) for record in seasonal_records]
    actual = [
        summarize_state(create_trained_pipeline(store, FakeClock()).process_and_commit(record).state)
        for record in seasonal_records
    ]
    assert actual == expected
    assert ({state for state, *_ in actual[:24]}, actual[-1][0]) == ({"healthy"}, "detected")
    (summary,) = read_baseline_summaries(ReadOnlyStore(store.data_directory), MonitorConfig()).values()
    assert (summary.labelled_scan_count, summary.learned_scan_count > 0) == (5, True)
    assert summary.temperature_range_c[1] > 35


@pytest.mark.parametrize("deleted_seqs", [(), range(8, 25)])
def test_reprocess_adapted_baseline_gives_stored_results(seasonal_records, store, tmp_path, deleted_seqs):
    pipeline = create_trained_pipeline(store, FakeClock())
    states = [pipeline.process_and_commit(record).state for record in seasonal_records]
    for seq in deleted_seqs:
        for table in ("raws", "details"):
            store.query(f"DELETE FROM {table} WHERE seq = ?", [seq])
    reprocess_store(store.data_directory, tmp_path / "output", ConfigOverrides())
    new_evidence = {
        state["seq"]: state["evidence"] for state in read_stored_history(tmp_path / "output", "state")
    }
    for state in states[-6:]:
        assert new_evidence[state.seq] == state.evidence
        result = reproduce(store, state.seq)
        assert (result.state, result.change) == (state.state, state.change)


def test_withdraw_label_of_zero_restores_detection(store):
    pipeline = create_trained_pipeline(store, FakeClock())
    record = SimulatedPlate(seed=3).create_inspection(3.0)
    label_id = pipeline.model.add_label(pipeline.process_and_commit(record).state.seq, Measurement(0.0))
    assert create_trained_pipeline(store, FakeClock()).process_and_commit(record).state.state == "healthy"
    pipeline = create_trained_pipeline(store, FakeClock())
    pipeline.model.withdraw_label(label_id)
    assert create_trained_pipeline(store, FakeClock()).process_and_commit(record).state.state == "detected"


@pytest.mark.parametrize("restarts", [False, True])
def test_add_label_of_zero_to_old_inspection_leaves_later_scans_out_of_anchor(
    seasonal_records, store, restarts
):
    pipeline = create_trained_pipeline(store, FakeClock())
    for record in seasonal_records:
        pipeline.process_and_commit(record)
    pipeline.model.add_label(6, Measurement(0.0))
    if restarts:
        pipeline = create_trained_pipeline(store, FakeClock())
    (summary,) = pipeline.model.assessor.summarize_baselines().values()
    assert (summary.labelled_scan_count, summary.learned_scan_count > 0) == (6, True)


def test_reset_baseline_deletes_detector_records(store):
    pipeline = create_trained_pipeline(store, FakeClock())
    assert load_detector_records(store, "")
    pipeline.model.reset_baseline("repaired")
    assert load_detector_records(store, "") == {}


def test_alarms_unconfirmed_change_raises_data_alarm_only_if_it_lasts(store):
    pipeline = create_trained_pipeline(store, clock := FakeClock())
    changed_record = replace(get_undamaged_record(), stored_detection=UNCONFIRMED_CHANGE)
    results = []
    for record in [changed_record] * 3 + [get_undamaged_record()] * 3:
        results.append(pipeline.process_and_commit(record))
        clock.now_s += 3600
        assert pipeline.alarms.update_alarms() == []
    assert (results[0].state.state, results[0].state.reason) == ("unknown", "path 1-4 has changed")
    assert [summarize_alerts(result.alerts) for result in results] == [
        [],
        [],
        [("data:change", "raised", "active")],
        [],
        [],
        [("data:change", "cleared", "cleared")],
    ]


@pytest.mark.parametrize(("crack_count", "expected_alarm"), [(1, None), (2, "detected")])
def test_alarms_crack_confirmed_by_timeout_is_latched_only_if_repeated(store, crack_count, expected_alarm):
    pipeline = create_trained_pipeline(store, clock := FakeClock())
    for _ in range(crack_count):
        pipeline.process_and_commit(get_cracked_record())
        clock.now_s += 3600
        pipeline.handle_tick()
        assert pipeline.checkpoint.alarms.crack_state == "detected"
    states = [pipeline.process_and_commit(get_undamaged_record()).state for _ in range(3)]
    assert ({state.state for state in states}, states[-1].alarm) == ({"healthy"}, expected_alarm)


def test_crack_alert_names_paths_window_margin_and_location(store):
    pzt_mm = {str(number): [38 * (1 + (number - 1) % 3), 51 if number < 4 else 203] for number in range(1, 7)}
    layout = {"plate_mm": [152, 254], "pzt_mm": pzt_mm}
    pipeline = create_trained_pipeline(store, FakeClock(), layout=layout, alarms={"confirm": 1})
    (alert,) = pipeline.process_and_commit(get_cracked_record()).alerts
    change = alert.change
    assert change.location_mm == pytest.approx((85, 127), abs=15)
    assert (change.margin > 1, 0 < change.window_us[0] < change.window_us[1] < 170) == (True, True)
    for text in (
        change.paths[0],
        f"{change.margin:.1f} times",
        f"{change.window_us[0]:.0f} to",
        "located near",
    ):
        assert text in alert.reason


def test_pipeline_swapped_cables_are_a_named_sensor_fault(store):
    pipeline, plate = create_trained_pipeline(store, FakeClock()), SimulatedPlate(seed=3)
    results = [pipeline.process_and_commit(plate.create_inspection(swapped=[(4, 5)])) for _ in range(4)]
    assert {result.state.state for result in results} == {"unknown"}
    (alarm,) = [alarm for alarm in pipeline.alarms.list_active_alarms() if alarm.kind != "data"]
    assert (alarm.kind, "swapped" in alarm.alarm) == ("sensor", True)
    assert "4 and 5" in alarm.reason
    assert pipeline.process_and_commit(get_undamaged_record()).state.state == "healthy"


def test_pipeline_one_inspection_baseline_does_not_read_scatter_as_crack(store):
    pipeline, plate = (
        Pipeline(MonitorConfig(baseline={"inspections": 1}), store, FakeClock()),
        SimulatedPlate(5),
    )
    states = [pipeline.process_and_commit(plate.create_inspection()).state.state for _ in range(12)]
    assert set(states[1:]) == {"healthy"}
