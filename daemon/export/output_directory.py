"""Stages an output directory, so that it appears only when it is complete."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lambwatch.daemon.errors import InputError
from lambwatch.drivers.file_io.staging import remove_abandoned_output, stage_output

# Releases up to 0.2.0 did not lock their staging directories, so only age shows that one is abandoned.
_UNLOCKED_PATTERN = f".{'[0-9a-f]' * 16}.partial"
_UNLOCKED_TIMEOUT_S = 86_400
_OUTPUT_NAME = re.compile(
    r"(state|indices|alerts|forecast|labels|actions|units|scans|waveforms|history)(\.csv|\.parquet)?"
    r"|lambwatch\.(h5|lock|mark|reserve|sqlite(-wal|-shm)?)"
)


@contextmanager
def stage_output_directory(path: Path) -> Iterator[Path]:
    """Yield a staging directory whose contents move to `path` on success.

    Raises `InputError` if `path` is neither new nor an empty directory, or cannot be written.
    """
    destination = Path(os.path.realpath(path))
    try:
        if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
            raise InputError(f"{path}: already exists; give a new or an empty directory")
        destination.parent.mkdir(parents=True, exist_ok=True)
        remove_abandoned_output(destination.parent)
        _remove_unlocked_output(destination.parent)
        with stage_output(destination.parent) as staging_directory:
            staging_directory.mkdir()
            yield staging_directory
            if destination.is_dir():
                # `destination` is not replaced, because it may be a shell's working directory.
                for entry in list(staging_directory.iterdir()):
                    entry.rename(destination / entry.name)
            else:
                staging_directory.rename(destination)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from error


def _remove_unlocked_output(parent: Path) -> None:
    for directory in parent.glob(_UNLOCKED_PATTERN):
        with suppress(OSError):
            if all(_OUTPUT_NAME.fullmatch(path.name) for path in directory.iterdir()):
                modified_s = max(path.lstat().st_mtime for path in (directory, *directory.rglob("*")))
                if time.time() - modified_s > _UNLOCKED_TIMEOUT_S:
                    shutil.rmtree(directory)
