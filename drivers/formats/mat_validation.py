"""Parsing of MAT v5 files with scipy, after validation of their structure.

scipy trusts the type codes and sizes in a file, so a corrupt file can crash the process or exhaust its
memory. The layout follows MathWorks' MAT-file format: a header, then nested tagged elements.
"""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.files import MAX_FILE_BYTES

_HEADER_BYTES = 128
_BYTE_ORDER_OFFSET = 126
_TAG_BYTES = 8
_MAX_DEPTH = _MAX_AXES = 32
MAX_ELEMENTS = 500_000
"""Limit on tagged elements. An array has about five, and a record of 1024 paths about 50,000."""
_MATRIX, _COMPRESSED = 14, 15
_PRIMITIVE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CELL, _STRUCT, _CHAR, _NUMERIC = 1, 2, 4, range(6, 16)
_COMPLEX_FLAG = 0x800
_MAX_CACHED_BYTES = 1 << 17


class _ElementLimitError(Exception):
    """The file has more than `MAX_ELEMENTS` tagged elements."""


class _ElementCounter:
    def __init__(self) -> None:
        self.count = 0

    def add_elements(self, count: int) -> None:
        self.count += count
        if self.count > MAX_ELEMENTS:
            raise _ElementLimitError


def parse_mat(path: Path, raw_bytes: bytes) -> dict[str, Any]:
    """Return the variables, with structs as dicts, struct arrays as lists, and unit axes removed.

    `raw_bytes` is the content of `path`. Raises `FormatError` if it is invalid or exceeds a limit.
    """
    # scipy.io is slow to import, and most commands never open a MAT file.
    from scipy.io import loadmat

    if len(raw_bytes) < _HEADER_BYTES and raw_bytes.startswith(b"MATLAB"[: len(raw_bytes)]):
        raise FormatError(f"{path}: is truncated inside its header, after {len(raw_bytes)} bytes")
    byte_order = {b"IM": "<", b"MI": ">"}.get(raw_bytes[_BYTE_ORDER_OFFSET:_HEADER_BYTES])
    if byte_order is None or 0 in raw_bytes[:4]:
        raise FormatError(f"{path}: is not a MAT v5 file: the header is missing")
    variables = _iter_validated_variables(path, raw_bytes, byte_order)
    validated_stream = io.BytesIO(b"".join([raw_bytes[:_HEADER_BYTES], *variables]))
    try:
        return dict(loadmat(validated_stream, simplify_cells=True))
    # scipy has no common exception type for a corrupt file.
    except Exception as error:
        raise FormatError(f"{path}: the MAT file is corrupt: {error}") from error


def _iter_validated_variables(path: Path, raw_bytes: bytes, byte_order: str) -> Iterator[memoryview]:
    """Yield each validated variable, decompressed. Objects and sparse arrays are skipped."""
    offset, remaining_bytes, element_counter = _HEADER_BYTES, MAX_FILE_BYTES, _ElementCounter()
    while offset < len(raw_bytes):
        location = f"{path}: the variable at byte {offset}"
        type_code, size = struct.unpack_from(
            byte_order + "II", raw_bytes[offset : offset + _TAG_BYTES].ljust(_TAG_BYTES, b"\0")
        )
        if offset + _TAG_BYTES + size > len(raw_bytes):
            raise FormatError(f"{location} is truncated: the file ends after {len(raw_bytes)} bytes")
        variable = memoryview(raw_bytes)[offset : offset + _TAG_BYTES + size]
        offset += _TAG_BYTES + size
        try:
            if type_code == _COMPRESSED:
                decompressor = zlib.decompressobj()
                variable = memoryview(decompressor.decompress(variable[_TAG_BYTES:], remaining_bytes + 1))
                remaining_bytes -= len(variable)
                if remaining_bytes < 0:
                    raise FormatError(
                        f"{path}: decompresses to more than the limit of {MAX_FILE_BYTES / 1e6:.0f} MB"
                    )
                if not decompressor.eof:
                    raise ValueError("its compressed data are truncated")
            [(type_code, body)] = _list_elements(variable, byte_order, element_counter)
            if type_code != _MATRIX:
                raise ValueError("it is not an array")
            if _validate_matrix(body, byte_order, element_counter, depth=0):
                yield variable
        except _ElementLimitError:
            raise FormatError(f"{path}: has more than the limit of {MAX_ELEMENTS:,} elements") from None
        except (ValueError, struct.error, zlib.error) as error:
            raise FormatError(f"{location} is corrupt: {error}") from error


