"""Stored JSON field names are formats: opening and loading an old store drops and resets none.

The other modules here use only documented interfaces. This one names the classes that load each value.
"""

import base64
import hashlib
import json
import sqlite3
from contextlib import closing
from fnmatch import fnmatchcase

import pytest
from pydantic import Field

from lambwatch.daemon.alarms.debounce import Confirmation
from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.imaging.dic_alarms import CameraAlarms
from lambwatch.daemon.messages.core import Alert, IndicesMessage, Reply, StateMessage
from lambwatch.daemon.messages.dic import DicMessage, StrainField
from lambwatch.daemon.messages.forecast import ForecastMessage
from lambwatch.daemon.messages.hidden_crack import HiddenCrackMessage
from lambwatch.daemon.pipeline.checkpoint import Checkpoint, ClassificationContext, StoredFit
from lambwatch.daemon.pipeline.config_snapshot import parse_stored_config
from lambwatch.daemon.pipeline.forecast_state import ForecastState
from lambwatch.daemon.store import Store, schema
from lambwatch.daemon.store.acquisition_progress import StoredCycleCount
from lambwatch.daemon.store.raw_codec import decode_image
from lambwatch.drivers.file_io.directory_watcher import SavedFile
from lambwatch.models.sizing.covariance import StoredCurveKernel
from support.releases import (
    find_lost_fields,
    list_store_names,
    query,
    query_column,
    read_expected,
    read_settings,
    read_states,
    reload_json,
)

SETTING_TYPES = {
    "checkpoint*": Checkpoint,
    "fit*": StoredFit,
    "forecast*": ForecastState,
    "frame-count": StoredCycleCount,
    "taken-file:*": SavedFile,
    "dic-votes": CameraAlarms,
    "dic-field": StrainField,
    "hidden-crack-votes": Confirmation,
}
# Each query selects a row's key and its JSON.
QUERY_TYPES = {
    **{
        f"SELECT key, value FROM settings WHERE key GLOB '{pattern}' AND value != ''": value_type
        for pattern, value_type in SETTING_TYPES.items()
    },
    "SELECT seq, state FROM inspections": StateMessage,
    "SELECT seq, context FROM details WHERE context NOT NULL": ClassificationContext,
    "SELECT seq, indices FROM details WHERE indices NOT NULL": IndicesMessage,
    "SELECT n, message FROM alerts": Alert,
    "SELECT n, message FROM messages WHERE name = 'dic'": DicMessage,
    "SELECT n, message FROM messages WHERE name = 'forecast'": ForecastMessage,
    "SELECT n, message FROM messages WHERE name = 'hidden-crack'": HiddenCrackMessage,
    "SELECT n, reply FROM commands": Reply,
    "SELECT n, content FROM editions WHERE kind = 'fit'": StoredFit,
    "SELECT editions.n || '/' || key, json_extract(value, '$.kernel')"
    " FROM editions, json_each(content, '$.fit.hyperparameters.views') WHERE kind = 'fit'": StoredCurveKernel,
}


def migrate_store(data_dir):
    Store(data_dir, read_settings(data_dir)["purpose"]).close()


def query_pairs(data_dir, sql):
    return dict(row.values() for row in query(data_dir, sql))


def read_rows(data_dir, table):
    """By primary key, and with JSON objects parsed."""
    key_columns = query_column(data_dir, "SELECT name FROM pragma_table_info(?) WHERE pk", table)
    rows = query(data_dir, f"SELECT * FROM {table}")
    return {
        tuple(row[column] for column in key_columns): {
            column: json.loads(value) if isinstance(value, str) and value.startswith("{") else value
            for column, value in row.items()
        }
        for row in rows
    }


def test_store_migration_keeps_every_row_and_column(original, workspace):
    for name in list_store_names(original):
        migrate_store(workspace / name)
        for table in query_column(original / name, "SELECT name FROM sqlite_schema WHERE type = 'table'"):
            stored, migrated = (read_rows(directory / name, table) for directory in (original, workspace))
            assert find_lost_fields(stored, migrated, f"{name}/{table}") == []


