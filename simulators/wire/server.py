"""Serves a line-oriented simulated device on a loopback TCP port or a pseudo-terminal."""

import asyncio
import math
import os
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import NamedTuple

_MAX_LINE_BYTES = 2**20
_MAX_LOG_LINES = 100_000


class ReceivedLine(NamedTuple):
    """An entry in the log of a device."""

    time_s: float
    """The time of receipt, from `time.monotonic`."""
    line: str


class Device(ABC):
    """An instrument whose state all clients share. It accepts lines that end in LF or CR LF.

    Tests can inspect `log` or `lines`, and inject faults with `stall`, `resume` and `drop_clients`.
    """

    reply_terminator = b"\n"
    """The terminator of each reply."""

    def __init__(self) -> None:
        self.log: deque[ReceivedLine] = deque(maxlen=_MAX_LOG_LINES)
        """The most recently received lines."""
        self.connection_count = 0
        """The total number of TCP connections accepted."""
        self.stalled = asyncio.Event()
        """Set while the device is stalled."""
        self.clients: set[asyncio.StreamWriter] = set()
        self._responsive = asyncio.Event()
        self._responsive.set()
        self._stall_prefix: str | None = None
        self._stall_duration_s = math.inf

    @abstractmethod
    def handle_line(self, line: str) -> bytes | None:
        """Execute `line`, and return the reply without its terminator, or None if there is no reply."""

    @property
    def lines(self) -> list[str]:
        """The text of the lines in `log`."""
        return [entry.line for entry in self.log]

    def stall(self, duration_s: float = math.inf, *, at: str = "") -> None:
        """Stop responding when the next line with the prefix `at` arrives.

        That line and all later ones are executed after `duration_s`, or when `resume` is called.
        """
        self._stall_prefix, self._stall_duration_s = at, duration_s

    def resume(self) -> None:
        """End the current stall, or cancel a pending one."""
        self._stall_prefix = None
        self.stalled.clear()
        self._responsive.set()

    def drop_clients(self) -> None:
        """Abort all TCP connections."""
        for writer in self.clients:
            writer.transport.abort()

    async def serve_client(self, reader: asyncio.StreamReader, write: Callable[[bytes], object]) -> None:
        """Execute the lines from `reader` and `write` their replies, until the client disconnects."""
        # A line longer than _MAX_LINE_BYTES raises ValueError, which ends the connection.
        with suppress(OSError, ValueError):
            while (raw_line := await reader.readline()).endswith(b"\n"):
                if not (line := raw_line.decode("latin-1").strip()):
                    continue
                self.log.append(ReceivedLine(time.monotonic(), line))
                if self._stall_prefix is not None and line.startswith(self._stall_prefix):
                    self._begin_stall(self._stall_duration_s)
                await self._responsive.wait()
                if (reply := self.handle_line(line)) is not None:
                    write(reply + self.reply_terminator)

    def _begin_stall(self, duration_s: float) -> None:
        self._stall_prefix = None
        self._responsive.clear()
        self.stalled.set()
        if duration_s < math.inf:
            asyncio.get_running_loop().call_later(duration_s, self.resume)


@asynccontextmanager
async def serve_on_loopback(device: Device, port: int = 0) -> AsyncIterator[str]:
    """Serve `device` on 127.0.0.1, and yield its address as HOST:PORT. Port 0 selects a free port."""
    tasks: set[asyncio.Task[None]] = set()

    async def handle_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            await device.serve_client(
                reader, lambda reply: None if writer.is_closing() else writer.write(reply)
            )
        finally:
            device.clients.discard(writer)
            writer.close()

    def accept_client(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        device.connection_count += 1
        device.clients.add(writer)
        tasks.add(task := asyncio.create_task(handle_client(reader, writer)))
        task.add_done_callback(tasks.discard)

    server = await asyncio.start_server(accept_client, "127.0.0.1", port, limit=_MAX_LINE_BYTES)
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        device.drop_clients()
        await _cancel_tasks(*tasks)
        await server.wait_closed()


@asynccontextmanager
async def serve_on_pseudo_terminal(device: Device) -> AsyncIterator[str]:
    """Serve `device` on a pseudo-terminal, and yield its path for use as a serial port. POSIX only."""
    import tty

    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_MAX_LINE_BYTES)
    device_fd, client_fd = os.openpty()
    tty.setraw(client_fd)
    with ExitStack() as stack:
        # Keeping the client's end open prevents a hang-up while a client reopens it.
        stack.callback(os.close, client_fd)
        write_transport, _ = await loop.connect_write_pipe(
            asyncio.Protocol, os.fdopen(os.dup(device_fd), "wb", 0)
        )
        stack.callback(write_transport.abort)
        read_transport, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(device_fd, "rb", 0)
        )
        task = asyncio.create_task(device.serve_client(reader, write_transport.write))
        try:
            yield os.ttyname(client_fd)
        finally:
            read_transport.close()
            await _cancel_tasks(task)
    # Transports close their files on the next iteration of the event loop.
    await asyncio.sleep(0)


async def _cancel_tasks(*tasks: asyncio.Task[None]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
