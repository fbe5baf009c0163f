"""Tests a monitor whose model, disk or acquisition is slow or blocked."""

import asyncio
import gc
import math
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement
from lambwatch.daemon.runtime import batch_committer
from lambwatch.daemon.runtime.inspection_queue import MAX_QUEUED_RECORDS
from lambwatch.daemon.store.raw_codec import decode_image
from lambwatch.daemon.store.settings import Setting
from lambwatch.drivers.camera import Image
from support.monitors import (
    FakeClock,
    advance_clock,
    get_cracked_record,
    get_undamaged_record,
    read_stored_history,
    run_test_monitor,
    summarize_alerts,
)
from support.polling import wait_until

FAILED_RECORD = InspectionRecord((), error="no scan")


@pytest.fixture
def clock():
    return FakeClock()


@contextmanager
def block_method(owner, method_name):
    """Block calls of a method until the context exits. Yield an event that is set when a call starts."""
    original_method, call_started, release_event = (
        getattr(owner, method_name),
        threading.Event(),
        threading.Event(),
    )

    def call_after_release(*arguments, **keywords):
        call_started.set()
        release_event.wait(120)
        return original_method(*arguments, **keywords)

    setattr(owner, method_name, call_after_release)
    try:
        yield call_started
    finally:
        release_event.set()


@pytest.fixture(params=["path", "abstract"])
def read_notifications(request, tmp_path_factory, monkeypatch):
    """Yield a function that returns the lines sent to systemd's notify socket since its last call."""
    path = str(tmp_path_factory.mktemp("n") / "s")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path if request.param == "path" else f"\0{path}")
        listener.setblocking(False)
        monkeypatch.setenv("NOTIFY_SOCKET", path if request.param == "path" else f"@{path}")
        monkeypatch.setenv("WATCHDOG_USEC", "60000000")

        def read_lines():
            lines = []
            with suppress(BlockingIOError):
                while True:
                    lines += listener.recv(4096).decode().splitlines()
            return lines

        yield read_lines


@pytest.mark.parametrize("stalled_component", ["model", "disk"])
async def test_monitor_stalled_for_a_minute_stores_or_counts_every_record(tmp_path, clock, stalled_component):
    async with run_test_monitor(tmp_path, clock) as monitor:
        target = (
            (monitor.pipeline.model.assessor, "assess_sweep")
            if stalled_component == "model"
            else (monitor.store.write_buffer, "commit")
        )
        with block_method(*target) as call_started:
            futures = [monitor.inspections.submit_inspection(get_undamaged_record())]
            await wait_until(call_started.is_set)
            futures.append(
                monitor.inspections.submit_inspection(replace(get_undamaged_record(), label=Measurement(0.0)))
            )
            futures += [
                monitor.inspections.submit_inspection(
                    replace(FAILED_RECORD, settings={f"file {index}": "processed"})
                )
                for index in range(400)
            ]
            monitor.status.report_instrument_health("frame", "over its limit")
            clock.now_s += 60
            monitor.watchdog.run_checks()
            assert monitor.results.published_state.state == "unknown"
            assert monitor.status.create_status(online=True).instruments == {"frame": "over its limit"}
        results = await asyncio.gather(*futures)
        dropped_count = monitor.status.create_status(online=True).dropped["records"]
        assert dropped_count == results.count(None) == 401 - MAX_QUEUED_RECORDS
        assert results[1] is not None
        assert monitor.store.get_setting(Setting("file 0", str)) == "processed"
    assert len(read_stored_history(tmp_path, "state")) - 6 + dropped_count == len(futures)
    assert {"equipment:frame", "data:stall"} <= {
        alert["alarm"] for alert in read_stored_history(tmp_path, "alerts")
    }


