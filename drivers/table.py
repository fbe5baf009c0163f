"""The reader of delimited text tables, with detection of the separator, header, units and decimal mark."""

import csv
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io import csv_numeric, dates, number_parsing
from lambwatch.drivers.file_io.csv_columns import InvalidCellError, is_missing_value, parse_cells
from lambwatch.drivers.file_io.csv_dialect import (
    MAX_HEADER_CHARACTERS,
    CsvLayout,
    CsvRow,
    detect_layout,
    normalize_name,
    split_rows,
)
from lambwatch.drivers.file_io.csv_rows import (
    TRUNCATED_ROW_MESSAGE,
    get_last_rows,
    is_last_row_truncated,
    quote_cell,
    read_rows,
)
from lambwatch.drivers.file_io.text import DecodedText, TextSource, get_only_sheet, read_sheets
from lambwatch.drivers.file_io.units import CONVERSIONS, normalize_unit, split_unit

MAX_COLUMNS = 2000
_MAX_QUANTITY = 1e15
_MAX_HEADERS_IN_MESSAGE = 20
_MARK_DETECTION_LINE_COUNT = 1000


@dataclass(frozen=True)
class Column:
    """A named column of a table. `index` is zero-based."""

    index: int
    header: str
    """The header as written in the file."""
    name: str
    """The header without its unit."""
    unit: str | None
    """The unit symbol from `units.normalize_unit`, such as ``us``, ``kn`` or ``c``."""
    is_below_1000: bool = False
    """Set by a caller that knows the range, so that ``6.305`` is a decimal if the file does not decide it."""


