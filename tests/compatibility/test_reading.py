"""Commands that only read show everything in an earlier release's store."""

import csv
import hashlib
import json
from pathlib import Path

import pytest

from lambwatch.drivers.waveforms import read_scan
from support.releases import (
    STORE_NAMES,
    find_lost_fields,
    query,
    query_column,
    query_json,
    read_alerts,
    read_expected,
    read_settings,
    read_states,
)

HISTORY_QUERIES = {
    "state": "SELECT state FROM inspections ORDER BY seq",
    "indices": "SELECT indices FROM details WHERE indices NOT NULL ORDER BY seq",
    "alerts": "SELECT message FROM alerts ORDER BY n",
    "labels": "SELECT json_object('id', id, 'source', source, 'seq', seq, 'crack_mm', crack_mm,"
    " 'sd_mm', sd_mm, 'by', measured_by, 'withdrawn', withdrawn_after NOT NULL) FROM labels ORDER BY n",
    "actions": "SELECT json_object('time', time, 'action', action, 'detail', json(detail)) FROM actions",
    "commands": "SELECT json_object('command', json(command), 'reply', json(reply)) FROM commands",
    "editions": "SELECT json_object('kind', kind, 'content', json(content)) FROM editions",
}


def parse_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def hash_samples(samples):
    # Adding zero turns -0.0 into 0.0, which the codec does not distinguish.
    return None if samples is None else hashlib.sha256((samples + 0).tobytes()).hexdigest()


@pytest.mark.parametrize("name", [*STORE_NAMES, "reprocessed"])
def test_history_old_store_prints_every_stored_message(original, workspace, run_cli, name):
    topics = query_column(original / name, "SELECT DISTINCT name FROM messages")
    queries = {topic: f"SELECT message FROM messages WHERE name = '{topic}' ORDER BY n" for topic in topics}
    for topic, sql in (HISTORY_QUERIES | queries).items():
        printed = parse_lines(run_cli("history", name, topic))
        assert find_lost_fields(query_json(original / name, sql), printed, topic) == []


@pytest.mark.parametrize(
    ("name", "expected_alarms"),
    [
        ("run", {"crack", "crack:camera", "equipment:frame", "forecast:life", "data:scan"}),
        ("hidden-crack", {"crack:hidden"}),
        ("withheld", {"data:store", "data:scan"}),
    ],
)
def test_alarms_old_store_lists_acknowledged_and_shelved_alarms(
    original, workspace, run_cli, name, expected_alarms
):
    stored = json.loads(read_settings(original / name)["checkpoint"])["alarms"]
    for alarm, shelf in stored["shelves"].items():
        stored["active"][alarm]["shelved_until"] = shelf["until"][:23] + "Z"  # Messages have milliseconds.
    listed = {alarm["alarm"]: alarm for alarm in parse_lines(run_cli("alarms", name, "--json"))}
    assert listed.keys() == expected_alarms
    assert find_lost_fields(stored["active"], listed) == []


@pytest.mark.parametrize("name", STORE_NAMES)
def test_export_old_store_writes_every_row_and_exact_samples(original, workspace, run_cli, name):
    run_cli("export", name, "--out", "output", "--scans")
    exported = [
        (int(row["seq"]), row["state"], float(row["crack_mm"]) if row["crack_mm"] else None)
        for row in read_csv("output/state.csv")
    ]
    assert exported == [
        (state["seq"], state["state"], state["crack_mm"] and state["crack_mm"]["estimate"])
        for state in read_states(original / name)
    ]
    assert len(read_csv("output/alerts.csv")) == len(read_alerts(original / name))
    assert len(read_csv("output/labels.csv")) == len(query(original / name, "SELECT n FROM labels"))

    scans = read_csv("output/scans.csv")
    assert len(scans) == len(query(original / name, "SELECT n FROM raws WHERE kind = 'scan'")) > 0
    expected_hashes, repeat_counts = read_expected(original)["scans"], {}
    for row in scans:
        repeat = repeat_counts[row["_seq"]] = repeat_counts.get(row["_seq"], 0) + 1
        scan = read_scan(Path("output", row["file"]))
        # The file repeats the shared drive record for each path.
        hashes = [hash_samples(scan.signals), None if scan.drive is None else hash_samples(scan.drive[0])]
        assert name == "replay" or hashes == expected_hashes[f"{name}/{row['_seq']}/{repeat}"]


@pytest.mark.parametrize(
    ("name", "expected_texts"),
    [
        ("run", ["Température: 21 °C", "Sensors bonded again", "crack:camera", "the frame does not answer"]),
        ("reprocessed", ["Sensors bonded again"]),
        ("hidden-crack", ["crack:hidden"]),
        ("withheld", ["the store is missing"]),
        ("demo", ["simulated"]),
        ("replay", ["replay"]),
    ],
)
def test_report_old_store_shows_its_events(original, workspace, run_cli, name, expected_texts):
    run_cli("report", name, "--out", "report.html")
    page = Path("report.html").read_text(encoding="utf-8")
    expected_texts = [*expected_texts, f"{len(read_states(original / name))} inspections", original.name]
    assert [text for text in expected_texts if text not in page] == []