async def test_monitor_disk_stall_still_delivers_crack_to_listeners_and_broker(tmp_path, clock, mosquitto):
    subscriber, listener_results = mosquitto.subscribe(), []
    async with run_test_monitor(tmp_path / "d", clock, mosquitto, alarms={"confirm": 1}) as monitor:
        monitor.inspections.add_result_listener(listener_results.append)
        await monitor.publisher.flush(30)
        with block_method(monitor.store.outbox, "write_changes"):
            future = monitor.inspections.submit_inspection(get_cracked_record())
            await wait_until(lambda: listener_results)
            clock.now_s += 4
            monitor.watchdog.run_checks()
            await wait_until(
                lambda: ("crack", "raised", "detected") in summarize_alerts(subscriber.get_messages("alerts"))
            )
            assert (subscriber.get_messages("state")[-1]["state"], future.done()) == ("detected", False)


async def test_monitor_queued_records_commit_in_one_transaction(tmp_path, clock, monkeypatch):
    monkeypatch.setattr(batch_committer, "COMMIT_INTERVAL_S", math.inf)
    monkeypatch.setattr(batch_committer, "MAX_BATCH_AGE_S", math.inf)
    image, commits = Image(np.arange(12, dtype=np.uint16).reshape(3, 4)), []
    async with run_test_monitor(tmp_path, clock) as monitor:
        with block_method(monitor.pipeline.alarms, "get_summary") as call_started:
            monitor.jobs.run_job(lambda _: None)
            await wait_until(call_started.is_set)
            commit = monitor.store.write_buffer.commit
            monkeypatch.setattr(monitor.store.write_buffer, "commit", lambda: commits.append(commit()))
            futures = [
                monitor.inspections.submit_inspection(
                    replace(get_undamaged_record(), image=image, settings={"n": str(index)})
                )
                for index in range(20)
            ]
        last_seq = (await asyncio.gather(*futures))[-1].state.seq
        assert (len(commits), monitor.store.get_setting(Setting("n", str))) == (1, "19")
        np.testing.assert_array_equal(
            decode_image(*monitor.store.get_raw_data(last_seq, "image")).pixels, image.pixels
        )


async def test_watchdog_notifies_systemd_during_slow_work_but_not_in_deadlock(
    tmp_path, clock, read_notifications
):
    def is_watchdog_notified_after(seconds):
        clock.now_s += seconds
        read_notifications()
        monitor.watchdog.run_checks()
        return "WATCHDOG=1" in read_notifications()

    async with run_test_monitor(tmp_path, clock) as monitor:
        monitor.status.report_progress(5)
        with block_method(monitor.store.write_buffer, "commit") as call_started:
            future = monitor.inspections.submit_inspection(get_undamaged_record())
            await wait_until(call_started.is_set)
            assert is_watchdog_notified_after(120)
        await future
        await monitor.inspections.wait_until_idle()
        assert is_watchdog_notified_after(1)
        await monitor.inspections.process_inspection(get_undamaged_record())
        await monitor.inspections.wait_until_idle()
        monitor.status.report_progress(86_400)
        for clock.wall_clock_offset_s in (1e6, -1e6, 0):
            await monitor.inspections.wait_until_idle()
            assert is_watchdog_notified_after(28_800)
        await monitor.inspections.wait_until_idle()
        assert monitor.results.published_state.state == "healthy"
        assert not is_watchdog_notified_after(60)
        await monitor.inspections.wait_until_idle()
        assert monitor.results.published_state.state == "unknown"
        monitor.status.report_progress(5)
        await monitor.inspections.process_inspection(get_undamaged_record())
        await monitor.inspections.wait_until_idle()
        assert is_watchdog_notified_after(1)
        await monitor.inspections.wait_until_idle()
        with block_method(monitor.store.write_buffer, "commit"):
            monitor.inspections.submit_inspection(get_undamaged_record())
            assert not is_watchdog_notified_after(1000)
    assert "STOPPING=1" in read_notifications()
    stale_events = [
        alert["event"] for alert in read_stored_history(tmp_path, "alerts") if alert["alarm"] == "data:stale"
    ]
    assert stale_events == ["raised", "cleared"]


