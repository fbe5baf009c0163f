"""Runs a request handler in a child process, which can be killed if it hangs.

`WorkerProcess` is the parent's side and `main` is the child's. The child exits when its connection closes
or when one request exceeds the watchdog timeout, so a killed parent leaves no process behind.
"""

import faulthandler
import os
import pickle
import pkgutil
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, Protocol

from lambwatch.drivers.blocking import CallTimeoutError, OneAtATime
from lambwatch.drivers.errors import InstrumentError

KILL_TIMEOUT_S = 1.0
WATCHDOG_MARGIN_S = 5.0
"""Added to the longest request timeout, so that a live parent times out before the child's watchdog does."""
_STDERR_FD = 2


class WorkerExitedError(InstrumentError):
    """The child process could not be started, has exited, or was closed."""


class RequestHandler(Protocol):
    """The object that a child process creates and passes each request to."""

    def handle_request(self, request: Any) -> object:
        """Return the response. An exception terminates the child process."""

    def close(self) -> None:
        """Release resources before the child process exits."""


class _Channel:
    """A `Connection` that transfers array data out of band.

    `Connection.recv` reacquires the GIL for every 64 KiB, which is slow while another thread is busy.
    """

    def __init__(self, stream: socket.socket) -> None:
        self._socket = stream
        self._connection: Connection[Any, Any] = Connection(os.dup(stream.fileno()))

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL, buffer_callback=buffers.append)
        self._connection.send((body, [buffer.raw().nbytes for buffer in buffers]))
        for buffer in buffers:
            self._socket.sendall(buffer.raw())

    def receive(self) -> Any:
        body, buffer_sizes = self._connection.recv()
        return pickle.loads(body, buffers=[self._receive_buffer(size) for size in buffer_sizes])

    def close(self) -> None:
        self._connection.close()
        self._socket.close()

    def _receive_buffer(self, size: int) -> bytearray:
        buffer = bytearray(size)
        remaining = memoryview(buffer)
        while remaining:
            byte_count = self._socket.recv_into(remaining, 0, socket.MSG_WAITALL)
            if byte_count == 0:
                raise EOFError
            remaining = remaining[byte_count:]
        return buffer


class WorkerProcess:
    """One child process that serves requests in order. It is not restarted after it exits.

    The child calls `handler_factory(*arguments)` to create its `RequestHandler`. The factory is given as
    "module:name", so that the parent need not import it. `max_timeout_s` is the longest timeout of any
    request, and `name` is used in error messages.
    """

    def __init__(self, name: str, handler_factory: str, *arguments: object, max_timeout_s: float) -> None:
        self._name = name
        self._setup = (handler_factory, arguments, max_timeout_s + WATCHDOG_MARGIN_S)
        self._executor = OneAtATime(name)
        self._process: subprocess.Popen[bytes] | None = None
        self._channel: _Channel | None = None
        self.is_closed = False

    @property
    def pid(self) -> int | None:
        """The child's process ID, or None before it has started."""
        return self._process.pid if self._process else None

    def start(self) -> None:
        """Start the child ahead of the first request, which otherwise starts it and reports any failure."""
        with suppress(OSError):
            self._spawn()

    async def send_request(self, request: object, timeout_s: float) -> Any:
        """Return the handler's response, which is never confused with that of a cancelled request.

        Raises `WorkerExitedError`, or kills the child and raises `CallTimeoutError` after `timeout_s`.
        """
        try:
            return await self._executor.run(lambda: self.exchange_request(request), timeout_s)
        except CallTimeoutError:
            await self.close()
            raise

    async def close(self, grace_s: float = 0.0) -> None:
        """Give the child `grace_s` seconds to close its handler and exit, then kill it."""
        self.is_closed = True
        try:
            if grace_s:
                with suppress(CallTimeoutError):
                    await self._executor.run(self.wait_for_exit, grace_s)
        finally:
            self.kill()
        # A process that is blocked in the kernel survives SIGKILL, and must not block the caller.
        with suppress(CallTimeoutError):
            await self._executor.run(self.wait_for_exit, KILL_TIMEOUT_S)

    def kill(self) -> None:
        """Kill the child without waiting for it. A pending request raises `WorkerExitedError`."""
        self.is_closed = True
        if self._process:
            self._process.kill()

    def _spawn(self) -> None:
        if self._process or self.is_closed:
            return
        parent_socket, child_socket = socket.socketpair()
        with parent_socket, child_socket:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(child_socket.fileno())],
                stdin=subprocess.DEVNULL,
                # Library output must not mix with the parent's machine-readable output.
                stdout=_STDERR_FD,
                pass_fds=[child_socket.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                # Ctrl-C must reach only the parent, which stops the load frame first.
                start_new_session=True,
            )
            self._channel = _Channel(parent_socket.dup())
        self._channel.send(self._setup)

    def exchange_request(self, request: object) -> Any:
        """Do what `send_request` does, but block, with no timeout. It is for one thread at a time."""
        try:
            self._spawn()
            if self._channel and not self.is_closed:
                self._channel.send(request)
                return self._channel.receive()
        except (OSError, EOFError) as error:
            if self._process is None:
                raise WorkerExitedError(f"{self._name}: its process cannot be started: {error}") from None
        was_closed, self.is_closed = self.is_closed, True
        exit_code = self.wait_for_exit()
        reason = "was closed" if was_closed else f"its process ended with status {exit_code}"
        raise WorkerExitedError(f"{self._name}: {reason}")

    def wait_for_exit(self) -> int | None:
        """Close the connection, which asks the child to exit, and return its exit code."""
        if self._channel:
            self._channel.close()
        return self._process.wait() if self._process else None


def main() -> None:
    """Serve requests on the socket whose file descriptor is the first command-line argument."""
    stream = socket.socket(fileno=int(sys.argv[1]))
    stream.set_inheritable(False)
    channel = _Channel(stream)
    try:
        handler_factory, arguments, watchdog_timeout_s = channel.receive()
    except EOFError, OSError:
        return
    # This watchdog does not need the GIL, so a hung child exits even if its parent was killed.
    faulthandler.dump_traceback_later(watchdog_timeout_s, exit=True)
    handler: RequestHandler = pkgutil.resolve_name(handler_factory)(*arguments)
    faulthandler.cancel_dump_traceback_later()
    while True:
        try:
            request = channel.receive()
        except EOFError, OSError:
            break
        faulthandler.dump_traceback_later(watchdog_timeout_s, exit=True)
        response = handler.handle_request(request)
        faulthandler.cancel_dump_traceback_later()
        try:
            channel.send(response)
        except OSError:
            break
    faulthandler.dump_traceback_later(watchdog_timeout_s, exit=True)
    handler.close()
    # A normal exit would wait for any threads that a library has left running.
    os._exit(0)


if __name__ == "__main__":
    main()
