"""The reader of scan lists: tables that give the waveform files and the state of each inspection."""

import difflib
import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from statistics import fmean

import numpy as np

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.csv_dialect import normalize_name
from lambwatch.drivers.file_io.directory_listing import build_natural_sort_key
from lambwatch.drivers.file_io.files import read_bytes
from lambwatch.drivers.file_io.text import TextSource, get_only_sheet, read_sheets, split_sheet_name
from lambwatch.drivers.formats.options import DEFAULT_OPTIONS, WaveformOptions
from lambwatch.drivers.formats.recording import MIN_SAMPLES
from lambwatch.drivers.formats.registry import find_binary_format
from lambwatch.drivers.formats.scan_list_options import find_option_columns, read_row_options
from lambwatch.drivers.formats.specimen_columns import find_specimen_column
from lambwatch.drivers.formats.specimen_pooling import RowStates, check_cycle_restarts, check_grouping_columns
from lambwatch.drivers.formats.state_columns import COLUMN_NAMES, COLUMN_UNITS, read_quantity, read_specimens
from lambwatch.drivers.inspection import Inspection, read_inspection, read_shared_file
from lambwatch.drivers.pzt import MAX_SWEEP_LENGTH, MIN_SWEEP_RATIO, Scan
from lambwatch.drivers.scan_directory import find_waveform_files, is_directory_or_pattern, list_inspections
from lambwatch.drivers.table import Column, Table, find_time_columns, read_table
from lambwatch.drivers.waveforms import read_scan

__all__ = [
    "Inspection",
    "find_scan_list_columns",
    "is_scan_list",
    "list_waveform_files",
    "read_inspection",
    "read_scan_list",
    "read_scan_list_table",
]

log = logging.getLogger(__name__)

_MAX_LIST_SNIFF_BYTES = 4096


def is_scan_list(path: TextSource) -> bool:
    """Return whether `path` is a directory, a glob pattern or a table with a file column."""
    if isinstance(path, Path | str) and is_directory_or_pattern(path):
        return True
    tables = (read_table(sheet, expect=COLUMN_NAMES["file"]) for sheet in read_sheets(path))
    return any(table.find_column(*COLUMN_NAMES["file"]) for table in tables)


def read_scan_list(path: TextSource, options: WaveformOptions = DEFAULT_OPTIONS) -> tuple[Inspection, ...]:
    """Return the inspections in order of first appearance. Raises `FormatError` if the list is invalid.

    Rows with the same specimen and cycle are one inspection: their crack sizes must agree, and their loads
    and temperatures are averaged. The waveform files must exist, but are not opened. `options` applies
    wherever a row does not set its own.

    `path` may also be a directory, a glob pattern or a waveform file, which give unlabelled inspections.
    """
    if isinstance(path, Path | str) and is_directory_or_pattern(path):
        return list_inspections(_exclude_scan_lists(path, find_waveform_files(Path(path))), options)
    try:
        table = read_scan_list_table(path)
    except FormatError:
        if isinstance(path, Path | str) and _is_waveform_file(Path(path)):
            return list_inspections([Path(path)], options)
        raise
    return _select_frequency(_parse_scan_list(table, options), table, options.frequency_hz)


def list_waveform_files(
    files: Sequence[Path], options: WaveformOptions = DEFAULT_OPTIONS
) -> tuple[Inspection, ...]:
    """Return the unlabelled inspections in the waveform `files` of a command line. Raises `FormatError`.

    A shell expands a pattern in alphabetical order, which is corrected to put ``scan9`` before ``scan10``.
    """
    names = [str(file) for file in files]
    if names in (sorted(names), sorted(names, key=str.casefold), sorted(names, key=normalize_name)):
        names.sort(key=build_natural_sort_key)
    return list_inspections(_exclude_scan_lists("the files", list(map(Path, names))), options)


def read_scan_list_table(path: TextSource) -> Table:
    """Read the table of a scan list. Raises `FormatError` if it has no file column."""
    sheets = read_sheets(path)
    list_sheets = [sheet for sheet in sheets if len(sheets) > 1 and is_scan_list(sheet)]
    source = get_only_sheet(list_sheets or sheets)
    table = read_table(source, expect=[name for names in COLUMN_NAMES.values() for name in names])
    table.get_column(*COLUMN_NAMES["file"])
    return table


def _select_frequency(
    inspections: tuple[Inspection, ...], table: Table, frequency_hz: float | None
) -> tuple[Inspection, ...]:
    """Return `inspections` without the rows that give another frequency than `frequency_hz`."""
    if frequency_hz is None:
        return inspections
    selected = tuple(
        inspection.select_files(indices)
        for inspection in inspections
        if (
            indices := [
                index for index, item in enumerate(inspection.options) if item.frequency_hz == frequency_hz
            ]
        )
    )
    if not selected:
        raise FormatError(f"{table.path}: no row has the frequency {frequency_hz:g} Hz")
    return selected


