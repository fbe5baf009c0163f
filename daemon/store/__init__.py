"""The data directory: one SQLite file that one process writes in atomic transactions.

All of the daemon's SQL is in this package. `Store` writes, and `read_only` opens a store beside a running
daemon. The repository functions in `inspections`, `label_queries`, `messages`, `actions` and `versions`
accept either.
"""

import secrets
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from lambwatch.daemon.errors import StoreError
from lambwatch.daemon.store.database import DATABASE_FILE_NAME, Database, wrap_store_errors
from lambwatch.daemon.store.deletions import DeletionLog
from lambwatch.daemon.store.outbox import Outbox
from lambwatch.daemon.store.queries import read_history
from lambwatch.daemon.store.recovery import MarkerFile, find_corruption, quarantine_database
from lambwatch.daemon.store.settings import LOSS_REASON, PURPOSE, STORE_ID, Purpose
from lambwatch.daemon.store.write_buffer import WriteBuffer

__all__ = ["DATABASE_FILE_NAME", "RESERVE_BYTES", "Purpose", "Store", "read_history"]

RESERVE_BYTES = 4 << 20
_RESERVE_FILE_NAME = "lambwatch.reserve"
_LOCK_FILE_NAME = "lambwatch.lock"
_BLOCK_BYTES = 4096


class Store(Database):
    """A locked, writable store, migrated to the current format.

    A corrupt store is moved to a `damaged-N` subdirectory, and a new one is created. If `data_directory` is
    None, the store is temporary. Raises `StoreError` if the directory is locked or cannot be written, or if
    its store was created for another `purpose`. Without `create`, a directory with no store is an error too.
    """

    def __init__(self, data_directory: Path | None, purpose: Purpose, *, create: bool = False) -> None:
        self.purpose = purpose
        self._marker: MarkerFile | None = None
        with ExitStack() as resources, wrap_store_errors(data_directory):
            loss_reason = None
            if data_directory:
                if not (create or (data_directory / DATABASE_FILE_NAME).exists()):
                    raise StoreError("there is no store in this directory; pass create=True to start one")
                lock_directory(data_directory, resources)
                self._marker = MarkerFile(data_directory)
                resources.callback(self._marker.close)
                loss_reason = _quarantine_if_corrupt(data_directory, self._marker)
            super().__init__(data_directory)
            resources.callback(super().close)
            self._initialize_settings(loss_reason)
            self.deletions = DeletionLog(self)
            resources.callback(self.deletions.flush_log)
            self.outbox = Outbox(self, self.deletions)
            last_seq = max(self.get_last_seq(), self._marker.seq if self._marker else 0)
            self.write_buffer = WriteBuffer(self, self.outbox, self.deletions, last_seq)
            self.update_marker(last_seq)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._resources.close()

    def update_marker(self, seq: int) -> None:
        """Update the marker file after each commit, successful or not. `seq` is its last inspection."""
        if self._marker:
            self._marker.write(seq, is_corrupt=self.is_corrupt)

    def set_disk_reserve(self, is_reserved: bool) -> None:
        """Reserve disk space, or release it so that a full disk still accepts results and alerts."""
        if self.data_directory:
            _set_reserve(self.data_directory, is_reserved)

    def _initialize_settings(self, loss_reason: str | None) -> None:
        stored_purpose = self.get_setting(PURPOSE)
        if stored_purpose is None:
            with self.transaction():
                self.set_setting(PURPOSE, self.purpose)
                self.set_setting(STORE_ID, secrets.token_hex(8))
                if loss_reason or (self._marker and self._marker.exists):
                    self.set_setting(LOSS_REASON, loss_reason or "the store was lost")
        # Simulated or replayed results must never be mixed with those of a real structure.
        elif stored_purpose != self.purpose:
            raise StoreError(
                f"it holds the data of `lambwatch {stored_purpose}`; "
                f"use a separate data directory for `{self.purpose}`"
            )


def lock_directory(data_directory: Path, resources: ExitStack) -> None:
    """Lock the store until `resources` closes. Raises `StoreError` if another process has it open."""
    data_directory.mkdir(parents=True, exist_ok=True)
    try:
        resources.enter_context(FileLock(data_directory / _LOCK_FILE_NAME, timeout=0, thread_local=False))
    except Timeout:
        raise StoreError("another lambwatch is using this data directory") from None
    # Opening the store needs disk space too.
    free_bytes = shutil.disk_usage(data_directory).free
    if not RESERVE_BYTES <= free_bytes <= 4 * RESERVE_BYTES:
        _set_reserve(data_directory, free_bytes > RESERVE_BYTES)


def _set_reserve(data_directory: Path, is_reserved: bool) -> None:
    path = data_directory / _RESERVE_FILE_NAME
    with suppress(OSError):
        if not is_reserved:
            path.unlink()
        elif not path.exists():
            path.write_bytes(secrets.token_bytes(_BLOCK_BYTES) * (RESERVE_BYTES // _BLOCK_BYTES))


def _quarantine_if_corrupt(data_directory: Path, marker: MarkerFile) -> str | None:
    """Return a description of the loss if the store is corrupt or missing."""
    if not (corruption := find_corruption(data_directory, marker)):
        return None
    if quarantine_directory := quarantine_database(data_directory):
        return f"the store {corruption}, and was moved to {quarantine_directory}"
    return f"the store {corruption}"
