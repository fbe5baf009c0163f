"""Creates output directories, and writes every CSV file that the daemon produces."""

import csv
import io
import math
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from lambwatch.daemon.errors import InputError
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.files import write_atomically

# The apostrophe is included so that escaping is reversible.
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
_MAX_FORMATTED_VALUES = 100_000
"""A table is formatted in parts of this size, because each value briefly takes over 100 bytes."""


def create_directory(directory: Path, *, parents: bool = True) -> None:
    """Create `directory` unless it exists. Raises `InputError` on failure."""
    try:
        directory.mkdir(parents=parents, exist_ok=True)
    except OSError as error:
        raise InputError(f"{directory}: the directory cannot be created: {error.strerror}") from None


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Raise `FormatError` if an output is also an input or another output."""
    used_paths = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in used_paths:
            raise FormatError(
                f"{path}: is in use by this command, and would be overwritten; give another name"
            )
        used_paths.add(path.resolve())


def write_csv_rows(stream: TextIO, rows: Iterable[Sequence[object]], *, line_ending: str = "\n") -> None:
    """Write CSV rows. None is an empty cell. Text that a spreadsheet would evaluate gets an apostrophe."""
    csv.writer(stream, lineterminator=line_ending).writerows(
        [f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell for cell in row]
        for row in rows
    )


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `write_csv_rows` adds."""
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_PREFIXES) else text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Write a small table atomically. Numbers have 15 significant digits, and NaN is an empty cell."""
    buffer = io.StringIO()
    write_csv_rows(buffer, chain([header], (list(map(_to_cell, row)) for row in rows)))
    text = buffer.getvalue()
    # Excel needs the byte-order mark to read anything but ASCII.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def format_numeric_csv(header: Sequence[str], values: NDArray[np.float64], digits: int) -> str:
    """Return CSV for `values`, of shape (rows, columns), with `digits` significant digits. NaN is `nan`."""
    buffer = io.StringIO()
    write_csv_rows(buffer, [header])
    row_count = max(_MAX_FORMATTED_VALUES // len(header), 1)
    for start in range(0, len(values), row_count):
        buffer.write(_format_rows(values[start : start + row_count], digits))
    return buffer.getvalue()


def _format_rows(values: NDArray[np.float64], digits: int) -> str:
    # Digitised samples and grid coordinates have few distinct values, so each is formatted only once.
    bit_patterns, indices = np.unique(values.view(np.int64), return_inverse=True)
    distinct_values = tuple(bit_patterns.view(np.float64).tolist())
    texts = np.array((f"%.{digits}g " * len(distinct_values) % distinct_values).split(), object)
    return "\n".join([*map(",".join, texts[indices.reshape(values.shape)].tolist()), ""])


class _FormattedNumber:
    """A number's text. It is not a `str`, so a minus sign is not escaped as a formula."""

    def __init__(self, value: float) -> None:
        self._value = value

    def __str__(self) -> str:
        return "" if math.isnan(self._value) else f"{self._value:.15g}"


def _to_cell(value: str | float) -> object:
    return value if isinstance(value, str) else _FormattedNumber(value)
