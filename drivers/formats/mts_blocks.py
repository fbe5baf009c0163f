"""Splits an MTS 793 (MultiPurpose or Basic TestWare) data file into tables.

The controller appends a block whenever an acquisition buffer fills: a title line, optional lines such as
``Stored at: 50 cycle``, a row of channel names, a row of units, and the samples. Acquisitions with different
channels may share one file, and blocks of operator information have no samples.
"""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.csv_dialect import MAX_HEADER_CHARACTERS, CsvLayout, split_rows
from lambwatch.drivers.file_io.text import MAX_LINE_CHARACTERS, DecodedText
from lambwatch.drivers.table import MAX_COLUMNS, Table

MAX_CHANNEL_SETS = 100
_SIGNATURE_SEARCH_CHARACTERS = 4096
_SIGNATURE = re.compile(r'^[\ufeff" \t,;]*(MTS793\W|(Data|Cyclic) Acquisition\W.*Time:)', re.I | re.M)
_SEPARATORS = "\t;|, "
_BLANK_CHARACTERS = f'{_SEPARATORS}"'
_NUMBER_START_CHARACTERS = frozenset("-0123456789")
_NUMERIC_LINE = re.compile(r'[\s",;|]*[-+\N{MINUS SIGN}]?[.,]?\d')
# Titles are localised, but each has a label such as "Time:" or "Zeit:" and then the test time.
_TITLE = re.compile(r':[\s",;|]+\d')
_STORED_COUNT = re.compile(r':[\s",;|]+(\d{1,15})[\s",;|]+(?:([cz][yi][ck]l)|segment)', re.IGNORECASE)
_SAMPLE_LINE_COUNT = 100
_IS_NUMBER_START = np.array([chr(code) in _NUMBER_START_CHARACTERS for code in range(256)])
_LINES_BEFORE_RUN = 11
_SCAN_BYTES = 2**18


class SampleRun(NamedTuple):
    """Consecutive lines that start like a number, as a view of the file's bytes with no last line end."""

    data: memoryview
    line_count: int


@dataclass
class BlockGroup:
    """The samples of consecutive blocks that have the same channels."""

    header_table: Table
    """The channels. Groups with the same channels share this object."""
    line_offset: int
    """The number of lines that precede `lines` in the file."""
    lines: list[str] = field(default_factory=list)
    """The file's lines, in which those that are not samples are empty. It omits those of `runs`."""
    runs: dict[int, SampleRun] = field(default_factory=dict)
    """Each run, by the index in `lines` of the sample line that it follows."""
    stored_cycles: dict[int, float] = field(default_factory=dict)
    """The cycle in each block's header, or NaN, by the block's line offset in the file."""

    def join_lines(self, file_text: DecodedText) -> DecodedText:
        """Return `lines` and `runs` as one text. `file_text` was the argument of `split_into_runs`."""
        parts: list[bytes | memoryview] = []
        start = 0
        for index, run in self.runs.items():
            parts += ["\n".join(self.lines[start : index + 1]).encode(file_text.byte_encoding), run.data]
            start = index + 1
        if remaining_lines := self.lines[start:]:
            parts.append("\n".join(remaining_lines).encode(file_text.byte_encoding))
        return file_text.replace_bytes(b"\n".join(parts))

    def get_stored_cycles(self, table: Table) -> NDArray[np.float64] | None:
        """Return the block's cycle for each row of `table`, a part of `lines`, or None if none is stated."""
        cycles = np.array(list(self.stored_cycles.values()))
        if np.isnan(cycles).all():
            return None
        start = table.line_offset - self.line_offset
        line_counts = np.ones(len(self.lines), int)
        for index, run in self.runs.items():
            line_counts[index] += run.line_count
        is_sample = np.repeat(list(map(bool, self.lines)), line_counts)
        line_indices = np.flatnonzero(is_sample[start:])[: len(table)] + table.line_offset
        return cycles[np.searchsorted(list(self.stored_cycles), line_indices, side="right") - 1]


