"""The reader of load frame exports: Instron WaveMatrix and Bluehill, and MTS 793.

Headers can be in any language, so columns are selected by their units.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.csv_dialect import normalize_name, split_words
from lambwatch.drivers.file_io.text import DecodedText, TextSource, read_text
from lambwatch.drivers.file_io.units import CELSIUS, CONVERSIONS, KILONEWTONS, MILLIMETRES, SECONDS
from lambwatch.drivers.formats.mts_blocks import BlockGroup, BlockSplitter, is_mts_export, split_into_runs
from lambwatch.drivers.table import Column, Table, read_table

_EXTREMUM_PATTERN = re.compile(r"(.*):\s*(m[aá]x|maks|mass|m[ií]n)\w*\.?", re.IGNORECASE)
# A cycle count has no unit, but the word for "cycle" has the same root in European languages.
_CYCLE_PATTERN = re.compile(r"[cz][yi][ck]l", re.IGNORECASE)
# MTS controllers count segments, of which a cycle has two.
_SEGMENT_UNITS = ("segment", "segments", "segmente", "segmentos")
# A force channel with one of these words is a controller's internal signal, not a measured load.
_CONTROL_WORDS = frozenset({"command", "cmd", "setpoint", "error", "sollwert", "regelfehler", "consigne"})


@dataclass(frozen=True, eq=False)
class InstronExport:
    """The channels of an export, in the units that the field names give. Absent channels are None."""

    load_kn: NDArray[np.float64]
    """Shape (rows,), or (rows, 2) for a trends file: each cycle's minimum, then its maximum."""
    load_column: str
    """The name of the channel in `load_kn`."""
    other_load_columns: tuple[str, ...]
    """The names of the other force channels."""
    load_is_ambiguous: bool
    """True if the file has several measured force channels and the first was selected by default."""
    cycles: NDArray[np.float64] | None
    time_s: NDArray[np.float64] | None
    position_mm: NDArray[np.float64] | None
    """The first length channel, with shape (rows,) or (rows, 2) like `load_kn`."""
    temperature_c: NDArray[np.float64] | None

    @property
    def rows(self) -> int:
        return len(self.load_kn)


def read_export(path: TextSource, *, load_column: str | None = None) -> InstronExport:
    """Read an export. Raises `FormatError` if it is invalid or has no matching load column.

    `load_column` is a channel name, as in `InstronExport.other_load_columns`, or a complete header. The
    default is the first force channel that is not a command. The blocks of an MTS file that have that
    channel are joined in file order, with NaN for a channel that only some of them have.
    """
    text = read_text(path)
    if is_mts_export(text):
        return _read_mts_export(text, load_column)
    table = read_table(text)
    _declare_used_columns(table, select_load_channel(table, load_column)[0])
    if not len(table):
        raise FormatError(f"{table.path}: no rows under the header; the file is truncated")
    table.check_not_truncated()
    return parse_export_table(table, load_column)


def select_load_channel(table: Table, load_column: str | None) -> tuple[str, tuple[str, ...]]:
    """Return the name of the force channel `load_column`, or of the first, and the names of the others."""
    load_channels = _find_channels(table, KILONEWTONS)
    if not load_channels:
        raise table.build_header_error(
            f"no load column: none is in N, kN, lbf, kip or kgf; the columns are {table.format_headers()}"
        )
    selected_name = (
        min(load_channels, key=_is_control_signal)
        if load_column is None
        else _find_named_channel(table, load_channels, load_column)
    )
    return selected_name, tuple(name for name in load_channels if name != selected_name)


def check_load_is_unique(table: Table) -> None:
    """Raise `FormatError` if `table` has several measured force channels."""
    selected_name, other_names = select_load_channel(table, None)
    if not all(map(_is_control_signal, other_names)):
        channel_list = ", ".join(map(repr, (selected_name, *other_names)))
        raise table.build_header_error(
            f"several columns contain a force; set load_column to one of {channel_list}"
        )


def select_mts_groups(groups: Sequence[BlockGroup], load_column: str | None) -> list[BlockGroup]:
    """Return the groups that have the force channel `load_column`, or that have any if it is None."""
    is_selected = {}
    for table in {group.header_table for group in groups}:
        try:
            is_selected[table] = bool(select_load_channel(table, load_column))
        except FormatError:
            is_selected[table] = False
    return [group for group in groups if is_selected[group.header_table]]


def add_stored_cycles(export: InstronExport, group: BlockGroup, table: Table) -> InstronExport:
    """Return `export`, which was parsed from `table`, with the cycles of its block headers if it has none."""
    return replace(export, cycles=group.get_stored_cycles(table)) if export.cycles is None else export


def is_cycle_column(column: Column) -> bool:
    """Return whether the header of `column` denotes a cycle count."""
    if column.unit in _SEGMENT_UNITS:
        return True
    # A unit such as mm/cycle is a rate.
    is_count = column.unit not in CONVERSIONS and "/" not in (column.unit or "")
    return is_count and bool(_CYCLE_PATTERN.search(f"{column.name} {column.unit or ''}"))


def parse_export_table(
    table: Table, load_column: str | None, previous_cycle: float | None = 0
) -> InstronExport:
    """Convert `table` to an `InstronExport`.

    `previous_cycle` is the count before the table's first row. It is None for an MTS file, whose counts have
    no thousands separator, and may be halves.
    """
    selected_name, other_names = select_load_channel(table, load_column)
    return InstronExport(
        load_kn=_parse_channel(table, _find_channels(table, KILONEWTONS)[selected_name], allow_empty=False),
        load_column=selected_name,
        other_load_columns=other_names,
        load_is_ambiguous=load_column is None and not all(map(_is_control_signal, other_names)),
        cycles=_parse_cycles(table, previous_cycle),
        time_s=_parse_first_channel(table, SECONDS),
        position_mm=_parse_first_channel(table, MILLIMETRES),
        temperature_c=_parse_first_channel(table, CELSIUS),
    )


