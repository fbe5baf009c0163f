from contextlib import closing

import pytest

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.provenance import reproduce
from lambwatch.daemon.store import DATABASE_FILE_NAME, Store, outbox
from support.monitors import (
    FakeClock,
    create_trained_pipeline,
    get_cracked_record,
    get_undamaged_record,
    read_stored_history,
)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path, "run", create=True)) as store:
        yield store


def get_seqs(store, table):
    return {seq for (seq,) in store.query(f"SELECT seq FROM {table}")}


def count_deletions(directory):
    details = [
        row["detail"] for row in read_stored_history(directory, "actions") if row["action"] == "deleted"
    ]
    return {(detail["kind"], detail["reason"]): detail["count"] for detail in details}


def inspect_repeatedly(pipeline, record, count):
    for _ in range(count):
        pipeline.stage_raw_data(pipeline.process_inspection(record).state.seq, record.pack_raw_data())
    pipeline.unit_of_work.commit()


def test_retention_size_limit_deletes_raw_data_except_baseline_labels_and_alerts(store, tmp_path):
    pipeline = create_trained_pipeline(store, FakeClock(), store={"max_mb": 4.0})
    inspect_repeatedly(pipeline, get_undamaged_record(), 14)
    pipeline.model.add_label(18, Measurement(0.0))
    for record in [get_undamaged_record()] * 3 + [get_cracked_record()] * 8:
        inspect_repeatedly(pipeline, record, 20)
    alert_seqs = set(range(78, 89))
    assert read_stored_history(tmp_path, "alerts")[-1]["seq"] == 83
    assert {1, 2, 3, 4, 5, 18, *alert_seqs, *range(231, 241)} <= get_seqs(store, "raws")
    assert not get_seqs(store, "raws") & {17, 19, 77, 89, 150}
    assert get_seqs(store, "details") == get_seqs(store, "inspections") == set(range(1, 241))
    assert (tmp_path / DATABASE_FILE_NAME).stat().st_size < 5.5e6
    assert count_deletions(tmp_path) == {("scan", "max_mb"): 240 - len(get_seqs(store, "raws"))}
    assert reproduce(store, 150).state == "detected"


def test_retention_age_limit_keeps_hourly_samples_and_ignores_wall_clock(store, tmp_path):
    clock = FakeClock()
    pipeline = create_trained_pipeline(
        store, clock, store={"raw_days": 1.0, "indices_days": 2.0, "state_days": 3.0}
    )
    inspect_repeatedly(pipeline, get_undamaged_record(), 14)
    clock.now_s = 3600
    inspect_repeatedly(pipeline, get_undamaged_record(), 20)
    all_seqs, retained_seqs = set(range(1, 41)), {*range(1, 6), 21, *range(31, 41)}
    clock.now_s, clock.wall_clock_offset_s = 7200, 1e9
    for table in ("raws", "details", "inspections"):
        pipeline.handle_tick()
        assert get_seqs(store, table) == all_seqs
        clock.now_s += 86_400
        pipeline.handle_tick()
        assert get_seqs(store, table) == retained_seqs
    keys = ("scan", "raw_days"), ("indices", "indices_days"), ("state", "state_days")
    assert count_deletions(tmp_path) == dict.fromkeys(keys, 24) | {("message", "state_days"): 1}
    with pytest.raises(InputError, match="no inspection 15"):
        pipeline.model.add_label(15, Measurement(0.0))


def test_retention_protected_data_over_size_limit_raises_disk_alarm(store):
    pipeline = create_trained_pipeline(store, FakeClock(), store={"max_mb": 1.0})
    inspect_repeatedly(pipeline, get_undamaged_record(), 10)
    inspect_repeatedly(pipeline, get_cracked_record(), 20)
    assert "store.max_mb" in pipeline.checkpoint.alarms.active["equipment:disk"].reason


def test_retention_sweep_files_count_towards_size_limit_and_are_kept(store, tmp_path):
    (sweep_path := tmp_path / "sweeps" / "0001" / "1.mat").parent.mkdir(parents=True)
    sweep_path.write_bytes(bytes(4_000_000))
    pipeline = create_trained_pipeline(store, FakeClock(), store={"max_mb": 4.0})
    assert "store.max_mb" in pipeline.checkpoint.alarms.active["equipment:disk"].reason
    assert sweep_path.exists()


def test_outbox_over_limit_drops_and_counts_oldest_non_crack_alerts(store, tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_UNDELIVERED_ALERTS", 10)
    pipeline = create_trained_pipeline(store, FakeClock(), alarms={"confirm": 1})
    pipeline.process_and_commit(get_cracked_record())
    for index in range(30):
        pipeline.alarms.set_alarm("equipment", "camera", None if index % 2 else "off")
        pipeline.unit_of_work.commit()
    assert [row_id for row_id, _ in outbox.Outbox(store, store.deletions).get_undelivered_alerts(99)] == [
        1,
        *range(23, 32),
    ]
    assert store.outbox.dropped_count == 21
    assert count_deletions(tmp_path) == {("alert_delivery", "outbox_limit"): 21}
