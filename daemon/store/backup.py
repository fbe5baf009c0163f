"""Creates and verifies backups. A backup is one ordinary SQLite file.

SQLite's integrity check does not cover the values in a table, so a backup has a CRC-32 of itself in the
header's `application_id` field. The field is 0 in a store, and in a copy that another tool made.

The files of load sweeps are rows of the table `sweep_files`, which only a backup has.
"""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store.database import DATABASE_FILE_NAME, wrap_store_errors
from lambwatch.daemon.store.messages import count_alerts
from lambwatch.daemon.store.queries import require_store
from lambwatch.daemon.store.read_only import ReadOnlyConnection
from lambwatch.daemon.store.settings import PURPOSE, Purpose
from lambwatch.daemon.store.sweep_files import SWEEP_DIRECTORY_NAME, list_sweep_files, measure_sweep_bytes

_CHECKSUM_OFFSET, _CHECKSUM_BYTES = 68, 4
_NO_CHECKSUM = bytes(_CHECKSUM_BYTES)
_CHUNK_BYTES = 1 << 20
_FREE_SPACE_MARGIN_BYTES = 64 << 20


@dataclass(frozen=True)
class BackupSummary:
    """What a verified backup holds."""

    purpose: Purpose
    last_seq: int
    alert_count: int
    byte_count: int


def create_backup(data_directory: Path, output_path: Path) -> BackupSummary:
    """Copy the store and the sweeps, which a daemon may be writing, to `output_path`.

    That file appears only once it is verified. Raises `StoreError` if it exists or cannot be written, if the
    store is corrupt, or if a sweep's file cannot be read.
    """
    require_store(data_directory)
    with wrap_store_errors(output_path):
        if os.path.lexists(output_path):
            raise StoreError("already exists, and was not overwritten")
        byte_count = sum(path.stat().st_size for path in data_directory.glob(f"{DATABASE_FILE_NAME}*"))
        byte_count += measure_sweep_bytes(data_directory)
    with _create_staging_file(output_path.parent, byte_count) as staging_path:
        with (
            closing(ReadOnlyConnection(data_directory)) as store,
            closing(sqlite3.connect(staging_path)) as copy,
        ):
            store.copy_pages(copy)
            copy.execute("PRAGMA journal_mode = DELETE")
            _insert_sweep_files(copy, data_directory)
        summary = _verify_store(staging_path.parent, data_directory)
        _swap_checksum(staging_path, _NO_CHECKSUM)
        _swap_checksum(staging_path, _compute_checksum(staging_path))
        staging_path.chmod(0o600)
        move_durably(staging_path, output_path)
    return summary


@contextmanager
def stage_backup(backup_path: Path, data_directory: Path) -> Iterator[tuple[Path, BackupSummary]]:
    """Yield a temporary data directory inside `data_directory` that holds a verified copy of the backup.

    Its sweeps are files again. Raises `StoreError` if the backup is unreadable, corrupt or incomplete.
    """
    with wrap_store_errors(backup_path):
        byte_count = backup_path.stat().st_size
        if not backup_path.is_file():
            raise StoreError("is not a file")
        wal_path = Path(f"{backup_path}-wal")
        if wal_path.exists() and wal_path.stat().st_size:
            raise StoreError(f"its latest data is in {wal_path.name}; copy it with `lambwatch backup` first")
    with _create_staging_file(data_directory, byte_count) as staging_path:
        with wrap_store_errors(backup_path):
            shutil.copyfile(backup_path, staging_path)
            checksum = _swap_checksum(staging_path, _NO_CHECKSUM)
            summary = _verify_store(staging_path.parent, backup_path)
            if checksum not in (_NO_CHECKSUM, _compute_checksum(staging_path)):
                raise StoreError("its checksum is wrong, so it was damaged or changed after the backup")
            _extract_sweep_files(staging_path)
        yield staging_path.parent, summary


