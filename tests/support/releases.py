"""Data written by earlier releases (see tests/fixtures/README.md), read with plain sqlite3."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from pydantic import TypeAdapter

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
STORE_FORMATS = {"0.1.0": 1, "0.2.0": 2, "0.3.0": 3, "0.4.0": 4}
STORE_NAMES = ("run", "hidden-crack", "withheld", "demo", "replay")
"""The stores of every release."""

slow_except_one_release = pytest.mark.parametrize(
    "original",
    [pytest.param(name, marks=() if name == "0.2.0" else pytest.mark.slow) for name in STORE_FORMATS],
    indirect=True,
)
"""For the tests that run a daemon or reprocess a store. The others always cover every release."""


def list_store_names(release_directory):
    has_format_4 = STORE_FORMATS[release_directory.name] >= 4
    return (*STORE_NAMES, "network", "sequence") if has_format_4 else STORE_NAMES


def query(data_dir, sql, *parameters):
    with closing(sqlite3.connect(data_dir / "lambwatch.sqlite")) as connection:
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(sql, parameters)]


def query_column(data_dir, sql, *parameters):
    return [value for row in query(data_dir, sql, *parameters) for value in row.values()]


def query_json(data_dir, sql, *parameters):
    return [json.loads(text) for text in query_column(data_dir, sql, *parameters)]


def read_states(data_dir):
    return query_json(data_dir, "SELECT state FROM inspections ORDER BY seq")


def read_alerts(data_dir):
    return query_json(data_dir, "SELECT message FROM alerts ORDER BY n")


def read_settings(data_dir):
    return {row["key"]: row["value"] for row in query(data_dir, "SELECT key, value FROM settings")}


def read_expected(release_directory):
    return json.loads((release_directory / "expected.json").read_text())


def reload_json(value_type, text):
    adapter = TypeAdapter(value_type)
    return json.loads(adapter.dump_json(adapter.validate_json(text)))


def find_lost_fields(stored, loaded, path="$"):
    """The paths of the values in `stored` that `loaded` lacks or has changed. Added fields are allowed."""
    match stored, loaded:
        case dict(), dict():
            children = [(f"{path}.{key}", value, loaded.get(key, ...)) for key, value in stored.items()]
        case list(), list() if len(stored) == len(loaded):
            children = [(f"{path}[{index}]", value, loaded[index]) for index, value in enumerate(stored)]
        case _:
            return [] if stored == loaded else [path]
    return [lost for name, old, new in children for lost in find_lost_fields(old, new, name)]
