"""The asynchronous interface to an instrument's connection."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.link.session import LinkSession
from lambwatch.drivers.link.settings import IdentityCheck, LinkSettings
from lambwatch.drivers.serial_worker import SerialWorker

_MAX_URGENT_DELAY_S = 0.08
"""The maximum time for which a pending reply may delay an urgent command."""


class Link:
    """Runs transactions one at a time. After a failure, the next one reopens the connection."""

    def __init__(self, name: str, settings: LinkSettings, identity: IdentityCheck) -> None:
        self._session = LinkSession(name, settings, identity)
        self._worker = SerialWorker(self._session.name)
        self._timeout_s = settings.timeout_s
        self.is_connected = False

    @property
    def identity_reply(self) -> str:
        """The instrument's reply to the latest identity query."""
        return self._session.identity_reply

    def create_error(self, cause: str) -> InstrumentError:
        """Return an error that names the instrument and `cause`."""
        return self._session.create_error(cause)

    def require_connection(self) -> None:
        if not self.is_connected:
            raise self.create_error("is not connected")

    async def connect(self) -> None:
        """Open the link and check the identity. After a failure, a connected link stays so and retries."""
        was_connected, self.is_connected = self.is_connected, True
        try:
            await self.run_transaction(lambda session: None)
        except BaseException:
            if not was_connected:
                await self.close()
            raise

    async def run_transaction[T](self, transaction: Callable[[LinkSession], T]) -> T:
        """Run `transaction` atomically in the worker thread. It never starts after a cancellation."""
        self._require_usable()
        cancellation, session = threading.Event(), self._session

        def should_abort(waited_s: float) -> bool:
            is_delaying_urgent_call = self._worker.has_urgent_call and waited_s > _MAX_URGENT_DELAY_S
            return is_delaying_urgent_call or cancellation.is_set() or not self.is_connected

        def run_in_worker() -> T:
            session.should_abort = should_abort
            if not should_abort(0):
                session.ensure_synchronized()
            if should_abort(0):
                raise self.create_error("the request was aborted before it was sent")
            return transaction(session)

        try:
            return await self._await_result(self._worker.submit(run_in_worker))
        finally:
            cancellation.set()

    async def query(self, *lines: str) -> str:
        """Send `lines` and return the reply to the last, which must be the only query."""
        return await self.run_transaction(lambda session: session.query(*lines))

    async def query_urgently(self, *lines: str) -> str:
        """Like `query`, for idempotent safety commands.

        They bypass the queue and `reconnect_s`, and are sent even if the caller is cancelled.
        """
        self._require_usable()

        def run_query() -> str:
            self._session.should_abort = lambda waited_s: False
            with suppress(InstrumentError):
                return self._session.query_urgently(*lines)
            # Only a failed attempt reveals that an idle connection was dropped, so retry once.
            return self._session.query_urgently(*lines)

        return await self._await_result(self._worker.submit(run_query, is_urgent=True))

    async def close(self) -> None:
        if self.is_connected:
            self.is_connected = False
            with suppress(InstrumentError):
                await self._await_result(self._worker.submit(self._session.close, exit_when_idle=True))

    def _require_usable(self) -> None:
        self.require_connection()
        self._raise_if_hung()

    def _raise_if_hung(self) -> None:
        # pyvisa-py's socket writes have no timeout.
        if time.monotonic() > self._session.hang_deadline_s:
            raise self.create_error("a call to its interface has not returned")

    async def _await_result[T](self, thread_future: Future[T]) -> T:
        future = asyncio.wrap_future(thread_future)
        # Retrieve the exception, since the caller may be cancelled before the call fails.
        future.add_done_callback(lambda completed_future: completed_future.exception())
        while not (await asyncio.wait([future], timeout=self._timeout_s))[0]:
            self._raise_if_hung()
        return future.result()