def test_store_failed_migration_step_leaves_previous_format(original, workspace, monkeypatch):
    data_dir, steps = workspace / "run", schema.MIGRATIONS
    failing_step = "ALTER TABLE kept ADD reason TEXT; DELETE FROM inspections; not sql;"
    monkeypatch.setattr(schema, "MIGRATIONS", (*steps, failing_step))
    with pytest.raises(StoreError) as raised:
        migrate_store(data_dir)
    assert isinstance(raised.value.__cause__, sqlite3.OperationalError)
    assert query_column(data_dir, "PRAGMA user_version") == [len(steps)]
    assert "reason" not in query(data_dir, "SELECT * FROM kept")[0]
    assert find_lost_fields(read_states(original / "run"), read_states(data_dir)) == []


def test_stored_json_loading_keeps_every_field(original, workspace):
    lost_fields, checked_queries = set(), set()
    for name in list_store_names(original):
        migrate_store(workspace / name)
        for sql, value_type in QUERY_TYPES.items():
            migrated = query_pairs(workspace / name, sql)
            for key, text in query_pairs(original / name, sql).items():
                loaded = reload_json(value_type, migrated[key])
                lost_fields.update(find_lost_fields(json.loads(text), loaded, value_type.__name__))
                checked_queries.add(sql)
    assert lost_fields == set()
    assert checked_queries == QUERY_TYPES.keys()


def test_stored_json_renamed_checkpoint_field_is_reported(original):
    class RenamedCheckpoint(Checkpoint):
        baseline_block_reason: str | None = Field(
            None, validation_alias="renamed", serialization_alias="withheld"
        )

    text = read_settings(original / "withheld")["checkpoint"]
    assert find_lost_fields(json.loads(text), reload_json(RenamedCheckpoint, text)) == ["$.withheld"]


def test_stored_config_loading_keeps_analysis_settings(original):
    for name in list_store_names(original):
        for text in query_column(original / name, "SELECT content FROM editions WHERE kind = 'config'"):
            config = json.loads(text)["config"]
            stored = {key: config[key] for key in ("site", "structure", "baseline", "alarms", "model")}
            # The labels of these two lists are loaded from the store, and not from their files.
            stored["model"] |= {"calibration": None, "prior": None}
            assert find_lost_fields(stored, parse_stored_config(text).model_dump(mode="json")) == []


def test_note_old_store_rewrites_checkpoint_without_loss(original, workspace, run_cli):
    for name in ("run", "hidden-crack", "withheld"):
        run_cli("note", name, "Upgraded")
        stored, rewritten = (
            json.loads(read_settings(directory / name)["checkpoint"]) for directory in (original, workspace)
        )
        # The clock advances, the last result is no longer current, and a shelf's date has passed.
        expected_changes = ("$.age_s", "$.findings.current", "$.alarms.shelves*")
        changes = find_lost_fields(stored, rewritten)
        assert "$.age_s" in changes
        assert [path for path in changes if not any(fnmatchcase(path, p) for p in expected_changes)] == []


@pytest.mark.parametrize("name", ["run", "hidden-crack"])
def test_unpack_image_old_store_gives_exact_pixels(original, workspace, name):
    expected = {key: value for key, value in read_expected(original)["images"].items() if name in key}
    (reference,) = query_column(
        original / name,
        "SELECT value FROM settings WHERE key GLOB '*-reference-*' AND key NOT GLOB '*-cracked-*'",
    )
    blobs = {next(iter(expected)): base64.b64decode(reference)}
    with closing(Store(workspace / name, "run")) as store:
        for seq in query_column(original / name, "SELECT seq FROM raws WHERE kind = 'image'"):
            (blobs[f"{name}/{seq}"],) = store.get_raw_data(seq, "image")
    assert len(blobs) > 1
    for key, blob in blobs.items():
        assert hashlib.sha256(decode_image(blob).pixels.tobytes()).hexdigest() == expected[key]
