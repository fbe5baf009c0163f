"""Parsing of the numeric columns of a large table body with pyarrow."""

import os
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.file_io import number_parsing
from lambwatch.drivers.file_io.csv_dialect import CsvLayout

MIN_TEXT_CHARACTERS = 8000
"""A smaller table is parsed cell by cell, which takes less time than importing pyarrow."""
_NULL_CELLS = ("", "nan", "NaN", "NAN", "n/a", "N/A", "#N/A", "NA", "-")
_FIRST_LINE = re.compile(rb"[\r\n]*([^\r\n]*)")
_QUOTED_CELL = re.compile(rb'"[^"]*"')
_GROUP_DIGITS = 3
_BLOCK_BYTES = 2**18
_GROUPING_BLOCK_BYTES, _MAX_THREAD_COUNT = 2**20, 4
_PADDING = b"\n" * 8

type _Bytes = bytes | bytearray


@dataclass(frozen=True)
class NumericBody:
    """The numeric columns of a table body."""

    row_count: int
    arrow_columns: dict[int, Any]
    """Arrow float64 columns by index. Text columns are absent."""

    def copy_column(self, index: int) -> NDArray[np.float64]:
        """Return a column with NaN for each missing value. Arrow's `to_numpy` would import pandas."""
        parts = [np.empty(0)]
        for chunk in filter(len, self.arrow_columns[index].chunks):
            validity_buffer, value_buffer = chunk.buffers()
            values = np.frombuffer(value_buffer, np.float64, len(chunk))
            if chunk.null_count:
                is_valid = np.unpackbits(np.frombuffer(validity_buffer, np.uint8), bitorder="little")
                values = np.where(is_valid[: len(chunk)], values, np.nan)
            parts.append(values)
        return np.concatenate(parts)


def parse_numeric_body(
    content: bytes,
    start: int,
    layout: CsvLayout,
    decimal_mark: str,
    used_indices: Collection[int] | None = None,
) -> NumericBody | None:
    """Parse the named columns that are numeric in `layout.sample`. The body is ``content[start:]``.

    Columns that are not in `used_indices`, if given, may be omitted. Returns None if the body must be parsed
    cell by cell, which also locates an invalid cell.
    """
    header_cells = layout.header.cells
    indices = [index for index, name in enumerate(header_cells) if name and _is_numeric_column(layout, index)]
    # With quotes, an omitted column would need a check of the row count that costs more than it saves.
    if used_indices is not None and content.find(b'"', start) < 0:
        indices = [index for index in indices if index in used_indices]
    if not indices:
        return None
    separator = layout.separator
    if separator == " ":
        lines = content[start:].splitlines()
        content, start, separator = b"\n".join(b"\t".join(line.split()) for line in lines), 0, "\t"
    for body, body_start in _iter_body_forms(content, start, separator, decimal_mark, layout):
        table = _read_arrow_table(body, body_start, separator, decimal_mark, len(header_cells), indices)
        if table is not None:
            result = NumericBody(table.num_rows, {index: table[str(index)] for index in indices})
            has_text_columns = len(indices) < len(header_cells)
            return result if _has_exact_rows(result, body, body_start, has_text_columns) else None
    return None


def _is_numeric_column(layout: CsvLayout, index: int) -> bool:
    """Return whether the first non-empty sample cell of the column, if any, is a number."""
    cells = (row.cells[index] for row in layout.sample if index < len(row.cells))
    first_cell = next((cell for cell in cells if cell not in _NULL_CELLS), "0")
    return number_parsing.parse_number(first_cell) is not None


def _iter_body_forms(
    content: bytes, start: int, separator: str, decimal_mark: str, layout: CsvLayout
) -> Iterator[tuple[_Bytes, int]]:
    """Yield the body and its start index, then with more of the syntax removed that pyarrow rejects."""
    thousands_separator = number_parsing.OTHER_MARK[decimal_mark]
    if not any(
        thousands_separator in cell and decimal_mark in cell for row in layout.sample for cell in row.cells
    ):
        yield content, start
    body = _remove_thousands_separators(content, start, separator, decimal_mark)
    yield body, 0
    padding = f"{separator} ".encode()
    yield b"\n".join(line.rstrip(padding) for line in body.splitlines()), 0


