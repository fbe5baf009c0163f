"""Parsing of numbers with a decimal point or comma and optional thousands separators."""

import math
import re
from collections.abc import Iterable

FULL_WIDTH_TO_ASCII = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
"""Translation table from the full-width characters of East Asian keyboards to ASCII."""
_ASCII_TRANSLATION = (
    str.maketrans(
        dict.fromkeys("\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}'", " ")
        | {"\N{RIGHT SINGLE QUOTATION MARK}": " ", "\N{MINUS SIGN}": "-"}
    )
    | FULL_WIDTH_TO_ASCII
)
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.ASCII)
_NUMBER_PATTERNS = {
    mark: re.compile(
        # Two-digit groups before the last group are the Indian format, as in 1,50,000.
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}([ {thousands_separator}])(?:\d{{2,3}}\1)*\d{{3}})(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?",
        re.ASCII,
    )
    for mark, thousands_separator in (".,", ",.")
}
OTHER_MARK = {".": ",", ",": "."}


def _normalize_characters(cell: str) -> str:
    return cell if cell.isascii() and "'" not in cell else cell.translate(_ASCII_TRANSLATION)


def parse_number(cell: str) -> float | None:
    """Return the finite number in `cell`, or None.

    For a cell that `find_ambiguous_mark` reports, use `parse_with_decimal_mark` instead.
    """
    value = parse_with_decimal_mark(cell, ".")
    return parse_with_decimal_mark(cell, ",") if value is None else value


def parse_with_decimal_mark(cell: str, decimal_mark: str) -> float | None:
    """Return the finite number in `cell`, given its `decimal_mark` (``.`` or ``,``), or None."""
    text = _normalize_characters(cell)
    if not _NUMBER_PATTERNS[decimal_mark].fullmatch(text):
        return None
    value = float(text.replace(" ", "").replace(OTHER_MARK[decimal_mark], "").replace(",", "."))
    return value if math.isfinite(value) else None


def find_ambiguous_mark(cell: str) -> str | None:
    """Return the mark in a cell such as ``1,234`` that may separate decimals or thousands, else None."""
    match = _AMBIGUOUS_NUMBER.fullmatch(_normalize_characters(cell))
    return match[1] if match else None


def detect_decimal_marks(cells: Iterable[str]) -> set[str]:
    """Return each decimal mark for which some cell is a valid number with that mark only."""
    detected_marks: set[str] = set()
    for cell in cells:
        if "." in cell or "," in cell:
            text = _normalize_characters(cell)
            matching_marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(text)]
            if len(matching_marks) == 1:
                detected_marks.add(matching_marks[0])
    return detected_marks