class Table:
    """A table with named columns. Cells are validated when their column is parsed.

    Row indices are zero-based and exclude the header. Invalid content raises `FormatError`.
    """

    def __init__(self, text: DecodedText, layout: CsvLayout) -> None:
        _check_header_size(text.path, layout.header)
        self.source, self.path = text, text.path
        self.header_line = layout.header.line
        self.columns = _build_columns(layout)
        """The columns that have a header, from left to right."""
        self.preamble = layout.preamble
        """The non-empty rows above the header."""
        self._layout = layout
        self.line_offset = self._body_start_line = (layout.units or layout.header).last_line
        self.has_rows = bool(layout.sample)
        self.used_indices: frozenset[int] | None = None
        """If set before any row is read, only these columns are parsed in bulk. Others are slow to read."""
        self._parent_table: Table | None = None

    def replace_rows(self, lines: list[str], line_offset: int) -> Table:
        """Return a table with this header and the rows in `lines`, for reading a file that grows.

        `line_offset` is the number of lines that precede `lines` in the file.
        """
        return self.replace_body(replace(self.source, content="\n".join(lines)), line_offset)

    def replace_body(self, text: DecodedText, line_offset: int) -> Table:
        """Do what `replace_rows` does, given the rows as one `text`."""
        table = Table(text, self._layout)
        table._parent_table, table._body_start_line, table.line_offset = self, 0, line_offset
        return table

    def __len__(self) -> int:
        return len(self._rows) if self._numeric_body is None else self._numeric_body.row_count

    def find_column(self, *names: str) -> Column | None:
        """Return the column that has one of `names`, or None. Raises `FormatError` if several match.

        Case, spacing and the presence of the unit are ignored.
        """
        keys = {normalize_name(name) for name in names}
        matches = [
            column
            for column in self.columns
            if keys & {normalize_name(column.name), normalize_name(column.name + (column.unit or ""))}
        ]
        if len(matches) > 1:
            raise self.build_header_error(
                f"columns {matches[0].index + 1} ({matches[0].header!r}) and {matches[1].index + 1} "
                f"({matches[1].header!r}) both give {names[0]!r}; keep one"
            )
        return matches[0] if matches else None

    def get_column(self, *names: str) -> Column:
        """Return the column that has one of `names`. Raises `FormatError` unless exactly one matches."""
        if column := self.find_column(*names):
            return column
        raise self.build_header_error(f"no {names[0]!r} column; the columns are {self.format_headers()}")

    def get_cells(self, column: Column | str) -> tuple[str, ...]:
        """Return the cells of `column` as strings, one per row."""
        index = self._resolve_column(column).index
        return tuple(row.cells[index] if index < len(row.cells) else "" for row in self._rows)

    def parse_numbers(
        self, column: Column | str, *, allow_empty: bool = False, whole: bool = False
    ) -> NDArray[np.float64]:
        """Return the cells of `column` as finite numbers, with shape (rows,).

        If `allow_empty` is true, an empty cell or a marker such as ``n/a`` gives NaN. If `whole` is true,
        values must be integers.
        """
        column = self._resolve_column(column)
        if not whole and self._numeric_body and column.index in self._numeric_body.arrow_columns:
            values = self._numeric_body.copy_column(column.index)
            if np.isfinite(values).all() or (allow_empty and not np.isinf(values).any()):
                return values
        cells = self.get_cells(column)

        def get_decimal_marks() -> set[str]:
            if self._file_marks or not column.is_below_1000:
                return self._file_marks
            return {mark for mark in ".," if any(mark in cell for cell in cells)}

        try:
            return parse_cells(cells, column.unit, get_decimal_marks, allow_empty=allow_empty, whole=whole)
        except InvalidCellError as error:
            is_truncated = error.row == len(cells) - 1 and column.index >= len(self._rows[-1].cells)
            raise self.build_cell_error(
                error.row, column, TRUNCATED_ROW_MESSAGE if is_truncated else str(error)
            ) from None

    def parse_quantity(self, column: Column, *, allow_empty: bool = False) -> NDArray[np.float64]:
        """Return the values of `column`, converted from its unit to s, mm, kN or degrees Celsius."""
        if column.unit is None or column.unit not in CONVERSIONS:
            raise self.build_header_error(f"column {column.header!r} gives no known unit")
        values = self.parse_numbers(column, allow_empty=allow_empty)
        self.reject_rows(column, np.abs(values) > _MAX_QUANTITY, "is too large")
        scale, offset = CONVERSIONS[column.unit]
        # Division by 1000 rounds only once, so that 43.5 N gives exactly the float 0.0435 kN.
        if scale < 1:
            values /= 1 / scale
        elif scale > 1:
            values *= scale
        values += offset
        return values

    def parse_times(self, column: Column, clock_column: Column | None = None) -> tuple[datetime | None, ...]:
        """Return the dates in `column` as UTC times, with None for an empty cell.

        `clock_column` holds the time of day, if that is separate. A unit such as ``dd/mm/yyyy`` in the
        header gives the order of an ambiguous date.
        """
        cells = self.get_cells(column)
        if clock_column:
            pairs = zip(cells, self.get_cells(clock_column), strict=True)
            cells = tuple(f"{date} {clock}".strip() if date else "" for date, clock in pairs)
        try:
            return dates.parse_times(cells, column.unit)
        except InvalidCellError as error:
            raise self.build_cell_error(error.row, column, str(error)) from None

    def reject_rows(self, column: Column, is_invalid: NDArray[np.bool_], cause: str) -> None:
        """Raise `FormatError`, with its cell and `cause`, for the first row where `is_invalid` is true."""
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise self.build_cell_error(row, column, f"{quote_cell(self.get_cells(column)[row])} {cause}")

    def check_not_truncated(self) -> None:
        """Raise `FormatError` if a machine-written file ends in the middle of its last row."""
        if not self.source.get_tail(1).endswith(("\n", "\r")):
            separator = self._layout.separator
            rows = get_last_rows(self.source, separator, len(self)) if self._numeric_body else self._rows
            if is_last_row_truncated(rows):
                raise FormatError(f"{self.path}: line {self.get_line_number(-1)}: {TRUNCATED_ROW_MESSAGE}")

    def get_line_number(self, row: int) -> int:
        """Return the one-based line number in the file of the row with index `row`."""
        return self._rows[row].line

    def format_headers(self) -> str:
        """Return the headers as a list that is short enough for an error message."""
        header_list = ", ".join(
            quote_cell(column.header) for column in self.columns[:_MAX_HEADERS_IN_MESSAGE]
        )
        return header_list + (", ..." if len(self.columns) > _MAX_HEADERS_IN_MESSAGE else "")

    def build_cell_error(self, row: int, column: Column, cause: str) -> FormatError:
        """Return an error that names the file, the line of `row`, `column` and `cause`."""
        return FormatError(
            f"{self.path}: line {self.get_line_number(row)}, column {column.header!r}: {cause}"
        )

    def build_header_error(self, cause: str) -> FormatError:
        """Return an error that names the file, the header's line and `cause`."""
        return FormatError(f"{self.path}: line {self.header_line}: {cause}")

    def _resolve_column(self, column: Column | str) -> Column:
        return self.get_column(column) if isinstance(column, str) else column

    @cached_property
    def _file_marks(self) -> set[str]:
        """The decimal marks that the file uses."""
        if self._parent_table is not None and len(self._parent_table._leading_marks) == 1:
            return self._parent_table._leading_marks
        marks = number_parsing.detect_decimal_marks(cell for row in self._rows for cell in row.cells)
        return marks or ({"."} if self._layout.separator in ", " else set())

    @cached_property
    def _leading_marks(self) -> set[str]:
        """The decimal marks in the first rows."""
        lines, separator = (
            islice(self.source.iter_lines(self._body_start_line), _MARK_DETECTION_LINE_COUNT),
            self._layout.separator,
        )
        rows = (row for line in lines for row in split_rows([line], separator))
        return number_parsing.detect_decimal_marks(cell for row in rows for cell in row.cells)

    @cached_property
    def _rows(self) -> list[CsvRow]:
        return read_rows(
            self.path, self.source.iter_lines(self._body_start_line), self._layout, self.line_offset
        )

    @cached_property
    def _numeric_body(self) -> csv_numeric.NumericBody | None:
        """The numeric columns, or None if the body must be parsed cell by cell."""
        min_length = csv_numeric.MIN_TEXT_CHARACTERS
        if not self.has_rows or len(self.source.get_head(min_length)) < min_length:
            return None
        layout, (content, start) = self._layout, self.source.encode_lines(self._body_start_line)
        # A second decimal mark in a later row makes pyarrow reject the body.
        row_marks = (number_parsing.detect_decimal_marks(row.cells) for row in layout.sample)
        marks = next(filter(None, row_marks), set())
        if not marks and layout.separator != ",":
            marks = self._leading_marks
        if not marks and (layout.separator == "," or content.find(b".", start) == content.find(b",", start)):
            marks = {"."}
        if len(marks) != 1:
            return None
        return csv_numeric.parse_numeric_body(content, start, layout, min(marks), self.used_indices)