def is_mts_export(text: DecodedText) -> bool:
    """Return whether `text` starts with the signature of MTS 793, or with one of its block titles."""
    return bool(_SIGNATURE.search(text.get_head(_SIGNATURE_SEARCH_CHARACTERS).replace("\r", "\n")))


def split_into_runs(text: DecodedText) -> Sequence[str | SampleRun]:
    """Return the lines of `text` for `BlockSplitter`, with most of each block's samples as one item.

    Handling each line of a large file in Python would take longer than parsing its numbers.
    """
    content, start = text.encode_lines(0)
    view, items = memoryview(content), list[str | SampleRun]()
    codes = np.frombuffer(content, np.uint8)
    line_ends = np.concatenate(
        [
            *(
                np.flatnonzero(codes[offset : offset + _SCAN_BYTES] == ord("\n")) + offset
                for offset in range(0, len(codes), _SCAN_BYTES)
            ),
            [len(codes)],
        ]
    )
    first_codes = codes.take(np.append(start, line_ends[:-1] + 1), mode="clip")
    is_other_line = np.append(~_IS_NUMBER_START[first_codes], True)
    # Each range of sample lines lies between two other lines, or an end of the file.
    bounds = np.append(-1, np.flatnonzero(is_other_line))
    is_long = np.diff(bounds) > _LINES_BEFORE_RUN + 1

    def add_lines(end: int) -> bool:
        section = str(view[start:end], text.byte_encoding).replace("\r\n", "\n").removesuffix("\r")
        lines = section.split("\n")
        items.extend(lines)
        return "\r" not in section and max(map(len, lines)) <= MAX_LINE_CHARACTERS

    is_regular = True
    for previous_index, end_index in zip(
        bounds[:-1][is_long].tolist(), bounds[1:][is_long].tolist(), strict=True
    ):
        last_single_index = previous_index + _LINES_BEFORE_RUN
        lines_end, run_end = int(line_ends[last_single_index]), int(line_ends[end_index - 1])
        is_regular &= add_lines(lines_end)
        data = view[lines_end + 1 : run_end - (content[run_end - 1] == ord("\r"))]
        items.append(SampleRun(data, end_index - 1 - last_single_index))
        start = run_end + 1
    if start <= len(content):
        is_regular &= add_lines(len(content))
    # `iter_lines` also splits at a single CR, and reports a line that is too long.
    return items if is_regular else list(text.iter_lines())


