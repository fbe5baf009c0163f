"""The space that a store uses, and the space that is left for it on its disk."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from lambwatch.daemon.store.database import DATABASE_FILE_NAME, Database, wrap_store_errors


@dataclass(frozen=True)
class DiskSpace:
    """Deleting rows never shrinks the SQLite file: it only adds to `reusable_bytes`."""

    total_bytes: int
    free_bytes: int
    """Excludes `unallocated_bytes`, so it can be negative."""
    unallocated_bytes: int
    """The growth of the file at the next WAL checkpoint."""
    used_bytes: int
    reusable_bytes: int
    wal_bytes: int


def measure_pages(database: Database) -> tuple[int, int]:
    """Return the bytes of the pages in use and of the free pages."""
    page_count, free_count = (database.query(f"PRAGMA {name}_count")[0][0] for name in ("page", "freelist"))
    return (page_count - free_count) * database.page_bytes, free_count * database.page_bytes


def measure_disk(database: Database, directory: Path) -> DiskSpace:
    used_bytes, reusable_bytes = measure_pages(database)
    with wrap_store_errors(directory):
        disk = shutil.disk_usage(directory)
        database_bytes = _get_size(directory / DATABASE_FILE_NAME)
        wal_bytes = _get_size(directory / f"{DATABASE_FILE_NAME}-wal")
    unallocated_bytes = max(used_bytes + reusable_bytes - database_bytes, 0)
    return DiskSpace(
        total_bytes=disk.total,
        free_bytes=disk.free - unallocated_bytes,
        unallocated_bytes=unallocated_bytes,
        used_bytes=used_bytes,
        reusable_bytes=reusable_bytes,
        wal_bytes=wal_bytes,
    )


def _get_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
