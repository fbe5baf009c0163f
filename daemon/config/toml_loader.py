"""Parse a TOML file within size limits, and add a hint to common syntax errors."""

import re
import tomllib
from pathlib import Path
from typing import Any

from lambwatch.daemon.errors import InputError
from lambwatch.drivers.file_io.files import read_bytes

MAX_CONFIG_BYTES = 1_000_000
_MAX_KEY_DEPTH = 100
_MAX_DIGITS = 1000
_LIMIT_PATTERNS = {
    # tomllib's time and memory are quadratic in the depth of a key.
    rf"(?m)^[^#.=,\n]+(?:\.[^.=,\n]+){{{_MAX_KEY_DEPTH}}}": f"a key of over {_MAX_KEY_DEPTH} levels",
    # Python refuses to convert an integer of several thousand digits to or from text.
    rf"(?<!\w)\d\w{{{_MAX_DIGITS}}}": f"a number of over {_MAX_DIGITS} digits",
}
_SYNTAX_HINTS = {
    r'"[^"]*\\': "write a path with / or in single quotes",
    r"[\u2018-\u201f]": 'use plain quotes, as in "text"',
    r"[\xa0\u202f]": "the line has a no-break space; type a plain one",
    r"=\s*[-+]?\d+,\d": "write a number with a decimal point and no commas",
    r"=\s*(True|False|TRUE|FALSE)\b": "write true or false in lower case",
    r"=\s*[-+]?[\d.]+ *[^\W\d_eE]": "write the number without its unit, or text in quotes",
    r"=\s*(?!true|false)[^\W\d]": "put text in quotes",
}


def read_toml(path: Path) -> dict[str, Any]:
    """Return the parsed file. Raises `InputError`, which names the line where possible."""
    if len(content := read_bytes(path)) > MAX_CONFIG_BYTES:
        raise InputError(f"{path}: exceeds the limit of {MAX_CONFIG_BYTES / 1e6:.0f} MB for a config")
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}: not valid TOML: line {line} is not UTF-8; save it as UTF-8") from None
    for pattern, description in _LIMIT_PATTERNS.items():
        if match := re.search(pattern, text):
            line = text.count("\n", 0, match.start()) + 1
            raise InputError(f"{path}: line {line}: {description} exceeds the limit")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        hint = _find_syntax_hint(text.split("\n")[error.lineno - 1][:500])
        raise InputError(f"{path}: not valid TOML: {error}{hint}") from None
    except RecursionError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def _find_syntax_hint(line: str) -> str:
    return next((f"; {hint}" for pattern, hint in _SYNTAX_HINTS.items() if re.search(pattern, line)), "")