def read_table(path: TextSource, *, expect: Collection[str] = (), column_names: Sequence[str] = ()) -> Table:
    """Read a text table or a workbook with one header row and an optional row of units below it.

    `expect` lists column names that distinguish the header from title rows, and the table from other
    sheets. If none matches, the header is the text row above the numbers. `column_names` are the headers of
    a file that has only numbers. The table may have no rows. Raises `FormatError` if the file cannot be
    read or has no valid header.
    """
    sheets = read_sheets(path)
    if len(sheets) > 1:
        sheets = tuple(sheet for sheet in sheets if _has_expected_column(sheet, expect)) or sheets
    text = get_only_sheet(sheets)
    layout = _detect_layout(text, expect)
    header = layout.header
    if all(number_parsing.parse_number(cell) is not None for cell in header.cells if cell):
        if not column_names:
            raise FormatError(
                f"{text.path}: line {header.line}: the numbers have no header row that names the columns"
            )
        named_header = CsvRow(header.line, header.line - 1, list(column_names))
        layout = replace(layout, header=named_header, sample=(header, *layout.sample))
    return Table(text, layout)


def find_time_columns(table: Table) -> tuple[Column, ...]:
    """Return the arguments for `Table.parse_times`, or an empty tuple if no column holds dates.

    They are a date column, a time column, or both. A column of durations is not returned.
    """
    columns = [column for column in table.columns if not column.header.startswith("_")]
    date_column, time_column = (
        next(
            (column for column in columns if normalize_name(column.name) in map(normalize_name, names)), None
        )
        for names in (dates.DATE_COLUMN_NAMES, dates.TIME_COLUMN_NAMES)
    )
    if time_column:
        cells = [cell for cell in table.get_cells(time_column) if not is_missing_value(cell)]
        if not all(map(dates.is_elapsed_or_clock_time, cells)):
            return (time_column,)
        if date_column and time_column.unit not in CONVERSIONS and all(":" in cell for cell in cells):
            return date_column, time_column
    return (date_column,) if date_column else ()


def _has_expected_column(text: DecodedText, expect: Collection[str]) -> bool:
    try:
        table = Table(text, _detect_layout(text, expect))
        return any(table.find_column(name) for name in expect)
    except FormatError:
        return False


def _detect_layout(text: DecodedText, expect: Collection[str]) -> CsvLayout:
    try:
        layout = detect_layout(text, expect)
    except csv.Error as error:
        raise FormatError(f"{text.path}: is not a table: {error}") from error
    if layout is None:
        raise FormatError(f"{text.path}: the file is empty except for blank lines")
    return layout


def _check_header_size(path: Path, header: CsvRow) -> None:
    location = f"{path}: line {header.line}"
    if len(header.cells) > MAX_COLUMNS:
        raise FormatError(f"{location}: has more than the limit of {MAX_COLUMNS} columns")
    if max(map(len, header.cells), default=0) > MAX_HEADER_CHARACTERS:
        raise FormatError(
            f"{location}: a header exceeds the limit of {MAX_HEADER_CHARACTERS} characters; check for an "
            "unclosed quote"
        )


def _build_columns(layout: CsvLayout) -> tuple[Column, ...]:
    columns = []
    units = layout.units.cells if layout.units else []
    for index, (header, unit_cell) in enumerate(zip_longest(layout.header.cells, units, fillvalue="")):
        if header:
            name, unit = split_unit(header)
            if declared_unit := normalize_unit(unit_cell.strip("()[]-")):
                # With a row of units, brackets in a header are part of the name.
                name, unit = (name if unit == declared_unit else header), declared_unit
            columns.append(Column(index, header, name, unit))
    return tuple(columns)
