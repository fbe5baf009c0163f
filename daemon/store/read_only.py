"""Read-only access to a store of any format. It takes no lock, so a daemon may be running."""

import os
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lambwatch.daemon.store import schema
from lambwatch.daemon.store.database import DATABASE_FILE_NAME, wrap_store_errors
from lambwatch.daemon.store.reader import StoreReader


def get_read_only_uri(data_directory: Path) -> str:
    """Return the SQLite URI that opens the directory's store for reading only."""
    return f"{(data_directory / DATABASE_FILE_NAME).absolute().as_uri()}?mode=ro"


def _get_idle_signature(database_path: str) -> tuple[int, int] | None:
    """Return the store's modification time and size, or None if it is missing or has a journal."""
    # This runs after every query, and pathlib would take longer than a short query.
    if any(os.access(f"{database_path}-{suffix}", os.F_OK) for suffix in ("wal", "journal")):
        return None
    try:
        status = os.stat(database_path)  # noqa: PTH116
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class ReadOnlyConnection(StoreReader):
    """One connection for many queries from one thread. A store without tables has no rows.

    A store that no process has open is read as immutable. Otherwise SQLite would leave WAL files in the
    directory, and fail if that is write-protected.
    """

    def __init__(self, data_directory: Path) -> None:
        self.data_directory = data_directory
        with wrap_store_errors(data_directory):
            self._database_path = str((data_directory / DATABASE_FILE_NAME).resolve())
            self._connect(_get_idle_signature(self._database_path))

    def close(self) -> None:
        self._connection.close()

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self._read_consistently(lambda: self._fetch_rows(sql, parameters))

    def copy_pages(self, destination: sqlite3.Connection) -> None:
        """Copy the whole store in one read transaction, which does not block a writer."""
        self._read_consistently(lambda: self._connection.backup(destination))

    def _read_consistently[T](self, read: Callable[[], T]) -> T:
        with wrap_store_errors(self.data_directory):
            try:
                result = read()
                if not self._is_outdated():
                    return result
            except sqlite3.DatabaseError:
                if not self._is_outdated():
                    raise
            self._connection.close()
            self._connect(None)
            return read()

    def _connect(self, idle_signature: tuple[int, int] | None) -> None:
        self._idle_signature = idle_signature
        uri = get_read_only_uri(self.data_directory) + ("&immutable=1" if idle_signature else "")
        self._connection = sqlite3.connect(uri, uri=True)
        try:
            self._has_tables = schema.get_format_version(self._connection) > 0
            schema.create_compatibility_views(self._connection)
        except BaseException:
            self._connection.close()
            raise

    def _fetch_rows(self, sql: str, parameters: Sequence[object]) -> list[Any]:
        return self._connection.execute(sql, parameters).fetchall() if self._has_tables else []

    def _is_outdated(self) -> bool:
        """Return whether a writer has opened the store since it was opened as immutable."""
        return self._idle_signature is not None and self._idle_signature != _get_idle_signature(
            self._database_path
        )


class ReadOnlyStore(StoreReader):
    """Connects for each query, so any thread may use it and it needs no closing.

    With `missing_ok`, a directory that has no store reads as an empty store.
    """

    def __init__(self, data_directory: Path, *, missing_ok: bool = False) -> None:
        self.data_directory, self._missing_ok = data_directory, missing_ok

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        with wrap_store_errors(self.data_directory):
            if self._missing_ok and not (self.data_directory / DATABASE_FILE_NAME).is_file():
                return []
        with closing(ReadOnlyConnection(self.data_directory)) as connection:
            return connection.query(sql, parameters)