def _is_waveform_file(path: Path) -> bool:
    """Return whether `path` holds waveforms. Raises `FormatError` for an invalid file in a binary format."""
    try:
        recording = read_shared_file(path).recordings[0]
    except FormatError:
        if find_binary_format(read_bytes(split_sheet_name(path)[0])):
            raise
        return False
    return len(recording.channels[0].samples) >= MIN_SAMPLES and not any(
        normalize_name(channel.name).startswith(("cycle", "crack")) for channel in recording.channels
    )


def _exclude_scan_lists(source: Path | str, files: list[Path]) -> list[Path]:
    """Return `files` without the scan lists among them, which are reported."""
    waveform_files = []
    for file in files:
        with suppress(OSError, FormatError), file.open("rb") as stream:
            head = stream.read(_MAX_LIST_SNIFF_BYTES)
            # The header of every MAT file has the word "file".
            has_file_column = b"file" in head.lower().replace(b"\0", b"") and not find_binary_format(head)
            if has_file_column and is_scan_list(file):
                log.warning(
                    "%s is a scan list and is not used; give it in place of %s to use its labels",
                    file,
                    source,
                )
                continue
        waveform_files.append(file)
    if not waveform_files:
        raise FormatError(f"{source}: has scan lists but no waveform file; give one list, such as {files[0]}")
    return waveform_files


def _group_rows(
    specimens: Sequence[str | None],
    cycles: Sequence[float],
    crack_cells: Sequence[str],
    options: Sequence[WaveformOptions],
) -> list[list[int]]:
    """Return the rows of each inspection.

    Consecutive rows without a cycle are one inspection for as long as each adds a path or a frequency.
    """
    rows_by_inspection: dict[object, list[int]] = {}
    first_row, seen_parts = 0, set[object]()
    for row, (specimen, cycle) in enumerate(zip(specimens, cycles, strict=True)):
        if not math.isnan(cycle):
            rows_by_inspection.setdefault((specimen, cycle), []).append(row)
            seen_parts.clear()
            continue
        part = options[row].paths, options[row].frequency_hz
        is_same_state = specimen == specimens[first_row] and crack_cells[row] in ("", crack_cells[first_row])
        if not seen_parts or part in seen_parts or not is_same_state:
            first_row, seen_parts = row, set()
        seen_parts.add(part)
        rows_by_inspection.setdefault(first_row, []).append(row)
    return list(rows_by_inspection.values())


def _has_distinct_frequencies(recordings: Sequence[tuple[Path, WaveformOptions]]) -> bool:
    """Return whether `recordings` can be one sweep: each is readable, and has its own burst frequency."""
    if not 1 < len(recordings) <= MAX_SWEEP_LENGTH:
        return False
    try:
        scans = [read_scan(file, options) for file, options in recordings]
    except FormatError:
        return False
    frequencies_hz = np.sort([scan.frequency_hz or _find_spectral_peak(scan) for scan in scans])
    return bool((frequencies_hz[1:] >= MIN_SWEEP_RATIO * frequencies_hz[:-1]).all() and frequencies_hz[0] > 0)


def _find_spectral_peak(scan: Scan) -> float:
    """Return the strongest frequency in Hz of the drive, or 0 if there is no drive record."""
    if scan.drive is None:
        return 0.0
    spectrum = np.abs(np.fft.rfft(scan.drive[0] - scan.drive[0].mean()))
    return float(spectrum.argmax() * scan.sample_rate_hz / scan.drive.shape[1])