def move_durably(source_path: Path, target_path: Path) -> None:
    """Rename a file or directory within one file system, and flush its content and new name to the disk."""
    for path in (*source_path.rglob("*"), source_path):
        _flush_path(path)
    source_path.rename(target_path)
    _flush_path(target_path.parent)


def _insert_sweep_files(backup: sqlite3.Connection, data_directory: Path) -> None:
    """Add the files of `data_directory`'s sweeps to `backup`, by their path within the sweep directory."""
    with backup:
        # A backup that was renamed into a data directory, and not restored, already has the table.
        backup.execute("CREATE TABLE IF NOT EXISTS sweep_files (path TEXT PRIMARY KEY, data BLOB NOT NULL)")
        for path in list_sweep_files(data_directory):
            with wrap_store_errors(path):
                content = path.read_bytes()
            relative_path = path.relative_to(data_directory / SWEEP_DIRECTORY_NAME).as_posix()
            backup.execute("INSERT OR REPLACE INTO sweep_files VALUES (?, ?)", [relative_path, content])


def _extract_sweep_files(store_path: Path) -> None:
    """Move the rows of `sweep_files` to files beside `store_path`. A backup of release 0.4.0 has none."""
    sweep_directory = store_path.with_name(SWEEP_DIRECTORY_NAME).resolve()
    with closing(sqlite3.connect(store_path)) as store:
        if not store.execute("SELECT 1 FROM sqlite_schema WHERE name = 'sweep_files'").fetchall():
            return
        for relative_path, content in store.execute("SELECT path, data FROM sweep_files"):
            if sweep_directory not in (path := (sweep_directory / relative_path).resolve()).parents:
                raise StoreError(f"its file {relative_path!r} is outside {SWEEP_DIRECTORY_NAME}/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        store.execute("DROP TABLE sweep_files")


@contextmanager
def _create_staging_file(parent_directory: Path, byte_count: int) -> Iterator[Path]:
    """Yield the path of a store in a temporary directory, if `byte_count` more bytes fit on its disk."""
    with wrap_store_errors(parent_directory):
        # A daemon on a full disk would delete its oldest scans.
        if shutil.disk_usage(parent_directory).free < byte_count + _FREE_SPACE_MARGIN_BYTES:
            raise StoreError(f"there is not enough free space for {byte_count / 1e6:,.0f} MB")
        staging_directory = TemporaryDirectory(prefix=".lambwatch-", dir=parent_directory)
    with staging_directory as name:
        try:
            yield Path(name, DATABASE_FILE_NAME)
        except OSError, sqlite3.Error:
            with wrap_store_errors(parent_directory):
                raise


def _verify_store(directory: Path, origin_path: Path) -> BackupSummary:
    """Check the store in `directory`. A `StoreError` names `origin_path`, from which it was copied."""
    try:
        with closing(ReadOnlyConnection(directory)) as store:
            if store.query("PRAGMA integrity_check(1)") != [("ok",)]:
                raise StoreError("it fails SQLite's integrity check")
            if (purpose := store.get_setting(PURPOSE)) is None:
                raise StoreError("it holds no lambwatch data")
            byte_count = (directory / DATABASE_FILE_NAME).stat().st_size
            return BackupSummary(purpose, store.get_last_seq(), count_alerts(store), byte_count)
    except StoreError as error:
        reason = str(error).removeprefix(f"{directory}: ")
        with wrap_store_errors(origin_path):
            raise StoreError(f"is not a usable store: {reason}") from None


def _swap_checksum(path: Path, checksum: bytes) -> bytes:
    """Write `checksum` into the header, and return the previous value."""
    with path.open("r+b") as file:
        previous_checksum = os.pread(file.fileno(), _CHECKSUM_BYTES, _CHECKSUM_OFFSET)
        os.pwrite(file.fileno(), checksum, _CHECKSUM_OFFSET)
    return previous_checksum


def _compute_checksum(path: Path) -> bytes:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum.to_bytes(_CHECKSUM_BYTES)


def _flush_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
