"""Temporary paths for incomplete output, and the removal of those that a killed process left."""

import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PATTERN = f".lambwatch-{'[0-9a-f]' * 16}.partial"
_LOCK_NAME, _OUTPUT_NAME = "lock", "output"
# A staging directory is created before it is locked, and contains no output until then.
_LOCK_TIMEOUT_S = 3600


@contextmanager
def stage_output(parent: Path) -> Iterator[Path]:
    """Yield an unused path in a locked, hidden directory in `parent`. Rename it to keep it."""
    from filelock import FileLock

    directory = parent / f".lambwatch-{secrets.token_hex(8)}.partial"
    directory.mkdir()
    lock = FileLock(directory / _LOCK_NAME)
    try:
        # On a file system without locks, `remove_abandoned_output` cannot lock the directory either.
        with suppress(OSError, NotImplementedError):
            lock.acquire()
        yield directory / _OUTPUT_NAME
    finally:
        lock.release()
        shutil.rmtree(directory, ignore_errors=True)


def remove_abandoned_output(parent: Path) -> None:
    """Remove the staging directories in `parent` whose process has ended."""
    from filelock import FileLock

    for directory in parent.glob(_PATTERN):
        # The `Timeout` of a lock that is held is an `OSError`.
        with suppress(OSError, NotImplementedError):
            names = {path.name for path in directory.iterdir()}
            if directory.is_symlink() or not names <= {_LOCK_NAME, _OUTPUT_NAME}:
                continue
            if _OUTPUT_NAME in names or time.time() - directory.stat().st_mtime > _LOCK_TIMEOUT_S:
                with FileLock(directory / _LOCK_NAME, timeout=0):
                    shutil.rmtree(directory)
