"""A writable SQLite connection that threads share, and the conversion of its failures to `StoreError`."""

import errno
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store import schema
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import Setting

DATABASE_FILE_NAME = "lambwatch.sqlite"

_MAX_WAL_BYTES = 16 << 20
_COMMITS_PER_IDLE_CHECKPOINT = 8
_PRIMARY_CODE_MASK = 0xFF
_MAX_DIRTY_BYTES = 16 << 20


class Database(StoreReader):
    """Any thread may call it. Calls block, so keep them off the event loop."""

    def __init__(self, data_directory: Path | None) -> None:
        self.data_directory = data_directory
        self.lock = threading.RLock()
        self.is_corrupt = False
        """Whether SQLite has read a corrupt page."""
        self._commits_since_checkpoint = 0
        self._writer_thread = ThreadPoolExecutor(1, "store-writer")
        self._last_operation: Future[Any] | None = None
        self._last_checkpoint: Future[None] | None = None
        # An empty name is a temporary file that SQLite deletes, so a long replay does not fill the memory.
        path = data_directory / DATABASE_FILE_NAME if data_directory else ""
        self._connection = connection = sqlite3.connect(path, check_same_thread=False)
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            self.page_bytes: int = connection.execute("PRAGMA page_size").fetchone()[0]
            connection.execute(f"PRAGMA synchronous = {'FULL' if data_directory else 'OFF'}")
            connection.execute(f"PRAGMA journal_size_limit = {2 * _MAX_WAL_BYTES}")
            connection.execute(f"PRAGMA wal_autocheckpoint = {_MAX_WAL_BYTES // self.page_bytes}")
            # A batch of scans below this size is written by its commit alone, which releases the GIL. Without
            # spilling, a temporary store would stay in memory. SQLite can read the page count as "off".
            connection.execute(f"PRAGMA cache_spill = {_MAX_DIRTY_BYTES // self.page_bytes}")
            connection.execute("PRAGMA cache_spill = ON")
            # Some SQLite builds overwrite deleted data, which would double the wear on a memory card.
            connection.execute("PRAGMA secure_delete = OFF")
            schema.apply_migrations(connection)
        except BaseException:
            connection.close()
            raise

    def close(self) -> None:
        self._writer_thread.shutdown()
        with self.lock:
            self._connection.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit all writes of the block durably, or none of them."""
        with self.lock, wrap_store_errors(self.data_directory), self._connection:
            yield
            if self._connection.in_transaction:
                self._connection.commit()
                self._commits_since_checkpoint += 1

    @property
    def is_writing(self) -> bool:
        """Whether an operation runs in the writer thread, so that a query would block."""
        return self._last_operation is not None and not self._last_operation.done()

    def start_operation[T](self, operation: Callable[[Callable[[], None]], T]) -> Future[T]:
        """Run `operation(resume_caller)` in the writer thread, with the lock, so later queries follow it.

        This blocks until `operation` ends or calls `resume_caller`. It should call that just before its
        disk I/O, because every SQL statement after that competes with the caller for the GIL.
        The caller must not hold the lock.
        """
        resume_event = threading.Event()

        def run_with_lock() -> T:
            try:
                with self.lock:
                    return operation(resume_event.set)
            finally:
                resume_event.set()

        self._last_operation = future = self._writer_thread.submit(run_with_lock)
        resume_event.wait()
        return future

    def checkpoint_wal_if_due(self) -> None:
        """Checkpoint the WAL after every few commits. Call it when idle: a full WAL would delay a scan."""
        if self._commits_since_checkpoint >= _COMMITS_PER_IDLE_CHECKPOINT:
            with suppress(StoreError):
                self.start_wal_checkpoint()

    def start_wal_checkpoint(self) -> None:
        """Run `checkpoint_wal` in the writer thread.

        If the previous one failed there, it runs in this thread instead, and may raise `StoreError`.
        """

        def run_checkpoint(resume_caller: Callable[[], None]) -> None:
            resume_caller()
            self.checkpoint_wal()

        self._commits_since_checkpoint = 0
        if self._last_checkpoint and self._last_checkpoint.exception():
            self.checkpoint_wal()
            self._last_checkpoint = None
        else:
            self._last_checkpoint = self.start_operation(run_checkpoint)

    def checkpoint_wal(self) -> None:
        """Copy the WAL into the store. The next commit then overwrites the WAL from its start."""
        self.query("PRAGMA wal_checkpoint(PASSIVE)")

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        try:
            with self.lock:
                return self._connection.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            self.is_corrupt |= is_corruption_error(error)
            raise _convert_error(error, self.data_directory) from error

    def set_setting[T](self, setting: Setting[T], value: T) -> None:
        """Write a setting. Call it inside a `transaction`."""
        self.set_setting_text(setting.key, setting.encode(value))

    def set_setting_text(self, key: str, text: str) -> None:
        """Write a setting that is already encoded. For use inside the `store` package only."""
        sql = "INSERT INTO settings VALUES (?, ?) ON CONFLICT DO UPDATE SET value = excluded.value"
        self.query(sql, [key, text.encode(errors="backslashreplace").decode()])

    def set_durability(self, *, is_durable: bool) -> None:
        """Switch the WAL and fsync on or off. Only a store that is discarded after a crash may omit them.

        The first write after switching them on flushes the whole file to the disk.
        """
        self.query(f"PRAGMA synchronous = {'FULL' if is_durable else 'OFF'}")
        self.query(f"PRAGMA journal_mode = {'WAL' if is_durable else 'MEMORY'}")


def is_corruption_error(error: sqlite3.Error) -> bool:
    primary_code = getattr(error, "sqlite_errorcode", 0) & _PRIMARY_CODE_MASK
    return primary_code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


@contextmanager
def wrap_store_errors(data_directory: Path | None) -> Iterator[None]:
    """Convert SQLite, OS and store errors to a `StoreError` whose message starts with `data_directory`."""
    try:
        yield
    except (sqlite3.Error, OSError, StoreError) as error:
        if isinstance(error, StoreError) and error.directory == data_directory:
            raise
        raise _convert_error(error, data_directory) from error


def _convert_error(error: Exception, data_directory: Path | None) -> StoreError:
    prefix = f"{data_directory}: " if data_directory else ""
    store_error = StoreError(f"{prefix}{getattr(error, 'strerror', None) or error}")
    store_error.directory = data_directory
    match error:
        case sqlite3.Error(sqlite_errorcode=code):
            store_error.disk_full = code & _PRIMARY_CODE_MASK == sqlite3.SQLITE_FULL
        case OSError():
            store_error.disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        case StoreError():
            store_error.disk_full = error.disk_full
    return store_error
