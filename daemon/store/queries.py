"""Reads the history of a data directory as lines of JSON. A daemon may be running."""

from collections.abc import Iterator
from pathlib import Path

from lambwatch.daemon.errors import InputError, StoreError
from lambwatch.daemon.store.database import DATABASE_FILE_NAME, wrap_store_errors
from lambwatch.daemon.store.read_only import ReadOnlyStore

_PAGE_SIZE = 1000

# By topic: the table, the column that orders it, and the SQL for a row's JSON.
_HISTORY_SOURCES = {
    "state": ("inspections", "seq", "state"),
    "indices": ("details", "seq", "indices"),
    "alerts": ("alerts", "n", "message"),
    "labels": (
        "labels",
        "n",
        "json_object('id', id, 'source', source, 'seq', seq, 'crack_mm', crack_mm, 'sd_mm', sd_mm,"
        " 'by', measured_by, 'withdrawn', json(iif(withdrawn_after IS NULL, 'false', 'true')))",
    ),
    "actions": (
        "actions",
        "n",
        "json_object('time', time, 'after', after, 'action', action, 'detail', json(detail))",
    ),
    "commands": (
        "commands",
        "n",
        "json_object('origin', origin, 'command', json(command), 'reply', json(reply))",
    ),
    "editions": (
        "editions",
        "n",
        "json_object('time', time, 'after', after, 'kind', kind, 'content', json(content))",
    ),
}
_OTHER_MESSAGES = ("messages", "n", "iif(name = ?2, message, NULL)")


def read_history(data_directory: Path, topic: str) -> Iterator[str]:
    """Yield the stored JSON lines of `topic`, oldest first. Raises `InputError` for an unknown topic."""
    require_store(data_directory)
    store = ReadOnlyStore(data_directory)
    table, key_column, json_sql = _HISTORY_SOURCES.get(topic, _OTHER_MESSAGES)
    sql = (
        f"SELECT {key_column}, {json_sql} FROM {table} WHERE {key_column} > ?1"
        f" ORDER BY {key_column} LIMIT {_PAGE_SIZE}"
    )
    is_known_topic = topic in _HISTORY_SOURCES
    for page in store.query_pages(sql) if is_known_topic else store.query_pages(sql, topic):
        lines = [line for _, line in page if line is not None]
        is_known_topic |= bool(lines)
        yield from lines
    if not is_known_topic:
        topics = [*_HISTORY_SOURCES, *(name for (name,) in store.query("SELECT DISTINCT name FROM messages"))]
        raise InputError(f"{data_directory}: it holds no {topic!r}; choose from {', '.join(topics)}")


def require_store(data_directory: Path) -> None:
    """Raise `StoreError` unless the directory contains a store."""
    with wrap_store_errors(data_directory):
        if not (data_directory / DATABASE_FILE_NAME).is_file():
            raise StoreError(f"not a lambwatch data directory: it has no {DATABASE_FILE_NAME}")
