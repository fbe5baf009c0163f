"""The marker file that records that the frame is armed, and the daemon's lock on the instruments.

The marker is a separate file, so that it is readable even if the store is corrupt.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from lambwatch.daemon.config.frame import InstronFrameConfig
from lambwatch.daemon.errors import StoreError
from lambwatch.drivers.file_io.files import write_atomically

_LOCK_FILE_NAME = "instruments.lock"
_LOCK_TIMEOUT_S = 0.5
"""Longer than `is_daemon_running` holds the lock."""


class _MarkerContent(BaseModel):
    """The JSON in the marker file. The field names are a stored format."""

    version: int = 1
    frame: InstronFrameConfig | None


class ArmedMarkerFile:
    """The file `armed.json`, which exists from before the first motion command until a stop is confirmed.

    All methods block.
    """

    def __init__(self, data_directory: Path) -> None:
        self.path = data_directory / "armed.json"

    def exists(self) -> bool:
        """Return whether the file exists. If it does, the frame is armed, even if the content is corrupt."""
        try:
            return self.path.exists()
        except OSError as error:
            raise StoreError(
                f"{self.path}: cannot determine whether the frame is armed: {error.strerror}"
            ) from None

    def write(self, frame_config: InstronFrameConfig | None) -> None:
        """Create the file atomically, with the config of the frame that is about to be armed."""
        write_atomically(self.path, _MarkerContent(frame=frame_config).model_dump_json().encode())

    def read_frame_config(self) -> InstronFrameConfig | None:
        """Return the config of the armed frame, or None if the file has none or is unreadable.

        The config file may have been edited to name another frame since arming.
        """
        with suppress(OSError, ValidationError):
            return _MarkerContent.model_validate_json(self.path.read_bytes()).frame
        return None

    def remove(self) -> None:
        """Delete the file if it exists. Raises `StoreError` on failure."""
        try:
            self.path.unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"{self.path}: cannot be removed: {error.strerror}") from None


@contextmanager
def lock_instruments(data_directory: Path) -> Iterator[None]:
    """Hold the instrument lock, so that no other daemon treats this daemon's marker file as abandoned.

    Raises `StoreError` if another process holds the lock, or if the lock file cannot be created.
    """
    try:
        data_directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(data_directory / _LOCK_FILE_NAME, timeout=_LOCK_TIMEOUT_S, thread_local=False)
        lock.acquire()
    except Timeout:
        raise StoreError(f"{data_directory}: another lambwatch is using this directory") from None
    except OSError as error:
        raise StoreError(f"{data_directory}: {error.strerror}") from None
    try:
        yield
    finally:
        lock.release()


def is_daemon_running(data_directory: Path) -> bool:
    """Return whether a daemon holds the instrument lock of `data_directory`."""
    lock_path = data_directory / _LOCK_FILE_NAME
    try:
        if lock_path.exists():
            with FileLock(lock_path, timeout=0):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False
