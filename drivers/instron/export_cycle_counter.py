"""A monotonic cycle total from the cycle columns of successive export files."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.frame import CounterGap

_MAX_EXACT_INTEGER = 2**53
_UNKNOWN_OFFSET = -1


@dataclass(frozen=True)
class CycleCheckpoint:
    """The state of the cycle count, to be stored with each record and passed back after a restart.

    The field names are part of the store format.
    """

    total: int = 0
    """The total cycle count."""
    counter: int = 0
    """The value of the file's cycle column at that total."""
    first_row: str = ""
    """The file's first row, which identifies the file."""
    before_file: int = 0
    """The offset from the cycle column to the total at the start of the file."""


class ExportCycleCounter:
    """Accumulates the cycle columns of export files, starting from `checkpoint`."""

    def __init__(self, checkpoint: CycleCheckpoint) -> None:
        self.checkpoint = checkpoint
        self.gap_count = 0
        self.last_gap: CounterGap | None = None
        self._first_row, self._file_start_offset = checkpoint.first_row, checkpoint.before_file
        self._offset = self._last_count = 0

    def begin_file(self, first_row: str) -> None:
        """Start the file identified by `first_row`. A file that is read again is not counted twice."""
        if first_row == self.checkpoint.first_row:
            self._offset, self._last_count = self.checkpoint.before_file, 0
            self._file_start_offset = self._offset
        else:
            self._offset, self._last_count = (
                self.checkpoint.total - self.checkpoint.counter,
                self.checkpoint.counter,
            )
            self._file_start_offset = _UNKNOWN_OFFSET
        self._first_row = first_row

    def add_counts(self, counts: NDArray[np.float64]) -> None:
        """Add the next values of the cycle column, and record a gap wherever they decrease."""
        valid_counts = np.r_[self._last_count, counts[(counts >= 0) & (counts < _MAX_EXACT_INTEGER)]].astype(
            np.int64
        )
        if len(valid_counts) == 1:
            return
        if self._file_start_offset < 0:
            self._file_start_offset = self._offset + (
                self._last_count if valid_counts[1] < valid_counts[0] else 0
            )
        for index in np.flatnonzero(valid_counts[1:] < valid_counts[:-1]):
            self._offset += int(valid_counts[index])
            if self._offset >= self.checkpoint.total:
                self.gap_count += 1
                self.last_gap = CounterGap(
                    self._offset, 4 * int(valid_counts[index]), 4 * int(valid_counts[index + 1])
                )
        self._last_count = int(valid_counts[-1])
        if (total := self._offset + self._last_count) >= self.checkpoint.total:
            self.checkpoint = CycleCheckpoint(
                total, self._last_count, self._first_row, self._file_start_offset
            )
