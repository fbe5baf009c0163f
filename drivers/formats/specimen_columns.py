"""Detection of the column that identifies the specimen, for every kind of table."""

import numpy as np

from lambwatch.drivers.file_io import number_parsing
from lambwatch.drivers.file_io.csv_dialect import normalize_name
from lambwatch.drivers.file_io.units import CONVERSIONS
from lambwatch.drivers.formats.state_columns import COLUMN_NAMES
from lambwatch.drivers.table import Column, Table

_SPECIMEN_NOUNS = (
    *("specimen", "sample", "coupon", "panel", "plate", "test", "test piece", "test article", "part"),
    *("serial", "prüfkörper", "éprouvette", "probeta", "provino", "próbka", "试样", "试件", "試験片"),
)
_SUFFIXES = ("", "s", "id", "name", "no", "nr", "num", "number", "label", "code", "ref", "编号")
_SPECIMEN_KEYS = frozenset(normalize_name(noun + suffix) for noun in _SPECIMEN_NOUNS for suffix in _SUFFIXES)


def has_specimen_name(column: Column) -> bool:
    """Return whether the header is a usual name for a specimen and has no '_' prefix."""
    is_ignored = column.header.startswith("_") or column.unit in CONVERSIONS
    return not is_ignored and normalize_name(column.name) in _SPECIMEN_KEYS


def find_specimen_column(table: Table) -> Column | None:
    """Return the 'specimen' column, else one with another usual name that is not a row counter.

    Raises `FormatError` if two such columns group the rows differently.
    """
    if explicit_column := table.find_column(*COLUMN_NAMES["specimen"]):
        return explicit_column
    candidates = [
        column
        for column in table.columns
        if has_specimen_name(column) and any(table.get_cells(column)) and not _is_row_counter(table, column)
    ]
    varying_columns = [column for column in candidates if len(set(table.get_cells(column))) > 1]
    for other_column in varying_columns[1:]:
        first_cells, other_cells = table.get_cells(varying_columns[0]), table.get_cells(other_column)
        pairs = set(zip(first_cells, other_cells, strict=True))
        if not len(pairs) == len(set(first_cells)) == len(set(other_cells)):
            raise table.build_header_error(
                f"columns {varying_columns[0].header!r} and {other_column.header!r} may each identify "
                "the specimen, and they group the rows differently; rename the right one 'specimen'"
            )
    return next(iter(varying_columns or candidates), None)


def _is_row_counter(table: Table, column: Column) -> bool:
    """Return whether the cells are numbers that never repeat, or that increment along with the cycle."""
    values = np.array([number_parsing.parse_number(cell) for cell in table.get_cells(column)], float)
    if len(values) < 2 or np.isnan(values).any():
        return False
    if len(np.unique(values)) == len(values):
        return True
    # A counter that restarts for each specimen. Interleaved specimens would share a cycle or a size.
    if not (cycle_column := table.find_column(*COLUMN_NAMES["cycle"])):
        return False
    is_increment = np.diff(values) == 1
    for state_column in filter(None, (cycle_column, table.find_column(*COLUMN_NAMES["crack_mm"]))):
        cells = np.array(table.get_cells(state_column))
        is_increment &= cells[1:] != cells[:-1]
    return bool(is_increment.mean() > 0.6)
