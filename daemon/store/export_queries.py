"""The queries of `lambwatch export`, and the history store that accompanies exported scans."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from lambwatch.daemon.store import schema
from lambwatch.daemon.store.database import DATABASE_FILE_NAME, wrap_store_errors
from lambwatch.daemon.store.read_only import get_read_only_uri
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import PURPOSE, SCAN_LIST_DIGEST

_PAGE_SIZE = 1000


class _RowSource(NamedTuple):
    table: str
    key_column: str
    json_sql: str
    seq_sql: str
    """The inspection that a row belongs to."""
    condition: str = "true"


_LABEL_JSON = (
    "json_object('seq', seq, 'crack_mm', crack_mm, 'sd_mm', sd_mm, 'load_kn', load_kn,"
    " 'temperature_c', temperature_c, 'id', id, 'measured_by', measured_by, 'source', source,"
    " 'withdrawn_after', withdrawn_after)"
)
_ACTION_JSON = "json_object('after', after, 'time', time, 'action', action, 'detail', json(detail))"
_ROW_SOURCES = {
    "state": _RowSource("inspections", "seq", "state", "seq"),
    "indices": _RowSource("details", "seq", "indices", "seq", "indices IS NOT NULL"),
    "alerts": _RowSource("alerts", "n", "message", "json_extract(message, '$.seq')"),
    "forecast": _RowSource("messages", "n", "message", "seq", "name = 'forecast'"),
    "labels": _RowSource("labels", "n", _LABEL_JSON, "seq"),
    "actions": _RowSource("actions", "n", _ACTION_JSON, "after"),
}
# The rows that a replay needs to reproduce the classifications, by table.
_HISTORY_CONDITIONS = {
    **dict.fromkeys(["inspections", "details", "kept"], "seq <= :last_seq"),
    **dict.fromkeys(["labels", "editions", "actions"], "after <= :last_seq"),
    "alerts": "kind = 'crack'",
    "settings": f"key = '{PURPOSE.key}'",
}


class ScanCycleSummary(NamedTuple):
    """Properties of the inspections that have raw scans."""

    has_unique_cycles: bool
    """Whether each has a cycle count that no other inspection of its specimen has."""
    has_repeats: bool
    """Whether any has more than one scan."""


def iterate_json_pages(store: StoreReader, table: str, first_seq: int, last_seq: int) -> Iterator[list[str]]:
    """Yield pages of JSON objects of the exported `table`, for the inclusive range of inspections.

    Rows that belong to no inspection are always included.
    """
    source = _ROW_SOURCES[table]
    # SQLite scans the whole table unless the range is stated as bounds on its key.
    range_sql = (
        "seq > max(?1, ?2 - 1) AND seq <= ?3"
        if source.key_column == source.seq_sql
        else f"{source.key_column} > ?1 AND coalesce({source.seq_sql}, ?2) BETWEEN ?2 AND ?3"
    )
    sql = (
        f"SELECT {source.key_column}, {source.json_sql} FROM {source.table}"
        f" WHERE {range_sql} AND {source.condition} ORDER BY {source.key_column} LIMIT {_PAGE_SIZE}"
    )
    for page in store.query_pages(sql, first_seq, last_seq):
        yield [text for _, text in page]


def summarize_scan_cycles(store: StoreReader) -> ScanCycleSummary:
    (flags,) = store.query(
        "SELECT count(*) = count(DISTINCT json_extract(state, '$.cycle') || ' '"
        " || coalesce(json_extract(state, '$.specimen'), '')), max(n) > 1 FROM inspections"
        " JOIN (SELECT seq, count(*) AS n FROM raws WHERE kind = 'scan' GROUP BY seq) USING (seq)"
    )
    return ScanCycleSummary(*map(bool, flags))


def create_history_store(
    data_directory: Path, history_directory: Path, last_seq: int, scan_list_digest: str
) -> None:
    """Copy what a replay needs up to `last_seq`, without raw data, to a new store."""
    history_directory.mkdir()
    uri = (history_directory / DATABASE_FILE_NAME).as_uri()
    with wrap_store_errors(history_directory), closing(sqlite3.connect(uri, uri=True)) as connection:
        schema.apply_migrations(connection)
        connection.execute("ATTACH ? AS source", [get_read_only_uri(data_directory)])
        with connection:
            for table, condition in _HISTORY_CONDITIONS.items():
                sql = f"INSERT INTO main.{table} SELECT * FROM source.{table} WHERE {condition}"
                connection.execute(sql, {"last_seq": last_seq})
            # The source may have an earlier format.
            connection.execute(schema.ADD_REASON_CODES)
            sql = "INSERT INTO main.settings VALUES (?, ?)"
            connection.execute(sql, [SCAN_LIST_DIGEST.key, scan_list_digest])