def _list_elements(
    data: memoryview, byte_order: str, element_counter: _ElementCounter
) -> list[tuple[int, memoryview]]:
    """Return the type code and content of each tagged element in `data`."""
    elements: list[tuple[int, memoryview]] = []
    offset, byte_count, tag_format = 0, len(data), byte_order + "II"
    while offset < byte_count and len(elements) <= MAX_ELEMENTS:
        type_code, size = struct.unpack_from(tag_format, data, offset)
        # An element of up to four bytes is packed into its tag.
        if type_code >> 16:
            type_code, size, start, end = type_code & 0xFFFF, type_code >> 16, offset + 4, offset + _TAG_BYTES
        else:
            start, end = offset + _TAG_BYTES, offset + _TAG_BYTES + size + -size % 8
        if start + size > end or start + size > byte_count:
            raise ValueError("an element extends beyond its container")
        elements.append((type_code, data[start : start + size]))
        offset = end
    element_counter.add_elements(len(elements))
    return elements


def _validate_matrix(body: memoryview, byte_order: str, element_counter: _ElementCounter, depth: int) -> bool:
    """Return whether an array has only numbers, text, cells and structs. Raises `ValueError` if corrupt."""
    if not body:
        return True
    elements = _list_elements(body, byte_order, element_counter)
    if (
        len(elements) < 3
        or len(elements[0][1]) != 8
        or len(elements[1][1]) > 4 * _MAX_AXES
        or depth > _MAX_DEPTH
    ):
        raise ValueError("an array has an invalid header")
    flags = struct.unpack_from(byte_order + "I", elements[0][1])[0]
    array_class, contents = flags & 0xFF, elements[3:]
    if array_class not in (_CELL, _STRUCT, _CHAR, *_NUMERIC):
        return False
    shape = struct.unpack(f"{byte_order}{len(elements[1][1]) // 4}I", elements[1][1])
    item_count = math.prod(shape)
    if len(shape) < 2 or item_count > len(body):
        raise ValueError("an array's shape does not match its data")
    if array_class not in (_CELL, _STRUCT):
        expected_count = 2 if array_class != _CHAR and flags & _COMPLEX_FLAG else 1
        if len(contents) != expected_count or any(
            type_code not in _PRIMITIVE_TYPES for type_code, _ in contents
        ):
            raise ValueError("an array's data have an unknown type")
        return True
    if array_class == _STRUCT:
        if len(contents) < 2:
            raise ValueError("a struct has no field names")
        (_, name_length), (_, names), *contents = contents
        item_count *= len(names) // max(1, struct.unpack(byte_order + "I", name_length)[0])
    if len(contents) != item_count or any(type_code != _MATRIX for type_code, _ in contents):
        raise ValueError("an array's shape does not match its members")
    return all(_validate_member(member, byte_order, element_counter, depth + 1) for _, member in contents)


def _validate_member(body: memoryview, byte_order: str, element_counter: _ElementCounter, depth: int) -> bool:
    """Call `_validate_matrix`, with a cache for the settings that every file of a series repeats."""
    if depth > 1 or len(body) > _MAX_CACHED_BYTES:
        return _validate_matrix(body, byte_order, element_counter, depth)
    is_supported, element_count = _validate_cached_member(bytes(body), byte_order)
    element_counter.add_elements(element_count)
    return is_supported


@lru_cache(maxsize=32)
def _validate_cached_member(body: bytes, byte_order: str) -> tuple[bool, int]:
    element_counter = _ElementCounter()
    return _validate_matrix(memoryview(body), byte_order, element_counter, depth=1), element_counter.count
