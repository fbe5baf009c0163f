"""The wording of config errors, and the suggestions for unknown keys."""

import re
import tomllib
from pathlib import Path

import pytest

from lambwatch.daemon.config import Config
from lambwatch.daemon.config.introspection import get_fields_by_key, iterate_tables
from lambwatch.daemon.config.loader import validate_config
from lambwatch.daemon.errors import InputError

TABLES = list(iterate_tables(Config))
LIST_KEYS = {table.keys[-1] for table in TABLES if table.is_list_item}
ALL_KEYS = sorted({key for table in TABLES for key in get_fields_by_key(table.model)})
PYDANTIC_TEXT = re.compile(r"should|Input|validation|instance|dictionary|tuple|Config|function-|valid value")


def get_error_lines(document):
    try:
        validate_config({"data_dir": "d", "array": {"backend": "simulator"}} | document, Path("rig.toml"))
    except InputError as error:
        return [line.strip() for line in str(error).splitlines()[1:]]
    return []


def build_document(table, entries):
    """Return a document that has `entries` in `table`, and selects the table's backend."""
    for key in reversed(table.keys):
        entries = {key: [entries] if key in LIST_KEYS else entries}
    if table.backend:
        entries[table.keys[0]] = {"backend": table.backend} | entries[table.keys[0]]
    return entries


def get_table_id(table):
    return "-".join(filter(None, (*table.keys, table.backend))) or "root"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("programme.repeat = 2", "programme.repeat: unknown key; did you mean repeats?"),
        ("programme.Repeats = 2", "programme.Repeats: unknown key; did you mean repeats?"),
        ("alarm.confirm = 2", "alarm: unknown key; did you mean alarms?"),
        ("baseline.repeats = 2", "baseline.repeats: unknown key; it belongs in [programme]"),
        ("store.site = 'a'", "store.site: unknown key; it belongs at the top level, above the first section"),
        (
            "array = {backend = 'simulator', folder = 'a'}",
            'array.folder: unknown key; it belongs in [array] with backend "acellent"',
        ),
        ("baseline.repeat = 2", "baseline.repeat: unknown key; the keys here are inspections, hours"),
        (
            "array = {backend = 'simulator', signals = [{actuator = 1, sensor = 2, gain = 3}]}",
            "array.signals (item 1).gain: unknown key; did you mean gain_db?",
        ),
        ("layout.end_mm = 1", "layout.end_mm: unknown key; it belongs in [[layout.notches]]"),
        ("input.cycle = {}", "input: unknown key; did you mean inputs?"),
        ("alarms.confirm = 2.5", "alarms.confirm: must be an integer, not 2.5"),
        ("alarms.confirm = 101", "alarms.confirm: must be at most 100, not 101"),
        ("alarms.stale_s = 0", "alarms.stale_s: must be above 0, not 0"),
        ("alarms.stale_s = inf", "alarms.stale_s: must be a finite number, not inf"),
        ("alarms = true", "alarms: must be a table, not true"),
        ("http.enabled = 'yes'", "http.enabled: must be true or false, not 'yes'"),
        ("model.kind = 'gp'", "model.kind: must be 'joint' or 'paper', not 'gp'"),
        ("layout.plate_mm = [1]", "layout.plate_mm: must be of length 2 or more, not a list of length 1"),
        (
            "camera = {backend = 'opencv', source = 1.5}",
            "camera.source: must be an integer or text in quotes, not 1.5",
        ),
    ],
)
def test_config_error_names_key_and_cause(text, expected):
    assert get_error_lines(tomllib.loads(text)) == [expected]


def test_config_error_for_max_load_in_fatigue_does_not_suggest_mean_load():
    line = get_error_lines(tomllib.loads("fatigue.max_kn = 3"))[-1]
    assert line.startswith("fatigue.max_kn: unknown key; it belongs in [[fatigue.sequence]]")
    assert "mean_kn" not in line


@pytest.mark.parametrize(
    "text",
    [
        "programme = {repeats = 1, repeat = 2}",
        "alarm = 3",
        "array = {backend = 'simulator', signals = [{actuator = 1, sensor = 2}], sensorz = [3]}",
    ],
    ids=["already set", "section for a value", "conflicting key"],
)
def test_unknown_key_unusable_match_is_not_suggested(text):
    (line,) = get_error_lines(tomllib.loads(text))
    assert "unknown key" in line
    assert "did you mean" not in line


@pytest.mark.parametrize("table", TABLES, ids=get_table_id)
def test_unknown_key_suggestion_is_accepted_at_same_position(table):
    # A key is suggested only for a value of its own kind, and every key of [inputs] is a table.
    value = {} if table.keys == ("inputs",) else 1
    lines = get_error_lines(build_document(table, {key[:-1]: value for key in ALL_KEYS}))
    suggestions = set(re.findall(r"did you mean (\w+)\?", "\n".join(lines)))
    assert suggestions or not get_fields_by_key(table.model).keys() - {"backend"}
    lines = get_error_lines(build_document(table, dict.fromkeys(suggestions, value)))
    assert [line for line in lines if "unknown key" in line] == []


@pytest.mark.parametrize("table", TABLES, ids=get_table_id)
def test_config_error_for_any_value_has_no_pydantic_text(table):
    values = tomllib.loads(
        "v = [true, -1, 1e300, nan, 1.5, '', 'a', 2030-01-01, [], ['a', 1.5], [1, 2, 3], {a = []}]"
    )["v"]
    keys = get_fields_by_key(table.model).keys() - {"backend"} or {"backend"}
    lines = [
        line
        for value in values
        for line in get_error_lines(build_document(table, dict.fromkeys(keys, value)))
    ]
    assert lines
    assert [line for line in lines if PYDANTIC_TEXT.search(line)] == []
