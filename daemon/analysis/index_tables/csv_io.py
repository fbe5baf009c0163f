"""Reads and writes tables of indices as CSV files."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lambwatch.daemon.analysis.index_tables.grouping import (
    assign_group_ids,
    assign_levels,
    assign_load_levels,
)
from lambwatch.daemon.analysis.index_tables.index_columns import (
    INDEX_PREFIX,
    get_text_exclusion,
    get_value_exclusion,
    has_index_name,
)
from lambwatch.daemon.analysis.index_tables.index_method import METHOD_HEADER
from lambwatch.daemon.analysis.index_tables.table import IndexTable, format_names, format_names_by_reason
from lambwatch.daemon.common.output_files import unescape_formula, write_csv
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.csv_dialect import normalize_name
from lambwatch.drivers.formats.specimen_columns import find_specimen_column
from lambwatch.drivers.formats.specimen_pooling import (
    RowStates,
    check_cycle_restarts,
    check_grouping_columns,
    check_size_conflicts,
)
from lambwatch.drivers.formats.state_columns import (
    COLUMN_NAMES,
    read_quantity,
    read_specimens,
    reject_totals_row,
)
from lambwatch.drivers.table import Column, Table, read_table
from lambwatch.models.array_types import Bools

MAX_INDICES = 256
MAX_ROWS = 200_000
MAX_ABSOLUTE_VALUE = 1e30

# The accepted headers of each column that describes a row instead of holding an index.
_METADATA_HEADERS = COLUMN_NAMES | {"fidelity": ("fidelity",)}
_NUMERIC_LABELS = ("cycle", "crack_mm", "crack_sd_mm", "load_kn")
_HIGH_FIDELITY_WORDS = ("high", "hf", "experiment", "experimental", "measured")
_LOW_FIDELITY_WORDS = ("low", "lf", "simulation", "simulated", "reconstructed")
_MIN_MISSPELLING_SIMILARITY = 0.8


def read_index_table(
    path: Path, low_fidelity_path: Path | None = None, *, index_names: Collection[str] = ()
) -> IndexTable:
    """Read a table, and append every row of `low_fidelity_path` as a low-fidelity row.

    Columns in `index_names`, such as those of a fitted model, are indices whatever their values. Raises
    `FormatError` for an invalid file, and `InputError` if the two files share no index.
    """
    table = _read_file(path, index_names, is_low_fidelity=False)
    if low_fidelity_path is None:
        return table
    return table.with_low_fidelity_rows(
        _read_file(low_fidelity_path, table.index_names, is_low_fidelity=True)
    )


def write_index_table(path: Path, table: IndexTable) -> None:
    """Write `table` atomically, without its empty label columns. Indices have 7 significant digits."""
    columns = {"specimen": table.specimen.tolist()} if (table.specimen != "").any() else {}
    if table.is_low_fidelity.any():
        columns["fidelity"] = np.where(table.is_low_fidelity, "low", "high").tolist()
    for label_name in _NUMERIC_LABELS:
        if np.isfinite(label_values := getattr(table, label_name)).any():
            columns[label_name] = label_values.tolist()
    if (table.method != "").any():
        columns[METHOD_HEADER] = table.method.tolist()
    index_columns = [[float(f"{value:.7g}") for value in column] for column in table.values.T]
    write_csv(path, [*columns, *table.index_names], zip(*columns.values(), *index_columns, strict=True))


def format_exclusions(table: IndexTable) -> list[str]:
    """Return one line for each reason why columns were not read as indices."""
    headers_by_reason = format_names_by_reason(table.excluded_columns)
    return [f"excluded ({reason}): {headers}" for reason, headers in headers_by_reason.items()]


def _read_file(path: Path, index_names: Collection[str], *, is_low_fidelity: bool) -> IndexTable:
    source = read_table(path, expect=[header for headers in _METADATA_HEADERS.values() for header in headers])
    metadata = {
        name: column
        for name, headers in _METADATA_HEADERS.items()
        if (column := source.find_column(*headers))
    }
    if not len(source):
        raise FormatError(f"{path}: has no rows under the header")
    has_explicit_specimens = "specimen" in metadata
    if specimen_column := find_specimen_column(source):
        metadata["specimen"] = specimen_column
    if method_column := next((column for column in source.columns if column.header == METHOD_HEADER), None):
        metadata[METHOD_HEADER] = method_column
    data_columns = [column for column in source.columns if column not in metadata.values()]
    if len(source) > MAX_ROWS or len(data_columns) > MAX_INDICES:
        raise FormatError(
            f"{path}: has {len(source):,} rows and {len(data_columns)} data columns; "
            f"the limits are {MAX_ROWS:,} rows and {MAX_INDICES} indices"
        )

    requested_names = set(map(normalize_name, index_names))
    requested_columns = {
        column
        for column in data_columns
        if normalize_name(column.header) in requested_names and not column.header.startswith("_")
    }
    exclusions = {
        column: reason
        for column in data_columns
        if column not in requested_columns and (reason := get_text_exclusion(source, column))
    }
    if not (candidates := [column for column in data_columns if column not in exclusions]):
        raise _build_no_index_error(source, metadata, exclusions)
    _validate_index_headers(source, candidates, metadata)
    reject_totals_row(source, metadata.get("specimen"))
    table = _parse_columns(source, metadata, candidates)

    exclusions |= _find_numeric_exclusions(table, candidates, requested_columns)
    if not (index_columns := [column for column in candidates if column not in exclusions]):
        raise _build_no_index_error(source, metadata, exclusions)
    if not is_low_fidelity and not has_explicit_specimens and len(np.unique(table.specimen)) < 2:
        _check_single_specimen(source, [*metadata.values(), *index_columns], table)
    return replace(
        table.select_indices([column.header for column in index_columns]),
        excluded_columns={
            column.header: exclusions[column] for column in data_columns if column in exclusions
        },
    )


def _parse_columns(
    source: Table, metadata: Mapping[str, Column], index_columns: Sequence[Column]
) -> IndexTable:
    values = np.column_stack([source.parse_numbers(column, allow_empty=True) for column in index_columns])
    for column, column_values in zip(index_columns, values.T, strict=True):
        source.reject_rows(
            column,
            np.abs(column_values) > MAX_ABSOLUTE_VALUE,
            f"is too large (the limit is {MAX_ABSOLUTE_VALUE:g}); leave a missing index empty",
        )
    return IndexTable.from_columns(
        str(source.path),
        [column.header for column in index_columns],
        values,
        **{name: read_quantity(source, name, metadata.get(name)) for name in _NUMERIC_LABELS},
        specimen=[unescape_formula(name or "") for name in read_specimens(source, metadata.get("specimen"))],
        is_low_fidelity=_parse_is_low_fidelity(source, metadata["fidelity"])
        if "fidelity" in metadata
        else False,
        method=source.get_cells(metadata[METHOD_HEADER]) if METHOD_HEADER in metadata else "",
        line_number=[source.get_line_number(row) for row in range(len(source))],
    )


def _parse_is_low_fidelity(source: Table, column: Column) -> Bools:
    words = [cell.casefold() for cell in source.get_cells(column)]
    is_valid = np.isin(words, _HIGH_FIDELITY_WORDS + _LOW_FIDELITY_WORDS)
    source.reject_rows(column, ~is_valid, "is neither 'high' nor 'low'")
    return np.isin(words, _LOW_FIDELITY_WORDS)


def _find_numeric_exclusions(
    table: IndexTable, columns: Sequence[Column], requested_columns: Collection[Column]
) -> dict[Column, str]:
    """Return the reason for each of `columns`, the indices of `table`, that is not used as an index.

    Values alone cannot distinguish a drifting condition from an index. So if a varying column has an index
    name or is in `requested_columns`, all other columns are excluded.
    """
    specimen_ids = assign_group_ids(table.specimen, table.is_low_fidelity)
    state_ids = assign_group_ids(
        specimen_ids, assign_levels(table.crack_mm), assign_load_levels(table.load_kn)
    )
    # Simulated rows have no noise, and unlabelled rows are not known to be replicates.
    is_labelled = np.isfinite(table.get_state_values(table.get_default_target())) & ~table.is_low_fidelity
    state_ids = np.where(is_labelled, state_ids, -1 - np.arange(len(table)))
    values_by_column = dict(zip(columns, table.values.T, strict=True))
    named_columns = {column for column in columns if column in requested_columns or has_index_name(column)}
    has_named_index = any(
        len(np.unique(values[np.isfinite(values)])) > 1
        for column, values in values_by_column.items()
        if column in named_columns
    )
    default_reason = "not named as an index, unlike other columns" if has_named_index else None
    exclusions = {}
    for column, values in values_by_column.items():
        if column in named_columns:
            continue
        if reason := get_value_exclusion(values, state_ids, specimen_ids) or default_reason:
            exclusions[column] = reason
    return exclusions


def _validate_index_headers(
    source: Table, index_columns: Sequence[Column], metadata: Mapping[str, Column]
) -> None:
    """Raise `FormatError` for a duplicate header, or one that resembles a missing metadata column."""
    missing_metadata = {
        normalize_name(header): name
        for name, headers in _METADATA_HEADERS.items()
        if name not in metadata
        for header in headers
    }
    columns_by_header: dict[str, Column] = {}
    for column in index_columns:
        if (
            first_column := columns_by_header.setdefault(normalize_name(column.header), column)
        ) is not column:
            raise source.build_header_error(
                f"columns {first_column.index + 1} and {column.index + 1} are both named {column.header!r}"
            )
        # A misspelt label column would become an index that predicts the label perfectly.
        name = normalize_name(column.name)
        similar_headers = difflib.get_close_matches(
            name, missing_metadata, cutoff=_MIN_MISSPELLING_SIMILARITY
        )
        if column.unit and not name.startswith("index"):
            similar_headers += [header for header in missing_metadata if header in name]
        if similar_headers:
            raise source.build_header_error(
                f"column {column.header!r} would be read as an index; rename it "
                f"{missing_metadata[similar_headers[0]]!r} if it holds that quantity, or start its name "
                f"with '_' to exclude it or with {INDEX_PREFIX!r} to use it as an index"
            )


def _check_single_specimen(source: Table, recognized_columns: list[Column], table: IndexTable) -> None:
    """Raise `FormatError` if the high-fidelity rows appear to come from several specimens."""
    states = RowStates(table.cycle, table.crack_mm, table.crack_sd_mm, table.load_kn)
    measured_rows = np.flatnonzero(~table.is_low_fidelity)
    check_grouping_columns(source, recognized_columns, states, measured_rows)
    check_cycle_restarts(source, states, measured_rows)
    # Machined notches of different sizes all have the same cycle count, which is no conflict.
    if assign_levels(table.cycle).max() > 0:
        check_size_conflicts(source, states, measured_rows)


def _build_no_index_error(
    source: Table, metadata: Mapping[str, Column], exclusions: Mapping[Column, str]
) -> FormatError:
    message = f"no column holds an index; the columns are {source.format_headers()}"
    if "file" in metadata:
        message += "; `lambwatch indices` computes a table from a scan list"
    elif exclusions:
        reasons = format_names([f"{column.header!r} ({reason})" for column, reason in exclusions.items()])
        message += f"; excluded: {reasons}; start a column's name with {INDEX_PREFIX!r} if it is an index"
    return source.build_header_error(message)
