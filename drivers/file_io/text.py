"""Decoding of files to text, and iteration in chunks so that a large file is not copied in memory."""

import codecs
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path

import numpy as np

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.files import read_bytes
from lambwatch.drivers.file_io.unsupported import reject_unsupported_format
from lambwatch.drivers.file_io.workbook import convert_sheets, is_workbook

MAX_LINES = 5_000_000
MAX_LINE_CHARACTERS = 100_000
_CHUNK_CHARACTERS = 50_000
"""Less than `MAX_LINE_CHARACTERS`, so that only the last line of a chunk can exceed that limit."""
_NOT_TEXT_MESSAGE = "is not text, or is corrupt; save it as CSV in UTF-8, or as xlsx"
_BLOCK_BYTES = 2**16
_MIN_LARGE_TEXT_BYTES = 2_000_000
_LARGE_TEXT_HEAD_CHARACTERS = 300_000
_MAX_CHARACTER_BYTES = 4
_BYTE_ORDER_MARK = "\N{BYTE ORDER MARK}"
_LINE_END = re.compile(r"\r\n?|\n")


@dataclass(frozen=True)
class DecodedText:
    """The decoded content of a file, with its path for error messages."""

    path: Path
    content: str
    sheet: str | None = None
    """The name of the workbook sheet that `content` holds as comma-separated text."""

    @property
    def byte_encoding(self) -> str:
        """The encoding of the result of `encode_lines`."""
        return "utf-8"

    def replace_bytes(self, raw_bytes: bytes) -> DecodedText:
        """Return a text of the same file that consists of `raw_bytes`, which are in `byte_encoding`."""
        return _LargeText.from_bytes(self.path, raw_bytes, self.byte_encoding)

    def get_head(self, character_count: int) -> str:
        """Return the first `character_count` characters."""
        return self.content[:character_count]

    def get_tail(self, character_count: int) -> str:
        """Return the last `character_count` characters."""
        return self.content[-character_count:]

    def encode_lines(self, skip_lines: int) -> tuple[bytes, int]:
        """Return the text in a superset of ASCII, and the index of the byte after `skip_lines` lines."""
        content = self._encode_content()
        if not skip_lines:
            return content, len(codecs.BOM_UTF8) if content.startswith(codecs.BOM_UTF8) else 0
        line_end = next(islice(re.finditer(_LINE_END.pattern.encode(), content), skip_lines - 1, None), None)
        return content, line_end.end() if line_end else len(content)

    def _encode_content(self) -> bytes:
        return self.content.encode(errors="replace")

    def get_line_start(self, line_index: int) -> int | None:
        """Return the index in `content` of the zero-based line, or None if there are fewer lines."""
        if not line_index:
            return 0
        line_end = next(islice(_LINE_END.finditer(self.content), line_index - 1, None), None)
        return line_end.end() if line_end else None

    def iter_chunks(self, skip_lines: int = 0) -> Iterator[str]:
        """Yield chunks of complete LF-separated lines, without a trailing line end.

        The first `skip_lines` lines are omitted. Raises `FormatError` for a line longer than
        `MAX_LINE_CHARACTERS`.
        """
        content, chunk_start = self.content, self.get_line_start(skip_lines)
        if chunk_start is None:
            return
        while True:
            next_line_end = _LINE_END.search(content, chunk_start + _CHUNK_CHARACTERS)
            chunk_end = len(content) if next_line_end is None else next_line_end.start()
            # The search may begin between CR and LF.
            if content.startswith("\r\n", chunk_end - 1):
                chunk_end -= 1
            chunk = content[chunk_start:chunk_end]
            if "\r" in chunk:
                chunk = io.IncrementalNewlineDecoder(None, translate=True).decode(chunk, final=True)
            if len(chunk) - chunk.rfind("\n") - 1 > MAX_LINE_CHARACTERS:
                line_number = len(_LINE_END.findall(content, 0, chunk_end)) + 1
                raise FormatError(
                    f"{self.path}: line {line_number}: is over the limit of {MAX_LINE_CHARACTERS} characters"
                )
            yield chunk
            if next_line_end is None:
                return
            chunk_start = next_line_end.end()

    def iter_lines(self, skip_lines: int = 0) -> Iterator[str]:
        """Yield the lines after the first `skip_lines`. A final line end gives an empty last line."""
        return chain.from_iterable(chunk.split("\n") for chunk in self.iter_chunks(skip_lines))


