"""Awaits blocking calls that may never return, such as those to a network share or a vendor's SDK."""

import asyncio
from collections.abc import Callable

from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.serial_worker import SerialWorker


class CallTimeoutError(InstrumentError):
    """A call has timed out, and may still be running."""


class OneAtATime:
    """Runs calls in order off the event loop. A hung call occupies one thread and does not block exit.

    Executors, and so `asyncio.to_thread`, join their threads at exit and start another for each hung call.
    `name` names the thread and starts the timeout's message.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._worker = SerialWorker(name)

    async def run[T](self, call: Callable[[], T], timeout_s: float) -> T:
        """Return the result of `call`, or raise `CallTimeoutError` after `timeout_s`, including queueing.

        A call that is still queued at a timeout or a cancellation never runs.
        """
        thread_future = self._worker.submit(call, exit_when_idle=True)
        loop_future = asyncio.wrap_future(thread_future)
        try:
            await asyncio.wait([loop_future], timeout=timeout_s)
            if not loop_future.done():
                raise CallTimeoutError(f"{self._name}: no answer within {timeout_s:g} s")
            return loop_future.result()
        finally:
            thread_future.cancel()
            loop_future.cancel()