def _parse_scan_list(table: Table, default_options: WaveformOptions) -> tuple[Inspection, ...]:
    columns = find_scan_list_columns(table)
    if not len(table):
        raise FormatError(f"{table.path}: the list is empty: no scans under the header")
    values = {field: read_quantity(table, field, columns.get(field)) for field in ("cycle", *COLUMN_UNITS)}
    specimens = read_specimens(table, columns.get("specimen"))
    files = _resolve_listed_files(table, columns["file"])
    option_columns, time_columns = find_option_columns(table), find_time_columns(table)
    options = read_row_options(table, option_columns, default_options)
    times = table.parse_times(*time_columns) if time_columns else (None,) * len(table)
    if len(set(specimens)) < 2 and not table.find_column(*COLUMN_NAMES["specimen"]):
        states = RowStates(values["cycle"], values["crack_mm"], load_kn=values["load_kn"])
        known_columns = [*columns.values(), *option_columns.values(), *time_columns]
        check_grouping_columns(table, known_columns, states, np.arange(len(table)))
        # The cycles restart for each path or frequency in a list that is sorted by those.
        parts = [(item.paths, item.frequency_hz) for item in options]
        try:
            check_cycle_restarts(table, states, np.flatnonzero([part == parts[0] for part in parts]))
        except FormatError:
            first_rows = np.flatnonzero(np.diff(values["cycle"], prepend=math.inf) < 0)
            if not _has_distinct_frequencies([(files[row], options[row]) for row in first_rows]):
                raise
    crack_cells = table.get_cells(columns["crack_mm"]) if "crack_mm" in columns else ("",) * len(table)
    has_options = any(item != DEFAULT_OPTIONS for item in options)

    def get_known_values(field: str, rows: list[int]) -> dict[int, float]:
        return {row: float(values[field][row]) for row in rows if not math.isnan(values[field][row])}

    def get_common_value(field: str, rows: list[int]) -> float | None:
        known_values = get_known_values(field, rows)
        first_row = next(iter(known_values), None)
        for row, value in known_values.items():
            if first_row is not None and value != known_values[first_row]:
                hint = "; if the rows are of several specimens, name each in a 'specimen' column"
                raise table.build_cell_error(
                    row,
                    columns[field],
                    f"{value:g} disagrees with {known_values[first_row]:g} "
                    f"on line {table.get_line_number(first_row)}, "
                    f"a repeat with the same specimen and cycle{'' if 'specimen' in columns else hint}",
                )
        return None if first_row is None else known_values[first_row]

    def compute_mean(field: str, rows: list[int]) -> float | None:
        known_values = get_known_values(field, rows)
        return fmean(known_values.values()) if known_values else None

    return tuple(
        Inspection(
            files=tuple(files[row] for row in rows),
            specimen=specimens[rows[0]],
            cycle=None if (cycle_count := get_common_value("cycle", rows)) is None else int(cycle_count),
            crack_mm=get_common_value("crack_mm", rows),
            crack_sd_mm=get_common_value("crack_sd_mm", rows),
            load_kn=compute_mean("load_kn", rows),
            temperature_c=compute_mean("temperature_c", rows),
            line=table.get_line_number(rows[0]),
            time=min(filter(None, (times[row] for row in rows)), default=None),
            options=tuple(options[row] for row in rows if has_options),
            rows=tuple(rows),
        )
        for rows in _group_rows(specimens, values["cycle"].tolist(), crack_cells, options)
    )


def find_scan_list_columns(table: Table) -> dict[str, Column]:
    """Return the columns of a scan list by their keys in `COLUMN_NAMES`.

    Raises `FormatError` if the file column is missing or a header appears to be misspelt.
    """
    table.get_column(*COLUMN_NAMES["file"])
    columns = {
        field: column for field, names in COLUMN_NAMES.items() if (column := table.find_column(*names))
    }
    if specimen_column := find_specimen_column(table):
        columns["specimen"] = specimen_column
    # Ignoring a misspelt header would silently discard its labels.
    missing_fields = {
        normalize_name(name): field
        for field, names in COLUMN_NAMES.items()
        if field not in columns
        for name in names
    }
    known_columns = [*columns.values(), *find_option_columns(table).values()]
    for column in table.columns:
        if column in known_columns or column.header.startswith("_"):
            continue
        name = normalize_name(column.name)
        similar_names = [
            known_name
            for known_name in missing_fields
            if name.startswith(known_name) or name.endswith(known_name)
        ]
        similar_names += difflib.get_close_matches(name, missing_fields, cutoff=0.8)
        if similar_names:
            raise table.build_header_error(
                f"column {column.header!r} is not a scan list column; rename it "
                f"{missing_fields[similar_names[0]]!r}, or start its name with '_' to ignore it"
            )
    return columns


def _resolve_listed_files(table: Table, column: Column) -> list[Path]:
    """Resolve the paths in `column` against the list's directory. Raises `FormatError` if any is missing."""
    names = table.get_cells(column)
    if not all(names):
        raise table.build_cell_error(names.index(""), column, "the cell is empty")
    directory = table.path.parent
    files = [directory / name.replace("\\", "/") for name in names]
    # os.path.isfile returns False for a name that is too long or is in an inaccessible directory.
    missing_file_lines = [
        f"\n  line {table.get_line_number(row)}: {file}"
        for row, file in enumerate(files)
        if not os.path.isfile(split_sheet_name(file)[0])  # noqa: PTH113
    ]
    if missing_file_lines:
        details = "".join(missing_file_lines)
        if os.name != "nt" and any(PureWindowsPath(name).drive for name in names):
            details += "\nThis computer has no Windows drives; use paths relative to the list's directory"
        raise FormatError(f"{table.path}: no such file for {len(missing_file_lines)} of its rows:{details}")
    return files