class _LargeText(DecodedText):
    """A large file that is decoded in full only on demand, because pyarrow parses its bytes.

    Its encoding is a superset of ASCII. `dataclasses.replace` gives an instance that has no bytes.
    """

    _raw_bytes, _encoding = b"", ""

    @classmethod
    def from_bytes(cls, path: Path, raw_bytes: bytes, encoding: str) -> DecodedText:
        text = cls.__new__(cls)
        vars(text).update(path=path, _raw_bytes=raw_bytes, _encoding=encoding)
        return text

    @property
    def byte_encoding(self) -> str:
        return self._encoding or super().byte_encoding

    @cached_property
    def content(self) -> str:
        return self._raw_bytes.decode(self._encoding).lstrip(_BYTE_ORDER_MARK)

    def get_head(self, character_count: int) -> str:
        if not self._raw_bytes:
            return super().get_head(character_count)
        head = self._raw_bytes[: _MAX_CHARACTER_BYTES * (character_count + 1)].decode(
            self._encoding, "ignore"
        )
        return head.lstrip(_BYTE_ORDER_MARK)[:character_count]

    def get_tail(self, character_count: int) -> str:
        if not self._raw_bytes:
            return super().get_tail(character_count)
        return self._raw_bytes[-_MAX_CHARACTER_BYTES * character_count :].decode(self._encoding, "ignore")[
            -character_count:
        ]

    def iter_chunks(self, skip_lines: int = 0) -> Iterator[str]:
        if head := self.get_head(_LARGE_TEXT_HEAD_CHARACTERS).rpartition("\n")[0].removesuffix("\r"):
            yield from DecodedText(self.path, head).iter_chunks(skip_lines)
            skip_lines = max(skip_lines, len(_LINE_END.findall(head)) + 1)
        yield from super().iter_chunks(skip_lines)

    def _encode_content(self) -> bytes:
        return self._raw_bytes or super()._encode_content()


TextSource = Path | str | DecodedText
"""The path of a file, or its text if it has already been read."""


def read_text(source: TextSource) -> DecodedText:
    """Read and decode a text file or a workbook with one sheet. Raises `FormatError`."""
    return get_only_sheet(read_sheets(source))


def get_only_sheet(sheets: Sequence[DecodedText]) -> DecodedText:
    """Return the only item of `sheets`. Raises `FormatError` if there are several."""
    if len(sheets) > 1:
        names = ", ".join(repr(sheet.sheet) for sheet in sheets)
        raise FormatError(
            f"{str(sheets[0].path).removesuffix(f'#{sheets[0].sheet}')}: has the sheets {names}; "
            f"select one after the file name, as in '{sheets[0].path.name}'"
        )
    return sheets[0]


def read_sheets(source: TextSource) -> tuple[DecodedText, ...]:
    """Return the text of a file, or of each non-empty sheet of a workbook. Raises `FormatError`.

    The path ``book.xlsx#NAME`` selects one sheet.
    """
    if isinstance(source, DecodedText):
        return (source,)
    path, sheet_name = split_sheet_name(Path(source))
    sheets = decode_sheets(path, read_bytes(path))
    if sheet_name is None:
        return sheets
    if matches := tuple(text for text in sheets if (text.sheet or "").casefold() == sheet_name.casefold()):
        return matches
    names = ", ".join(repr(text.sheet) for text in sheets)
    raise FormatError(f"{path}: has no sheet {sheet_name!r} with data; the sheets are {names}")


