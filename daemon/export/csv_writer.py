"""The CSV export format: one file for each table and for each scan."""

from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from lambwatch.daemon.common.output_files import format_numeric_csv, write_csv_rows
from lambwatch.daemon.export.store_reader import NumberedScan
from lambwatch.daemon.export.table_schemas import Column, ColumnBatch

# Enough to reproduce a float32 sample exactly.
_SAMPLE_DIGITS = 9


def stream_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table of any length, with numbers in full precision."""
    with path.open("w", encoding="utf-8", newline="") as stream:
        # Excel needs the byte-order mark to read anything but ASCII. The `utf-8-sig` codec is slow.
        stream.write("\N{BYTE ORDER MARK}")
        write_csv_rows(stream, chain([header], rows), line_ending="\r\n")


def write_table(
    directory: Path, name: str, columns: Sequence[Column], batches: Iterable[ColumnBatch]
) -> None:
    rows = chain.from_iterable(zip(*batch, strict=True) for batch in batches)
    stream_csv(directory / f"{name}.csv", [column.name for column in columns], rows)


def write_waveforms(directory: Path, scans: Iterable[NumberedScan]) -> None:
    (directory / "waveforms").mkdir()
    for seq, repeat, scan in scans:
        drives = [] if scan.drive is None else list(scan.drive)
        if all(np.array_equal(drive, drives[0]) for drive in drives):
            drives = drives[:1]
        drive_names = (
            ["drive"] if len(drives) == 1 else [f"drive {path}" for path in scan.paths[: len(drives)]]
        )
        time_s = np.arange(scan.signals.shape[1]) / scan.sample_rate_hz
        values = np.column_stack([time_s, *drives, *scan.signals])
        text = format_numeric_csv(["time (s)", *drive_names, *scan.paths], values, _SAMPLE_DIGITS)
        (directory / "waveforms" / f"{seq:08}-{repeat}.csv").write_text(text, encoding="utf-8")
