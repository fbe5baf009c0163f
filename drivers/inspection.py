"""An inspection in a recorded series, and the reading of its waveform files."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Self

from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.file_io.directory_listing import FileSignature, get_file_signature
from lambwatch.drivers.formats.options import DEFAULT_OPTIONS, WaveformOptions
from lambwatch.drivers.formats.registry import WaveformFile
from lambwatch.drivers.pzt import Scan
from lambwatch.drivers.waveforms import build_scans, read_waveform_file, select_parts


@dataclass(frozen=True, slots=True)
class Inspection:
    """One inspection of a specimen. Unknown values are None."""

    files: tuple[Path, ...]
    """One file for each repeat, or for each channel, path or burst frequency of each repeat."""
    specimen: str | None
    cycle: int | None
    crack_mm: float | None
    crack_sd_mm: float | None
    """The standard uncertainty of `crack_mm`."""
    load_kn: float | None
    temperature_c: float | None
    line: int
    """The line number of the inspection's first row in the scan list, or its number in a directory."""
    time: datetime | None = None
    """When it was recorded, in UTC."""
    options: tuple[WaveformOptions, ...] = ()
    """The options for each of `files`, or empty if none has any."""
    rows: tuple[int, ...] = field(default=(), compare=False)
    """The zero-based row of each of `files` in the scan list, or empty if there is no list."""

    def select_files(self, indices: Sequence[int]) -> Self:
        """Return a copy with only the files at `indices`."""
        return replace(
            self,
            files=tuple(self.files[index] for index in indices),
            options=tuple(self.options[index] for index in indices if self.options),
            rows=tuple(self.rows[index] for index in indices if self.rows),
        )


def read_inspection(inspection: Inspection) -> tuple[Scan, ...]:
    """Return one scan for each repeat of each burst frequency, with the path order of the first.

    Files with different channels or paths are joined into one scan. The inspection's temperature overrides
    that in a file. Raises `FormatError` if a file is invalid or the files cannot be joined.
    """
    parts = []
    for index, path in enumerate(inspection.files):
        options = inspection.options[index] if inspection.options else DEFAULT_OPTIONS
        is_shared = options.record is not None or bool(options.channels)
        parts += select_parts(read_shared_file(path) if is_shared else read_waveform_file(path), options)
    scans = build_scans(parts)
    if inspection.temperature_c is None:
        return scans
    return tuple(replace(scan, temperature_c=inspection.temperature_c) for scan in scans)


def read_shared_file(path: Path) -> WaveformFile:
    """Read a file that consecutive inspections may share, without parsing it again for each."""
    try:
        return _read_file_version(path, get_file_signature(path))
    except InstrumentError:
        return read_waveform_file(path)


@lru_cache(maxsize=1)
def _read_file_version(path: Path, _signature: FileSignature | None) -> WaveformFile:
    return read_waveform_file(path)
