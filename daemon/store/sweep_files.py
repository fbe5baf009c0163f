"""The files of load sweeps, which are the only measurements in a data directory outside its SQLite file."""

from contextlib import suppress
from pathlib import Path

SWEEP_DIRECTORY_NAME = "sweeps"


def list_sweep_files(data_directory: Path) -> list[Path]:
    """Return the files of all sweeps, without the hidden temporary files of a write in progress."""
    sweep_directory = data_directory / SWEEP_DIRECTORY_NAME
    return [
        path
        for path in sweep_directory.rglob("*")
        if path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(sweep_directory).parts)
    ]


def measure_sweep_bytes(data_directory: Path) -> int:
    """Return the total size of `list_sweep_files`."""
    byte_count = 0
    for path in list_sweep_files(data_directory):
        # A user may delete old sweeps while the daemon runs.
        with suppress(FileNotFoundError):
            byte_count += path.stat().st_size
    return byte_count
