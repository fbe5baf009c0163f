"""Buffers standard output so that it is written once per iteration of the event loop."""

import asyncio
import sys


class BufferedStdout:
    """Collects lines and writes them with one system call."""

    def __init__(self) -> None:
        self._pending_lines: list[str] = []
        self._write_error: OSError | None = None

    def write_line(self, line: str) -> None:
        """Queue `line`. Raises the `OSError` of an earlier failed write, such as a broken pipe."""
        if self._write_error:
            raise self._write_error
        if not self._pending_lines:
            asyncio.get_running_loop().call_soon(self.flush)
        self._pending_lines.append(line + "\n")

    def flush(self) -> None:
        text, self._pending_lines = "".join(self._pending_lines), []
        try:
            sys.stdout.write(text)
            sys.stdout.flush()
        except OSError as error:
            self._write_error = error
