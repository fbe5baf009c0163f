"""Settings from which acquisition resumes: the load frame's cycle count, and the processed scan files."""

from typing import Self

from pydantic import BaseModel

from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import define_json_setting
from lambwatch.drivers.export_frame import ExportStatus
from lambwatch.drivers.file_io.directory_watcher import SavedFile
from lambwatch.drivers.frame import FrameStatus
from lambwatch.drivers.instron.export_cycle_counter import CycleCheckpoint


class StoredCycleCount(BaseModel, frozen=True):
    """The load frame's total cycle count. The field names are those of the stored JSON."""

    cycle: int = 0
    quarters: int | None = None
    """The controller's counter at that total, in quarter cycles."""
    mark: CycleCheckpoint | None = None
    """The position in the frame's export file at that total."""

    @classmethod
    def from_frame_status(cls, status: FrameStatus) -> Self:
        """Return the count that `status` reports."""
        mark = status.cycle_checkpoint if isinstance(status, ExportStatus) else None
        return cls(cycle=status.cycle, quarters=status.quarters, mark=mark)

    @staticmethod
    def from_store(store: StoreReader) -> StoredCycleCount:
        """Return the stored count, or a count of 0 if there is none."""
        return store.get_setting(_CYCLE_COUNT) or StoredCycleCount()

    @property
    def settings(self) -> dict[str, str]:
        """The settings entry that stores this count."""
        return _CYCLE_COUNT.to_entry(self)

    @property
    def zeroed_at_cycle(self) -> int | None:
        """The total cycle count when the controller's counter last read 0."""
        return None if self.quarters is None else self.cycle - self.quarters // 4


_CYCLE_COUNT = define_json_setting("frame-count", StoredCycleCount)
_PROCESSED_FILE = define_json_setting("taken-file:", SavedFile)


def encode_processed_file(file: SavedFile) -> dict[str, str]:
    """Return the settings entry that records `file` as processed."""
    return _PROCESSED_FILE.with_suffix(file.name).to_entry(file)


def load_processed_files(store: StoreReader) -> list[SavedFile]:
    """Return the processed scan files, oldest first."""
    return sorted(store.find_settings(_PROCESSED_FILE), key=lambda file: file.mtime_ns)
