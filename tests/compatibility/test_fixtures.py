"""The fixtures hold every kind of stored data, so that the other tests here cannot pass vacuously."""

import json
import re

from support.releases import (
    STORE_FORMATS,
    STORE_NAMES,
    find_lost_fields,
    query_column,
    read_settings,
    read_states,
)


def collect_column(original, sql):
    return {value for name in STORE_NAMES for value in query_column(original / name, sql)}


def test_fixtures_each_release_have_its_store_format(original):
    assert collect_column(original, "PRAGMA user_version") == {STORE_FORMATS[original.name]}


def test_fixtures_settings_tables_hold_every_key(original):
    keys = {key for name in (*STORE_NAMES, "export/history") for key in read_settings(original / name)}
    assert {re.sub(r"([0-9a-f]{32}|-\d+|:.*)$", "", key) for key in keys} >= {
        *("purpose", "id", "lost", "missing", "demo", "scan-list", "checkpoint", "config", "fit", "forecast"),
        *("frame-count", "taken-file", "critical-at-mm", "dic-reference", "dic-votes", "dic-field"),
        *("hidden-crack-reference", "hidden-crack-votes"),
    }


def test_fixtures_labels_tables_hold_every_source_and_status(original):
    sources = collect_column(original, "SELECT measured_by FROM labels")
    assert sources >= {"baseline", "operator", "camera", "list", "recording"}
    for column in ("withdrawn_after", "retired_after"):
        assert query_column(original / "run", f"SELECT id FROM labels WHERE {column} NOT NULL")


def test_fixtures_run_store_holds_every_silence_reason(original):
    reasons = {re.split(r" \d|:", state["reason"] or "")[0] for state in read_states(original / "run")}
    assert reasons >= {
        "there has been no inspection since the daemon started",
        "the model or the disk has not answered for",
        "the acquisition is stuck",
        "there has been no inspection for",
    }
    assert any(reason.startswith("an inspection could not") for reason in reasons) == (
        original.name != "0.1.0"
    )


def test_fixtures_raws_tables_hold_every_codec_variant(original):
    sql = "SELECT substr(data, 1, instr(data, x'0a') - 1) FROM raws WHERE kind != 'strain'"
    headers = collect_column(original, sql)
    layouts = [layout for header in headers for layout in json.loads(header)[1]]
    variants = {(dtype, len(shape), any(rest[1:2])) for dtype, shape, _, *rest in layouts}
    # Indices into levels, a table of levels, unquantised samples, and 8-bit pixels.
    assert variants >= {("<u2", 2, False), ("<f4", 1, False), ("<f4", 2, False), ("|u1", 2, False)}
    # Format 2 added evenly spaced levels, and uncompressed low bytes for high scan rates.
    assert (("<f8", 1, False) in variants) == (original.name != "0.1.0")
    assert (("<u2", 2, True) in variants) == (original.name == "0.2.0")


def test_find_lost_fields_renamed_reset_or_shortened_reports_each_path():
    stored = {"withheld": None, "ready": True, "recent": [{"low": 1}], "votes": [1, 2], "age_s": 3}
    loaded = {"blocked": None, "ready": False, "recent": [{"low": 0}], "votes": [1], "age_s": 3, "new": 0}
    assert find_lost_fields(stored, loaded) == ["$.withheld", "$.ready", "$.recent[0].low", "$.votes"]