def _read_arrow_table(
    content: _Bytes, start: int, separator: str, decimal_mark: str, header_width: int, indices: list[int]
) -> Any:
    """Return an Arrow table whose columns are named by index, or None if a row or cell is invalid."""
    import pyarrow
    from pyarrow import csv

    first_line = next(_FIRST_LINE.finditer(content, start))[1]
    width = _QUOTED_CELL.sub(b"", first_line).count(separator.encode()) + 1
    column_types = {str(index): pyarrow.float64() for index in indices}
    # A cell to the right of the header must be empty.
    column_types |= {str(index): pyarrow.null() for index in range(header_width, width)}
    try:
        return csv.read_csv(
            pyarrow.BufferReader(pyarrow.py_buffer(content)[start:]),
            csv.ReadOptions(block_size=_BLOCK_BYTES, column_names=list(map(str, range(width)))),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(
                column_types=column_types,
                include_columns=list(column_types),
                include_missing_columns=True,
                null_values=_NULL_CELLS,
                decimal_point=decimal_mark,
            ),
        )
    except pyarrow.ArrowInvalid:
        return None


def _has_exact_rows(body: NumericBody, content: _Bytes, start: int, has_text_columns: bool) -> bool:
    """Return whether `body` has the rows that the cell-by-cell parser finds in ``content[start:]``."""
    # A comment, or rows that an unclosed quote merges, could pass as a cell of a text column.
    if has_text_columns and content.find(b"#", start) >= 0:
        return False
    if content.find(b'"', start) >= 0:
        if has_text_columns and body.row_count != sum(map(bool, content[start:].splitlines())):
            return False
        if content[-_BLOCK_BYTES:].rstrip().rpartition(b"\n")[2].count(b'"') % 2:
            return False
    if not all(column.null_count for column in body.arrow_columns.values()):
        return True
    # A row with no number is either empty, and so skipped, or holds text.
    return not np.logical_and.reduce(
        [np.isnan(body.copy_column(index)) for index in body.arrow_columns]
    ).any()


def _remove_thousands_separators(content: bytes, start: int, separator: str, decimal_mark: str) -> bytearray:
    """Return ``content[start:]`` between line ends, with numbers such as ``1,234.5`` changed to ``01234.5``.

    The leading zero keeps every other byte at its index, which is several times faster than a deletion.
    """
    thousands_separator = number_parsing.OTHER_MARK[decimal_mark]
    # Where the comma also separates cells, only a quoted number can contain one.
    cell_starts = b'"' if separator == thousands_separator else f'"\r\n {separator}'.encode()
    body = bytearray().join([_PADDING, memoryview(content)[start:], _PADDING])
    codes, mark_offset = np.frombuffer(body, np.uint8), _GROUP_DIGITS + 1

    def process_block(block_start: int) -> None:
        block = codes[block_start : block_start + _GROUPING_BLOCK_BYTES + mark_offset]
        indices = np.flatnonzero(
            (block[:-mark_offset] == ord(thousands_separator)) & (block[mark_offset:] == ord(decimal_mark))
        )
        # Row k of `before` is k + 1 bytes before each separator: up to three digits, a sign and a cell start.
        before = np.array([codes[block_start - k :].take(indices) for k in range(1, _GROUP_DIGITS + 3)])
        after = np.array([block[k:].take(indices) for k in range(1, mark_offset)])
        starts_cell = reduce(np.logical_or, (before == code for code in cell_starts))
        precedes_number = starts_cell[:-1] | (starts_cell[1:] & (before[:-1] == ord("-")))
        has_digits = _is_digit(after).all(axis=0)
        for digit_count in range(1, _GROUP_DIGITS + 1):
            first_digit = before[digit_count - 1]
            has_digits &= _is_digit(first_digit)
            matches = indices.compress(has_digits & (first_digit != ord("0")) & precedes_number[digit_count])
            for offset in range(block_start, block_start - digit_count, -1):
                codes[offset:][matches] = codes[offset - 1 :].take(matches)
            codes[block_start - digit_count :][matches] = ord("0")

    # A block rewrites only the numbers whose separators it contains, and numpy releases the GIL.
    with ThreadPoolExecutor(min(os.process_cpu_count() or 1, _MAX_THREAD_COUNT)) as thread_pool:
        block_starts = range(len(_PADDING), len(codes) - len(_PADDING), _GROUPING_BLOCK_BYTES)
        list(thread_pool.map(process_block, block_starts))
    return body


def _is_digit(codes: NDArray[np.uint8]) -> NDArray[np.bool_]:
    return codes - np.uint8(ord("0")) < 10
