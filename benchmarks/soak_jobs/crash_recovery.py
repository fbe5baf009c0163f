"""Kills the daemon at random times, and checks that no committed scan or alert is lost.

Each daemon is forked, so that its short lifetime is not spent on imports.
"""

import asyncio
import json
import multiprocessing
import os
import random
import signal
import tempfile
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.runtime.lifecycle import start_monitor
from lambwatch.daemon.store import Store, read_history
from lambwatch.daemon.store.raw_codec import decode_scan
from support.mosquitto import Mosquitto
from support.plate import SimulatedPlate
from support.polling import wait_until_blocking

FORK = multiprocessing.get_context("fork")
STRUCTURE_NAME = "killed"
MAX_KILL_DELAY_S = 0.4
MAX_BURST_LENGTH = 8
BURST_INTERVAL_S = 0.001
SCAN_INTERVAL_S = 0.004
FLUSH_TIMEOUT_S = 60
DELIVERY_DELAY_S = 1


def check_crash_recovery(data_directory: Path, broker: Mosquitto, kill_count: int) -> bool:
    """Return whether the store and the subscriber have everything that was reported as committed."""
    plate, subscriber = SimulatedPlate(), broker.subscribe()
    records = [plate.create_inspection(crack_mm) for crack_mm in [0] * 12 + [5] * 6]
    config = MonitorConfig(structure=STRUCTURE_NAME, mqtt={"broker": broker.address}, store={"max_mb": 1e5})
    commits = run_and_kill_daemons(data_directory, config, records, kill_count)
    time.sleep(DELIVERY_DELAY_S)

    states = [json.loads(line) for line in read_history(data_directory, "state")]
    with closing(Store(data_directory, "run", create=True)) as store:
        is_store_intact = store.query("PRAGMA integrity_check") == [("ok",)]
        raw_scans = [store.get_raw_data(state["seq"], "scan") for state in states]
    corrupt_count = 0
    for index, raw_scan in enumerate(raw_scans):
        expected_signals = records[index % len(records)].scans[0].signals
        if not raw_scan or not np.array_equal(decode_scan(raw_scan[0]).signals, expected_signals):
            corrupt_count += 1
    expected_state_ids = {state_id for state_id, _ in commits}
    expected_state_ids |= {
        state["id"] for state in subscriber.get_messages("state") if state["structure"] == STRUCTURE_NAME
    }
    lost_scan_count = len(expected_state_ids - {state["id"] for state in states}) + corrupt_count

    alerts = [json.loads(line) for line in read_history(data_directory, "alerts")]
    stored_alert_ids = [alert["id"] for alert in alerts]
    received_alert_ids = [alert["id"] for alert in subscriber.get_messages("alerts")]
    subscriber.close()
    unique_alert_ids = list(dict.fromkeys(received_alert_ids))
    committed_alert_ids = {alert_id for _, alert_ids in commits for alert_id in alert_ids}
    lost_alert_count = len({*unique_alert_ids, *committed_alert_ids} ^ set(stored_alert_ids))
    is_order_preserved = unique_alert_ids == stored_alert_ids
    repair_count = sum(alert["alarm"] == "data:store" for alert in alerts)
    print(
        f"{kill_count} SIGKILLs: {len(states):,} scans and {len(alerts):,} alerts stored; "
        f"{lost_scan_count} committed scans and {lost_alert_count} alerts lost; {repair_count} repairs; "
        f"store intact: {is_store_intact}; all alerts received in order: {is_order_preserved}; "
        f"{len(received_alert_ids) - len(unique_alert_ids)} duplicates"
    )
    failure_count = lost_scan_count + lost_alert_count + repair_count
    return bool(alerts) and is_store_intact and is_order_preserved and failure_count == 0


def run_and_kill_daemons(
    data_directory: Path, config: MonitorConfig, records: list[InspectionRecord], kill_count: int
) -> list[list]:
    """Kill `kill_count` daemons, then deliver the outbox. Return `[state id, alert ids]` by commit."""
    rng = random.Random(0)
    with tempfile.TemporaryFile(dir=data_directory.parent) as commit_log:

        def get_log_size() -> int:
            return os.fstat(commit_log.fileno()).st_size

        def run_daemon_process(is_final_run: bool) -> None:
            asyncio.run(process_records(data_directory, config, records, commit_log.fileno(), is_final_run))

        for run_index in range(kill_count + 1):
            is_final_run = run_index == kill_count
            process = FORK.Process(target=run_daemon_process, args=[is_final_run])
            initial_size = get_log_size()
            process.start()
            # On any machine, three of four kills then occur during scans and not during start-up.
            if run_index % 4 and not is_final_run:
                wait_until_blocking(lambda initial_size=initial_size: get_log_size() > initial_size)
            process.join(None if is_final_run else rng.uniform(0, MAX_KILL_DELAY_S))
            process.kill()
            process.join()
            expected_code = 0 if is_final_run else -signal.SIGKILL
            assert process.exitcode == expected_code, (
                f"exit code {process.exitcode}, expected {expected_code}"
            )
        commit_log.seek(0)
        return [json.loads(line) for line in commit_log]


async def process_records(
    data_directory: Path,
    config: MonitorConfig,
    records: list[InspectionRecord],
    log_descriptor: int,
    is_final_run: bool,
) -> None:
    """Process `records` until killed, and log each commit. The final run only delivers the outbox."""
    with closing(Store(data_directory, "run", create=True)) as store:
        async with start_monitor(Pipeline(config, store, SystemClock())) as monitor:
            while not is_final_run:
                seq = store.write_buffer.seq
                # Bursts make commits overlap the analysis.
                futures = []
                for index in range(seq, seq + 1 + seq % MAX_BURST_LENGTH):
                    futures.append(monitor.inspections.submit_inspection(records[index % len(records)]))
                    await asyncio.sleep(BURST_INTERVAL_S)
                for future in futures:
                    result = await future
                    line = json.dumps([result.state.id, [alert.id for alert in result.alerts]])
                    os.write(log_descriptor, f"{line}\n".encode())
                # Toggle and acknowledge an alarm, so that alerts are frequent.
                monitor.status.report_instrument_health("camera", "unplugged" if seq % 6 < 3 else None)
                if seq % 7 == 0:
                    monitor.jobs.commit_job(lambda pipeline: pipeline.alarms.acknowledge_alarms(None))
                await asyncio.sleep(SCAN_INTERVAL_S)
            await monitor.broker.flush(FLUSH_TIMEOUT_S)
