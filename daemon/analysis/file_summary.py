"""Identifies the type of an input file and summarizes its content."""

from pathlib import Path
from typing import Any

import numpy as np

from lambwatch.daemon.analysis.measurement_tables import summarize_measurement_table
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.csv_dialect import split_words
from lambwatch.drivers.file_io.files import read_bytes
from lambwatch.drivers.file_io.text import (
    DecodedText,
    TextSource,
    decode_sheets,
    get_only_sheet,
    read_sheets,
    split_sheet_name,
)
from lambwatch.drivers.file_io.units import KILONEWTONS
from lambwatch.drivers.formats.channel_names import is_signal_name, is_time_name
from lambwatch.drivers.formats.mts_blocks import is_mts_export
from lambwatch.drivers.formats.options import DEFAULT_OPTIONS, WaveformOptions
from lambwatch.drivers.formats.registry import (
    WaveformFile,
    find_binary_format,
    find_text_format,
    parse_waveform_file,
    parse_waveform_sheets,
)
from lambwatch.drivers.formats.state_columns import COLUMN_NAMES
from lambwatch.drivers.images import IMAGE_SUFFIXES, read_image
from lambwatch.drivers.instron_export import read_export
from lambwatch.drivers.scan_directory import is_directory_or_pattern
from lambwatch.drivers.scan_list import is_scan_list, read_scan_list
from lambwatch.drivers.table import Table, read_table

type FileSummary = dict[str, Any]

_FORCE_WORDS = frozenset({"load", "force", "kraft"})


def summarize_file(
    path: Path, load_column: str | None = None, options: WaveformOptions = DEFAULT_OPTIONS
) -> FileSummary:
    """Return JSON data that describes an image, waveform file, scan list, load frame export or table.

    A directory or glob pattern is described as a scan list. Raises `FormatError`.
    """
    if is_directory_or_pattern(path):
        return _summarize_scan_list(path, options)
    if path.suffix.casefold() in IMAGE_SUFFIXES:
        return _summarize_image(path)
    if split_sheet_name(path)[1] is not None:
        sheets = read_sheets(path)
    elif find_binary_format(raw_bytes := read_bytes(path)):
        return _summarize_waveforms(parse_waveform_file(path, raw_bytes), options)
    else:
        sheets = decode_sheets(path, raw_bytes)
    if not find_text_format(sheets[0]) and (measurement_summary := _summarize_measurements(path)):
        return measurement_summary
    summaries = [
        (sheet, summary) for sheet in sheets if (summary := _summarize_table(sheet, load_column, options))
    ]
    if summaries:
        get_only_sheet([sheet for sheet, _ in summaries])
        return summaries[0][1]
    try:
        return _summarize_waveforms(parse_waveform_sheets(sheets), options)
    except FormatError:
        # A damaged waveform keeps its error, and any other table is described by its columns.
        table = None if find_text_format(sheets[0]) else _read_optional_table(get_only_sheet(sheets))
        if (
            table is None
            or len(table.columns) < 2
            or any(is_signal_name(column.name) or is_time_name(column.name) for column in table.columns)
            or not len(table)
        ):
            raise
        return _summarize_columns(table)


def _summarize_waveforms(file: WaveformFile, options: WaveformOptions) -> FileSummary:
    # No other kind of file needs the signal processing, which is slow to import.
    from lambwatch.daemon.analysis.waveform_summary import summarize_waveforms

    return summarize_waveforms(file, options)


def _summarize_measurements(path: Path) -> FileSummary | None:
    try:
        return summarize_measurement_table(path)
    # A waveform need not be a valid table. Any other file gets the same error again later.
    except FormatError:
        return None


def _summarize_table(
    text: DecodedText, load_column: str | None, options: WaveformOptions
) -> FileSummary | None:
    """Return the summary of a known kind of table, or None if `text` may be a waveform."""
    if is_mts_export(text):
        return _summarize_export(text, load_column) | {"kind": "MTS export"}
    if find_text_format(text) or (table := _read_optional_table(text)) is None:
        return None
    if is_scan_list(text):
        return _summarize_scan_list(text, options)
    if any(column.unit in KILONEWTONS for column in table.columns):
        return _summarize_export(text, load_column)
    # Index, detection and strain tables are validated by the commands that read them.
    if any(table.find_column(*names) for names in (COLUMN_NAMES["crack_mm"], ["x_mm"])):
        return _summarize_columns(table)
    # A load frame's table with a missing or unknown unit gets the export reader's error.
    columns = (*table.columns, *read_table(text, expect=["time"]).columns)
    if any(split_words(column.name) & _FORCE_WORDS for column in columns if column.header[0] != "_"):
        return _summarize_export(text, load_column)
    return None


def _read_optional_table(text: DecodedText) -> Table | None:
    """Return the table in `text`, or None if it has no valid header, as a waveform need not."""
    try:
        return read_table(text)
    except FormatError:
        return None


def _summarize_columns(table: Table) -> FileSummary:
    return {"kind": "table", "rows": len(table), "columns": [column.header for column in table.columns]}


def format_file_summary(summary: FileSummary) -> str:
    """Return one line for each entry of `summary` that is not None."""
    width = max(map(len, summary))
    return "\n".join(
        f"{name:{width}}  {_format_value(value)}" for name, value in summary.items() if value is not None
    )


def _format_value(value: object) -> str:
    match value:
        case dict():
            return " to ".join(map(_format_value, value.values()))
        case list() | tuple():
            return ", ".join(map(_format_value, value)) or "none"
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return f"{value:,.9g}"
    return str(value)


def _compute_range(values: Any) -> dict[str, float] | None:
    """Return the minimum and maximum of the finite values, or None if there are none."""
    array = np.asarray([] if values is None else values, float)
    array = array[np.isfinite(array)]
    return {"min": float(array.min()), "max": float(array.max())} if array.size else None


def _summarize_image(path: Path) -> FileSummary:
    pixels = read_image(path)
    height, width = pixels.shape
    return {
        "kind": "image",
        "width_px": width,
        "height_px": height,
        "bits": 8 * pixels.itemsize,
        "grey": _compute_range(pixels),
    }


def _summarize_scan_list(source: TextSource, options: WaveformOptions) -> FileSummary:
    inspections = read_scan_list(source, options)
    times = [inspection.time for inspection in inspections if inspection.time]
    sizes_mm = [inspection.crack_mm for inspection in inspections if inspection.crack_mm is not None]
    return {
        "kind": "scan list",
        "scans": sum(len(inspection.files) for inspection in inspections),
        "inspections": len(inspections),
        "labelled": len(sizes_mm),
        "crack_mm": _compute_range(sizes_mm),
        "time": {"first": min(times).isoformat(), "last": max(times).isoformat()} if times else None,
        "specimens": sorted({inspection.specimen for inspection in inspections if inspection.specimen}),
    }


def _summarize_export(text: DecodedText, load_column: str | None) -> FileSummary:
    export = read_export(text, load_column=load_column)
    return {
        "kind": "Instron export",
        "rows": export.rows,
        "load_kn": _compute_range(export.load_kn),
        "load_column": export.load_column,
        "load_is_ambiguous": export.load_is_ambiguous,
        "other_load_columns": export.other_load_columns,
        "cycles": _compute_range(export.cycles),
        "time_s": _compute_range(export.time_s),
        "position_mm": _compute_range(export.position_mm),
        "temperature_c": _compute_range(export.temperature_c),
    }
