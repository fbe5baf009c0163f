"""Formats and prints results for a terminal."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


def format_text_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in rows)


@contextmanager
def print_on_exit(text: str) -> Iterator[None]:
    """Print `text` after the block, even if it fails.

    Save files in the block: a closed pipe then cannot lose a file, and a full disk cannot lose the result.
    """
    try:
        yield
    finally:
        print(text)