def _read_mts_export(text: DecodedText, load_column: str | None) -> InstronExport:
    all_groups, errors = BlockSplitter(text.path).split_lines(split_into_runs(text))
    if errors or not all_groups:
        raise FormatError(errors[0] if errors else f"{text.path}: the MTS file has no block of samples")
    first_group = (select_mts_groups(all_groups, load_column) or all_groups)[0]
    selected_name = select_load_channel(first_group.header_table, load_column)[0]
    parts = []
    for group in select_mts_groups(all_groups, selected_name):
        table = group.header_table.replace_body(group.join_lines(text), group.line_offset)
        _declare_used_columns(table, selected_name)
        if group is all_groups[-1]:
            table.check_not_truncated()
        parts.append(add_stored_cycles(parse_export_table(table, selected_name, None), group, table))
    tables = dict.fromkeys(group.header_table for group in all_groups)
    names = dict.fromkeys(name for table in tables for name in _find_channels(table, KILONEWTONS))
    other_names = tuple(name for name in names if name != selected_name)

    def join_channel(field_name: str) -> Any:
        arrays = [getattr(part, field_name) for part in parts]
        if all(array is None for array in arrays):
            return None
        arrays = [
            np.full(part.rows, np.nan) if array is None else array
            for part, array in zip(parts, arrays, strict=True)
        ]
        if len({array.shape[1:] for array in arrays}) > 1:
            raise FormatError(f"{text.path}: only some blocks give {field_name} as a minimum and a maximum")
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    return InstronExport(
        load_column=selected_name,
        other_load_columns=other_names,
        load_is_ambiguous=load_column is None and not all(map(_is_control_signal, other_names)),
        **{
            name: join_channel(name)
            for name in ("load_kn", "cycles", "time_s", "position_mm", "temperature_c")
        },
    )


def _declare_used_columns(table: Table, load_name: str) -> None:
    """Restrict the bulk parsing of `table` to the columns that `parse_export_table` reads."""
    columns = [
        *filter(is_cycle_column, table.columns),
        *_find_channels(table, KILONEWTONS).get(load_name, []),
    ]
    for units in (SECONDS, MILLIMETRES, CELSIUS):
        columns += _find_first_channel(table, units)
    table.used_indices = frozenset(column.index for column in columns)


def _is_control_signal(channel_name: str) -> bool:
    return bool(split_words(channel_name) & _CONTROL_WORDS)


def _find_channels(table: Table, units: Collection[str]) -> dict[str, list[Column]]:
    """Return the channels in `units` by name: one column each, or a trends file's minimum and maximum."""
    channels: dict[str, list[Column]] = {}
    extremum_channels: dict[str, list[Column]] = {}
    for column in table.columns:
        if column.unit not in units:
            continue
        if match := _EXTREMUM_PATTERN.fullmatch(column.name):
            pair = extremum_channels.setdefault(match[1].strip(), [])
            pair.insert(len(pair) if match[2].casefold().startswith(("ma", "má")) else 0, column)
        else:
            name = column.name if column.name not in channels else f"{column.name} {column.index + 1}"
            channels[name] = [column]
    # The mean or amplitude of a channel is not a separate channel.
    independent_channels = {
        name: columns
        for name, columns in channels.items()
        if name.rpartition(":")[0] not in extremum_channels
    }
    return extremum_channels | {
        name: columns for name, columns in independent_channels.items() if name not in extremum_channels
    }


def _find_named_channel(table: Table, load_channels: dict[str, list[Column]], requested_name: str) -> str:
    for name, columns in load_channels.items():
        if normalize_name(requested_name) in (
            normalize_name(name),
            *(normalize_name(column.header) for column in columns),
        ):
            return name
    raise table.build_header_error(
        f"no load column {requested_name!r}; the file has {', '.join(map(repr, load_channels))}"
    )


def _parse_cycles(table: Table, previous_cycle: float | None) -> NDArray[np.float64] | None:
    column = next(filter(is_cycle_column, table.columns), None)
    if column is None:
        return None
    counts = table.parse_numbers(column, allow_empty=True)
    if column.unit in _SEGMENT_UNITS:
        return counts // 2
    if previous_cycle is None:
        return counts
    # A decrease may be thousands misread as decimals, which only the slower integer parsing detects.
    has_decrease = (np.diff(counts, prepend=previous_cycle) < 0).any()
    return table.parse_numbers(column, allow_empty=True, whole=True) if has_decrease else counts


def _find_first_channel(table: Table, units: Collection[str]) -> list[Column]:
    """Return the columns of the first measured channel in `units`, or an empty list."""
    channels = _find_channels(table, units)
    return channels[min(channels, key=_is_control_signal)] if channels else []


def _parse_first_channel(table: Table, units: Collection[str]) -> NDArray[np.float64] | None:
    columns = _find_first_channel(table, units)
    return _parse_channel(table, columns, allow_empty=True) if columns else None


def _parse_channel(table: Table, columns: list[Column], *, allow_empty: bool) -> NDArray[np.float64]:
    values = [table.parse_quantity(column, allow_empty=allow_empty) for column in columns]
    return values[0] if len(values) == 1 else np.column_stack(values)
