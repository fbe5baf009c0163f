"""Tests commits that overlap the analysis of later inspections."""

import asyncio
import math
import sqlite3
import threading
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import pytest

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.runtime import batch_committer
from lambwatch.daemon.store.inspections import count_raw_data
from lambwatch.daemon.store.recovery import MARKER_FILE_NAME
from lambwatch.daemon.store.settings import Setting
from support.monitors import (
    FakeClock,
    get_cracked_record,
    get_undamaged_record,
    read_stored_history,
    run_test_monitor,
)
from support.polling import wait_until


@dataclass
class CommitGate:
    """Blocks the first transaction of the writer thread before its COMMIT, and optionally fails it."""

    error: Exception | None = None
    release_event: threading.Event = field(default_factory=threading.Event)

    def install(self, store):
        start_operation = store.start_operation

        def start_gated_operation(operation):
            def run_operation(resume_caller):
                def resume_and_wait():
                    resume_caller()
                    self.release_event.wait(120)
                    if self.error:
                        raise self.error

                return operation(resume_and_wait)

            del store.start_operation
            return start_operation(run_operation)

        store.start_operation = start_gated_operation


@asynccontextmanager
async def run_overlapping_commit(directory, monkeypatch, gate, records):
    """Yield the monitor, the futures and the classified results while `gate` blocks the first record."""
    monkeypatch.setattr(batch_committer, "COMMIT_INTERVAL_S", 0)
    monkeypatch.setattr(batch_committer, "MAX_BATCH_AGE_S", math.inf)
    start_event, classified_results = threading.Event(), []
    async with run_test_monitor(directory, FakeClock(), alarms={"confirm": 1}) as monitor:
        monitor.inspections.add_result_listener(classified_results.append)
        monitor.jobs.run_job(lambda pipeline: (start_event.wait(120), gate.install(pipeline.store)))
        futures = [monitor.inspections.submit_inspection(record) for record in records]
        start_event.set()
        try:
            await wait_until(lambda: len(classified_results) == len(records))
            yield monitor, futures, classified_results
        finally:
            gate.release_event.set()


@pytest.mark.parametrize("error", [None, sqlite3.OperationalError("disk I/O error")])
async def test_commit_overlapping_analysis_stores_everything_before_publishing(tmp_path, monkeypatch, error):
    gate, published_seqs = CommitGate(error), []
    records = [replace(get_undamaged_record(), settings={"n": str(index)}) for index in range(4)]
    async with run_overlapping_commit(tmp_path, monkeypatch, gate, records) as (monitor, futures, results):
        monitor.inspections.add_publish_listener(lambda _, state: published_seqs.append(state.seq))
        assert not any(future.done() for future in futures)
        gate.release_event.set()
        assert await asyncio.gather(*futures) == results
        assert published_seqs == [7, 8, 9, 10]
        assert monitor.store.get_setting(Setting("n", str)) == "3"
        assert count_raw_data(monitor.store, "scan") == 10
        await monitor.inspections.wait_until_idle()
        assert [alarm.alarm for alarm in monitor.status.active_alarms] == ["equipment:disk"] * bool(error)
    assert [state["seq"] for state in read_stored_history(tmp_path, "state")] == list(range(1, 11))


async def test_commit_of_earlier_batch_releases_no_later_alert_or_seq(tmp_path, monkeypatch):
    gate, observations = CommitGate(), []
    records = [get_undamaged_record(), get_cracked_record()]
    async with run_overlapping_commit(tmp_path, monkeypatch, gate, records) as (monitor, futures, _):
        store, commit = monitor.store, monitor.store.write_buffer.commit

        def observe_and_commit():
            marker_seq = int((tmp_path / MARKER_FILE_NAME).read_text().split()[0])
            observations.append((store.outbox.has_undelivered_alerts, marker_seq))
            commit()

        monkeypatch.setattr(store.write_buffer, "commit", observe_and_commit)
        gate.release_event.set()
        await asyncio.gather(*futures)
        assert observations == [(False, 7)]
        assert store.outbox.has_undelivered_alerts


async def test_start_wal_checkpoint_after_failure_raises_in_the_caller(tmp_path, monkeypatch):
    def fail_checkpoint():
        raise StoreError("disk I/O error")

    async with run_test_monitor(tmp_path, FakeClock()) as monitor:
        with monkeypatch.context() as patch:
            patch.setattr(monitor.store, "checkpoint_wal", fail_checkpoint)
            monitor.store.start_wal_checkpoint()
            with pytest.raises(StoreError, match="I/O"):
                monitor.store.start_wal_checkpoint()
        monitor.store.start_wal_checkpoint()
