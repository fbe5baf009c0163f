"""Detects a corrupt or missing store, and quarantines its files."""

import os
import sqlite3
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from lambwatch.daemon.store import schema
from lambwatch.daemon.store.database import DATABASE_FILE_NAME, is_corruption_error
from lambwatch.daemon.store.read_only import get_read_only_uri

MARKER_FILE_NAME = "lambwatch.mark"
_MARKER_BYTES = 64
_SQLITE_SIGNATURE = b"SQLite format 3\0"
# A full check of a larger store would take too long at every start.
_MAX_FULL_CHECK_BYTES = 64 << 20
_ESSENTIAL_TABLES = ("settings", "labels", "outbox", "commands")
_CORRUPT = "is corrupt or truncated"


class MarkerFile:
    """The store's last known `seq`, size and corruption flag, in a separate file.

    The file is overwritten in place, which works on a full disk. It distinguishes an emptied store from a new
    one, and keeps `seq` increasing when inspections were published but not stored.
    """

    def __init__(self, data_directory: Path) -> None:
        self._database_path = data_directory / DATABASE_FILE_NAME
        self._descriptor = os.open(data_directory / MARKER_FILE_NAME, os.O_RDWR | os.O_CREAT, 0o666)
        content = os.pread(self._descriptor, _MARKER_BYTES, 0)
        self.exists = bool(content)
        self.seq = self.database_bytes = self.corruption_flag = 0
        with suppress(ValueError):
            self.seq, self.database_bytes, self.corruption_flag = map(int, content.split())

    def write(self, seq: int, *, is_corrupt: bool) -> None:
        with suppress(OSError):
            line = f"{seq} {self._database_path.stat().st_size} {is_corrupt:d}"
            os.pwrite(self._descriptor, line.ljust(_MARKER_BYTES - 1).encode() + b"\n", 0)

    def close(self) -> None:
        os.close(self._descriptor)


def find_corruption(data_directory: Path, marker: MarkerFile) -> str | None:
    """Return the defect of the directory's store as a predicate such as "is empty", or None."""
    path = data_directory / DATABASE_FILE_NAME
    file_bytes = path.stat().st_size if path.exists() else 0
    if file_bytes == 0:
        return f"is {'empty' if path.exists() else 'missing'}" if marker.exists else None
    with path.open("rb") as stream:
        if stream.read(len(_SQLITE_SIGNATURE)) != _SQLITE_SIGNATURE:
            return "is not a database"
    needs_full_check = marker.corruption_flag or file_bytes < max(
        marker.database_bytes, _MAX_FULL_CHECK_BYTES
    )
    try:
        # Read-only, so that the WAL is not checkpointed into a file that may need to be recovered.
        with closing(sqlite3.connect(get_read_only_uri(data_directory), uri=True)) as connection:
            if (version := schema.get_format_version(connection)) == 0:
                return "has lost its tables" if marker.exists else None
            if needs_full_check:
                # A numeric argument checks all tables, and limits the count of reported errors.
                arguments = ["1"]
            elif version < len(schema.MIGRATIONS):
                # The migration reads every state, so a corrupt page there would make every start fail.
                arguments = [*_ESSENTIAL_TABLES, "inspections"]
            else:
                arguments = [*_ESSENTIAL_TABLES]
            results = [connection.execute(f"PRAGMA quick_check({text})").fetchone() for text in arguments]
            connection.execute(f"SELECT state FROM inspections WHERE seq = {schema.LAST_SEQ}").fetchall()
    except sqlite3.Error as error:
        # Only a kill during the store's creation leaves a rollback journal, and a writer rolls it back.
        if error.sqlite_errorcode == sqlite3.SQLITE_READONLY_ROLLBACK:
            return None
        if not is_corruption_error(error):
            raise
        return _CORRUPT
    return None if all(result == ("ok",) for result in results) else _CORRUPT


def quarantine_database(data_directory: Path, prefix: str = "damaged") -> Path | None:
    """Move the store's files to a new subdirectory `prefix-N` and return it, or None if there are none."""
    paths = [
        path
        for suffix in ("-wal", "-shm", "")
        if (path := data_directory / f"{DATABASE_FILE_NAME}{suffix}").exists()
    ]
    if not paths:
        return None
    quarantine_directory = create_quarantine_directory(data_directory, prefix)
    for path in paths:
        path.rename(quarantine_directory / path.name)
    return quarantine_directory


def create_quarantine_directory(data_directory: Path, prefix: str) -> Path:
    """Create and return the subdirectory `prefix-N` with the lowest unused N."""
    candidates = (data_directory / f"{prefix}-{number}" for number in count(1))
    quarantine_directory = next(path for path in candidates if not path.exists())
    quarantine_directory.mkdir()
    return quarantine_directory