def split_sheet_name(path: Path) -> tuple[Path, str | None]:
    """Split ``book.xlsx#NAME`` into the file and the sheet name, which is None for any other path."""
    match = re.fullmatch(r"(.+\.xls[xm]?)#(.+)", path.name, re.IGNORECASE)
    # os.path.exists returns False for a name that is too long.
    return (path.with_name(match[1]), match[2]) if match and not os.path.exists(path) else (path, None)  # noqa: PTH110


def decode_sheets(path: Path, raw_bytes: bytes) -> tuple[DecodedText, ...]:
    """Decode `raw_bytes`, the content of `path`, as `read_sheets` does."""
    if not is_workbook(raw_bytes):
        reject_unsupported_format(path, raw_bytes)
        return (decode_text(path, raw_bytes),)
    sheets = convert_sheets(path, raw_bytes)
    return tuple(
        DecodedText(Path(f"{path}#{name}") if len(sheets) > 1 else path, content, name)
        for name, content in sheets.items()
    )


def decode_text(path: Path, raw_bytes: bytes) -> DecodedText:
    """Decode `raw_bytes`, the content of `path`. Raises `FormatError` for binary data or too many lines."""
    if len(raw_bytes) > MAX_LINES and _count_lines(raw_bytes) > MAX_LINES:
        raise FormatError(f"{path}: has more than the limit of {MAX_LINES} lines")
    # UTF-16 has NUL bytes.
    if len(raw_bytes) > _MIN_LARGE_TEXT_BYTES and b"\0" not in raw_bytes and not raw_bytes.endswith(b"\x1a"):
        return _LargeText.from_bytes(path, raw_bytes, _detect_encoding(path, raw_bytes))
    content = _decode_bytes(path, raw_bytes)
    if "\0" in content:
        raise FormatError(f"{path}: {_NOT_TEXT_MESSAGE}")
    return DecodedText(path, content.lstrip(_BYTE_ORDER_MARK).rstrip("\x1a"))


def _count_lines(raw_bytes: bytes) -> int:
    """Return the number of line ends. numpy counts several times faster than `bytes.count`."""
    codes, line_end = np.frombuffer(raw_bytes, np.uint8), ord("\n" if b"\n" in raw_bytes else "\r")
    starts = range(0, len(codes), _BLOCK_BYTES)
    return sum(int(np.count_nonzero(codes[start : start + _BLOCK_BYTES] == line_end)) for start in starts)


def decode_appended_lines(path: Path, head_bytes: bytes, appended_bytes: bytes) -> list[str]:
    """Return the lines in `appended_bytes`. `head_bytes` starts the same file; both end with a line end."""
    head_line_count = len(_LINE_END.findall(_decode_bytes(path, head_bytes)))
    return _LINE_END.split(_decode_bytes(path, head_bytes + appended_bytes))[head_line_count:-1]


def _decode_bytes(path: Path, raw_bytes: bytes) -> str:
    try:
        return raw_bytes.decode(_detect_encoding(path, raw_bytes))
    except UnicodeDecodeError as error:
        raise FormatError(f"{path}: {_NOT_TEXT_MESSAGE}") from error


def _detect_encoding(path: Path, raw_bytes: bytes) -> str:
    # ftfy is slow on a large file, and the ASCII blocks that end one do not affect its result.
    sample_end = len(raw_bytes)
    while sample_end > 0 and raw_bytes[max(0, sample_end - _BLOCK_BYTES) : sample_end].isascii():
        sample_end -= _BLOCK_BYTES
    if sample_end <= 0:
        return "ascii"
    # Imported here, because `stop` and most files do not need it.
    import ftfy

    # A table has too few words for statistical detectors, which misread 'µs' and '°C'.
    try:
        return ftfy.guess_bytes(raw_bytes[:sample_end])[1]
    except UnicodeDecodeError as error:
        raise FormatError(f"{path}: {_NOT_TEXT_MESSAGE}") from error
