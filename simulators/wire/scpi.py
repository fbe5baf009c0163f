"""A SCPI parser with short and long forms, optional nodes, compound commands and an error queue."""

import math
import re
from collections import deque
from collections.abc import Callable
from typing import Any

from lambwatch.simulators.errors import SimulatorError
from lambwatch.simulators.wire.server import Device

type Parser = Callable[[str], Any]
type Handler = Callable[[str], str | bytes | None]
"""Takes a command's parameter text, and returns its reply, if any."""
_MAX_ERROR_QUEUE_LENGTH = 20
_SCPI_INFINITY = 9.9e37


class ScpiError(SimulatorError):
    """A command failed. The message is the entry for the error queue."""


UNDEFINED_HEADER = '-113,"Undefined header"'
MISSING_PARAMETER = '-109,"Missing parameter"'
SETTINGS_CONFLICT = '-221,"Settings conflict"'
DATA_OUT_OF_RANGE = '-222,"Data out of range"'
ILLEGAL_PARAMETER = '-224,"Illegal parameter value"'


def compile_notation(notation: str) -> re.Pattern[str]:
    """Compile a manual's notation, such as ``[SOURce[1]:]VOLTage``, to a regular expression.

    A keyword matches its short form (the capitals) or its long form. Parts in brackets are optional.
    """
    expression = re.sub(r"[*?]", r"\\\g<0>", notation).replace("[", "(?:").replace("]", ")?")
    return re.compile(re.sub(r"[a-z]+", r"(?:\g<0>)?", expression), re.IGNORECASE)


def create_float_parser(minimum: float, maximum: float) -> Parser:
    """Return a parser for a number from `minimum` to `maximum`. It also recognises ``INFinity``."""

    def parse(text: str) -> float:
        try:
            value = math.inf if compile_notation("INFinity").fullmatch(text) else float(text)
        except ValueError:
            raise ScpiError(ILLEGAL_PARAMETER) from None
        if not minimum <= value <= maximum:
            raise ScpiError(DATA_OUT_OF_RANGE)
        return value

    return parse


def create_integer_parser(minimum: int, maximum: int) -> Parser:
    """Return a parser that rounds a number from `minimum` to `maximum` to an integer."""
    return lambda text: round(create_float_parser(minimum, maximum)(text))


def create_choice_parser(*options: str) -> Parser:
    """Return a parser that accepts any of the keywords in `options`, and returns its short form."""

    def parse(text: str) -> str:
        for option in options:
            if compile_notation(option).fullmatch(text):
                return re.sub("[a-z]", "", option)
        raise ScpiError(ILLEGAL_PARAMETER)

    return parse


def parse_boolean(text: str) -> bool:
    """Parse ``ON``, ``OFF``, ``1`` or ``0``."""
    return create_choice_parser("ON", "OFF", "1", "0")(text) in ("ON", "1")


def encode_block(data: bytes, length_digits: int) -> bytes:
    """Encode `data` as an IEEE 488.2 definite-length block with `length_digits` digits in its length."""
    return f"#{length_digits}{len(data):0{length_digits}}".encode() + data


class ScpiDevice(Device):
    """A SCPI instrument with the common commands. `identity` is its reply to ``*IDN?``."""

    def __init__(self, identity: str) -> None:
        super().__init__()
        self.errors: deque[str] = deque()
        """The error queue, oldest first."""
        self.state: dict[str, Any] = {}
        """The current value of each registered setting, by name."""
        self._defaults: dict[str, Any] = {}
        self._handlers: list[tuple[re.Pattern[str], Handler]] = []
        self.register_handler("*IDN?", lambda _: identity)
        self.register_handler("*OPC?", lambda _: "1")
        self.register_handler("*WAI", lambda _: None)
        self.register_handler("*CLS", lambda _: self.errors.clear())
        self.register_handler("*RST", lambda _: self.reset())
        self.register_handler(
            "SYSTem:ERRor[:NEXT]?", lambda _: self.errors.popleft() if self.errors else '+0,"No error"'
        )

    def register_handler(self, notation: str, handler: Handler) -> None:
        """Call `handler` for headers that match `notation`. It overrides any earlier handler for them."""
        self._handlers.insert(0, (compile_notation(notation), handler))

    def register_setting(self, name: str, notation: str, parse: Parser, default: object) -> None:
        """Register the command `notation`, which sets ``state[name]``, and the query that reads it."""

        def set_value(text: str) -> None:
            if not text:
                raise ScpiError(MISSING_PARAMETER)
            self.state[name] = parse(text)

        self.state[name] = self._defaults[name] = default
        self.register_handler(notation, set_value)
        self.register_handler(f"{notation}?", lambda _: _format_value(self.state[name]))

    def reset(self) -> None:
        """Restore the default settings, as ``*RST`` does."""
        self.state.update(self._defaults)

    def handle_line(self, line: str) -> bytes | None:
        replies, header_prefix = [], ""
        for command in filter(str.strip, re.findall(r"""(?:"[^"]*"|'[^']*'|[^;])+""", line)):
            header, *parameters = command.split(None, 1)
            if not header.startswith("*"):
                # After a semicolon, a header with no leading colon is relative to the previous one's parent.
                header = header[1:] if header.startswith(":") else header_prefix + header
                header_prefix = header[: header.rfind(":") + 1]
            try:
                reply = self._find_handler(header)("".join(parameters).strip())
            except ScpiError as error:
                if len(self.errors) < _MAX_ERROR_QUEUE_LENGTH:
                    self.errors.append(str(error))
                else:
                    self.errors[-1] = '-350,"Queue overflow"'
                continue
            if reply is not None:
                replies.append(reply.encode("latin-1") if isinstance(reply, str) else reply)
        return b";".join(replies) if replies else None

    def _find_handler(self, header: str) -> Handler:
        for header_pattern, handler in self._handlers:
            if header_pattern.fullmatch(header):
                return handler
        raise ScpiError(UNDEFINED_HEADER)


def _format_value(value: object) -> str:
    if isinstance(value, float):
        return f"{min(value, _SCPI_INFINITY):+.12E}"
    return str(int(value) if isinstance(value, bool) else value)