class BlockSplitter:
    """Splits the lines of the file `path`, which may arrive in any number of parts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._line_count = 0
        self._header_tables: dict[tuple[tuple[str, ...], ...], Table] = {}
        self._header_table: Table | None = None
        """The channels of the current block, or None inside a block's header."""
        self._header_lines: list[tuple[int, str]] = []
        """The offsets and text of the last two lines of the current header."""
        self._last_header: tuple[str, str, Table] | None = None
        """The newest distinct lines of names and units, and their table. Most blocks repeat them."""
        self._stored_cycle = math.nan
        self._is_after_blank_line = False

    def split_lines(self, lines: Sequence[str | SampleRun]) -> tuple[list[BlockGroup], list[str]]:
        """Return the groups of samples in the next `lines`, and an error for each block with no valid header.

        An item may be a run of sample lines from `split_into_runs`. Raises `FormatError` if the file has more
        than `MAX_CHANNEL_SETS` different headers.
        """
        groups: list[BlockGroup] = []
        errors: list[str] = []
        group: BlockGroup | None = None
        is_skipping = False
        group_end_offset = 0
        for index, line in enumerate(lines):
            offset = self._line_count
            if isinstance(line, SampleRun):
                self._line_count += line.line_count
                if group:
                    group.runs[len(group.lines) - 1] = line
                continue
            self._line_count += 1
            if group and line[:1] in _NUMBER_START_CHARACTERS and not self._is_after_blank_line:
                group.lines.append(line)
                continue
            if not line.strip(_BLANK_CHARACTERS):
                self._is_after_blank_line = True
                if group:
                    group.lines.append("")
                continue
            is_numeric = bool(_NUMERIC_LINE.match(line))
            if self._header_table is not None and self._starts_block(line, is_numeric):
                group, self._header_table, self._header_lines, self._stored_cycle = None, None, [], math.nan
                group_end_offset = offset
            self._is_after_blank_line = False
            if self._header_table is None and is_numeric:
                self._header_table = self._parse_header(lines[index : index + _SAMPLE_LINE_COUNT])
                if self._header_table is None and not is_skipping and _is_sample_row(line):
                    is_skipping = True
                    errors.append(
                        f"{self._path}: line {offset + 1}: the samples do not follow a row of channel names "
                        "and a row of units with the same number of columns"
                    )
            if self._header_table is None:
                self._record_header_line(offset, line)
                continue
            if group is None:
                if groups and groups[-1].header_table is self._header_table:
                    groups[-1].lines += [""] * (offset - group_end_offset)
                else:
                    groups.append(BlockGroup(self._header_table, offset))
                group, is_skipping = groups[-1], False
                group.stored_cycles[offset] = self._stored_cycle
            group.lines.append(line)
        if groups and group is None:
            # A header follows the last samples, so their last line is complete.
            groups[-1].lines.append("")
        return groups, errors

    def _starts_block(self, line: str, is_numeric: bool) -> bool:
        """Return whether `line` ends the samples. Any other text among them is an invalid sample."""
        if self._is_after_blank_line:
            # The user's own title may start with a digit.
            return not is_numeric or bool(_TITLE.search(line))
        return not is_numeric and bool(_TITLE.search(line))

    def _record_header_line(self, offset: int, line: str) -> None:
        self._header_lines = [*self._header_lines[-1:], (offset, line)]
        if math.isnan(self._stored_cycle) and (match := _STORED_COUNT.search(line)):
            # A segment is half a cycle.
            self._stored_cycle = int(match[1]) if match[2] else int(match[1]) // 2

    def _parse_header(self, following_lines: Sequence[str | SampleRun]) -> Table | None:
        """Return the table of the last two header lines, or None unless they are names and units."""
        if len(self._header_lines) < 2:
            return None
        (names_offset, names_line), (units_offset, units_line) = self._header_lines
        if self._last_header and self._last_header[:2] == (names_line, units_line):
            return self._last_header[2]
        separator = next((mark for mark in _SEPARATORS if mark in units_line.strip()), "\t")
        try:
            (names,) = split_rows([names_line], separator, names_offset)
            (units,) = split_rows([units_line], separator, units_offset)
        except csv.Error, ValueError:
            return None
        key = tuple(names.cells), tuple(units.cells)
        if key in self._header_tables:
            return self._header_tables[key]
        if (
            not len(units.cells) <= len(names.cells) <= MAX_COLUMNS
            or _TITLE.search(names_line)
            or any(map(_NUMERIC_LINE.match, units.cells))
            or max(map(len, names.cells + units.cells)) > MAX_HEADER_CHARACTERS
        ):
            return None
        if len(self._header_tables) == MAX_CHANNEL_SETS:
            raise FormatError(
                f"{self._path}: has more than the limit of {MAX_CHANNEL_SETS} different headers"
            )
        # The first samples give the decimal mark of a later row that is ambiguous by itself.
        sample_lines = [line for line in following_lines if isinstance(line, str) and _is_sample_row(line)]
        text = DecodedText(self._path, "\n".join(sample_lines))
        sample_rows = tuple(split_rows(sample_lines, separator))
        table = Table(text, CsvLayout(separator, names, units, sample_rows)).replace_rows(sample_lines, 0)
        self._last_header = names_line, units_line, table
        return self._header_tables.setdefault(key, table)


def _is_sample_row(line: str) -> bool:
    """Return whether `line` consists of several numbers, unlike any line of a header."""
    return not line.strip(f"{_BLANK_CHARACTERS}0123456789.+-eE") and len(re.findall(r"[\d.]+", line)) > 1
