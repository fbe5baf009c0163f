"""Measures the scan rate and the latency from what the store holds and what a subscriber receives."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import datetime

import numpy as np

from lambwatch.daemon.store import read_history
from lambwatch.daemon.store.inspections import count_raw_data
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.versions import list_versions
from speed_jobs.recorded_runs import DATA_DIRECTORY_NAME

RATE_SCANS_PER_S = 1000
MAX_TARGET_SCANS_PER_S = 950
TARGET_SQLITE_FRACTION = 0.8
LATENCY_SCANS_PER_S = 100
TARGET_P99_LATENCY_MS = 20
SQLITE_DURATION_S = 2


def measure_rate(record_run, duration_s, directory):
    sqlite_rate = measure_bare_sqlite(directory)
    target_rate = min(MAX_TARGET_SCANS_PER_S, TARGET_SQLITE_FRACTION * sqlite_rate)
    yield None, f"bare SQLite commits {sqlite_rate:,.0f} scans a second, so the target is {target_rate:.0f}"
    messages = record_run(directory, RATE_SCANS_PER_S, duration_s)
    data_directory = directory / DATA_DIRECTORY_NAME
    # The store may also have the inspections that trained the baseline before the run.
    start_time_s = parse_message_time(messages["status"][0].payload)
    all_states = [json.loads(line) for line in read_history(data_directory, "state")]
    states = [state for state in all_states if parse_message_time(state) >= start_time_s]
    elapsed_s = messages["state"][-1].unix_time_s - parse_message_time(states[0])
    counts = {
        "stored": len(states),
        "stored raw": count_raw_data(ReadOnlyStore(data_directory), "scan") - (len(all_states) - len(states)),
        "sized": sum(state["crack_mm"] is not None for state in states),
        "received": len({message.payload["seq"] for message in messages["state"]}),
    }
    for name, count in counts.items():
        yield count / elapsed_s >= target_rate, f"{count:,} scans {name}, {count / elapsed_s:,.0f} a second"
    drop_counts = messages["status"][-1].payload["dropped"]
    expected_indices_count = sum(state["state"] != "learning" for state in states)
    missing_count = len(states) - counts["received"] + expected_indices_count - len(messages["indices"])
    are_drops_counted = (
        len(states) + drop_counts["records"] == RATE_SCANS_PER_S * duration_s
        and missing_count <= drop_counts["messages"]
    )
    nonzero_counts = {name: count for name, count in drop_counts.items() if count}
    yield are_drops_counted, f"dropped, as reported in its status: {nonzero_counts or 'nothing'}"


def measure_latency(record_run, duration_s, directory):
    messages = record_run(directory, LATENCY_SCANS_PER_S, duration_s)
    scan_times_s = np.array([parse_message_time(message.payload) for message in messages["state"]])
    latencies_ms = 1e3 * (np.array([message.unix_time_s for message in messages["state"]]) - scan_times_s)
    periods_by_name = {
        "all": [(0, np.inf)],
        "while DIC runs": list_dic_periods(messages),
        "during refits": list_refit_periods(messages, directory / DATA_DIRECTORY_NAME),
    }
    for name, periods in periods_by_name.items():
        is_selected = np.zeros(len(scan_times_s), bool)
        for start_s, end_s in periods:
            is_selected |= (start_s <= scan_times_s) & (scan_times_s <= end_s)
        if is_selected.any():
            median_ms, p99_ms = np.percentile(latencies_ms[is_selected], [50, 99])
            description = f"median {median_ms:.1f} ms, 99th percentile {p99_ms:.1f} ms"
            yield bool(p99_ms < TARGET_P99_LATENCY_MS), f"{name}, {is_selected.sum():,} scans: {description}"


def list_dic_periods(messages):
    """Return the Unix times from each image's scan to its result."""
    scan_times_s = {state["seq"]: parse_message_time(state) for _, state in messages["state"]}
    return [(scan_times_s[result["seq"]], parse_message_time(result)) for _, result in messages["dic"]]


def list_refit_periods(messages, data_directory):
    """Return the Unix times from the label that started each refit to the storing of its result."""
    label_times_s = np.array([parse_message_time(result) for _, result in messages["dic"] if result["label"]])
    fits = list_versions(ReadOnlyStore(data_directory), "fit")
    end_times_s = [datetime.fromisoformat(fit.time).timestamp() for fit in fits]
    return [
        (label_times_s[label_times_s < end_s].max(), end_s)
        for end_s in end_times_s
        if (label_times_s < end_s).any()
    ]


def measure_bare_sqlite(directory):
    """Return the scans per second that SQLite commits, one per transaction and as durably as the store."""
    scan_bytes, commit_count = np.random.default_rng(0).bytes(9 * 8000 * 4), 0
    database_path = directory / "bare.sqlite"
    with closing(sqlite3.connect(database_path)) as database:
        database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE scans (data)"
        )
        start_time_s = time.perf_counter()
        while (elapsed_s := time.perf_counter() - start_time_s) < SQLITE_DURATION_S:
            with database:
                commit_count += database.execute("INSERT INTO scans VALUES (?)", [scan_bytes]).rowcount
    database_path.unlink()
    return commit_count / elapsed_s


def parse_message_time(message):
    """Return the Unix time. For a state it is the arrival of its scan, rounded down to a millisecond."""
    return datetime.fromisoformat(message["time"]).timestamp()