async def test_monitor_long_refit_blocks_neither_inspections_nor_watchdog(tmp_path, clock, monkeypatch):
    async with run_test_monitor(tmp_path, clock) as monitor:
        release_event, assessor = threading.Event(), monitor.pipeline.model.assessor
        jobs = iter([lambda: release_event.wait(120)])
        monkeypatch.setattr(assessor, "create_refit_job", lambda _: next(jobs, None))
        monkeypatch.setattr(assessor, "apply_fit", lambda _: None)
        monitor.refits.request_refit()
        for _ in range(3):
            monitor.status.report_progress(1000)
            clock.now_s += 1000
            assert (
                await monitor.inspections.process_inspection(get_undamaged_record())
            ).state.state == "healthy"
            await wait_until(lambda: not monitor.liveness.pending_job_count)
            assert monitor.liveness.get_deadlock_reason() is None
        release_event.set()


async def test_monitor_progress_without_inspections_is_unknown_once(tmp_path, clock):
    async with run_test_monitor(tmp_path, clock) as monitor:
        await monitor.inspections.process_inspection(get_undamaged_record())
        for _ in range(9):
            monitor.status.report_progress(600)
            await advance_clock(monitor, clock, 600)
        assert monitor.liveness.get_deadlock_reason() is None
    assert [state["state"] for state in read_stored_history(tmp_path, "state")[6:]] == ["healthy", "unknown"]


async def test_monitor_start_does_not_publish_stored_healthy_state(tmp_path, clock, mosquitto):
    subscriber = mosquitto.subscribe()
    async with run_test_monitor(tmp_path / "d", clock, mosquitto) as monitor:
        await advance_clock(monitor, clock, 6)
        (state,) = await wait_until(lambda: subscriber.get_messages("state"))
        assert (state["state"], state["seq"]) == ("unknown", 7)


async def test_monitor_shutdown_raises_pending_crack_alarm(tmp_path, clock, mosquitto):
    subscriber = mosquitto.subscribe()
    async with run_test_monitor(tmp_path / "d", clock, mosquitto) as monitor:
        monitor.inspections.submit_inspection(get_cracked_record())
    await wait_until(
        lambda: ("crack", "raised", "detected") in summarize_alerts(subscriber.get_messages("alerts"))
    )


async def test_status_reporter_alarm_and_action_are_stored(tmp_path, clock):
    async with run_test_monitor(tmp_path, clock) as monitor:
        assert await monitor.status.set_alarm("forecast", "life", "under 1,000 cycles are left")
        assert await monitor.status.record_action("arm", settings={"armed": "yes"}, load_kn=float("nan"))
    assert read_stored_history(tmp_path, "alerts")[-1]["kind"] == "forecast"
    assert [action["action"] for action in read_stored_history(tmp_path, "actions")] == ["arm"]


@pytest.mark.parametrize("workload", ["scans", "reconnects"])
@pytest.mark.slow
async def test_monitor_repeated_work_does_not_leak_memory_descriptors_threads_or_tasks(
    tmp_path, clock, workload
):
    def measure_usage():
        gc.collect()
        return SimpleNamespace(
            block_count=sys.getallocatedblocks(),
            descriptor_count=len(list(Path("/proc/self/fd").iterdir())),
            threads=set(threading.enumerate()),
            task_count=len(asyncio.all_tasks()),
        )

    async def run_500_operations():
        for _ in range(10):
            for _ in range(50):
                if workload == "scans":
                    monitor.inspections.submit_inspection(get_undamaged_record())
                else:
                    monitor.status.report_instrument_health("camera", "unplugged")
                    monitor.status.report_instrument_health("camera", None)
            await monitor.inspections.wait_until_idle()

    # By default this pool grows whenever a call arrives before a worker is idle, which depends on timing.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    async with run_test_monitor(tmp_path, clock, store={"max_mb": 8.0}) as monitor:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("lambwatch.daemon.pipeline.alarm_manager.log.disabled", True)
            await run_500_operations()
            initial_usage = measure_usage()
            await run_500_operations()
            final_usage = measure_usage()
    assert final_usage.block_count - initial_usage.block_count < 400
    # Threads and descriptors left by earlier tests may be released at any time, so only growth is an error.
    assert final_usage.threads <= initial_usage.threads
    assert final_usage.descriptor_count <= initial_usage.descriptor_count
    assert final_usage.task_count == initial_usage.task_count
