"""A background task with a bounded queue, so that image analysis never delays an inspection."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress


class BoundedStage[Item](ABC):
    """Processes items in order on the event loop. If `capacity` items are queued, the oldest is dropped."""

    def __init__(self, capacity: int) -> None:
        self._queue: asyncio.Queue[Item] = asyncio.Queue(capacity)
        self.unfinished_count = 0
        """The number of items that are queued or being processed."""

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """Process items until the context exits. Unfinished items are then abandoned."""
        task = asyncio.create_task(self._process_queue())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def wait_until_idle(self, timeout_s: float | None = None) -> None:
        """Return when every queued item has been processed, or after `timeout_s`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._queue.join(), timeout_s)

    @abstractmethod
    async def _process_item(self, item: Item) -> None:
        """Process one item. It must report its own failures, since an exception stops the stage."""

    def _enqueue(self, item: Item) -> int:
        """Queue `item` and return the number of items that were dropped to make room."""
        dropped_count = 0
        if self._queue.full():
            self._queue.get_nowait()
            self._mark_finished()
            dropped_count = 1
        self._queue.put_nowait(item)
        self.unfinished_count += 1
        return dropped_count

    async def _process_queue(self) -> None:
        while True:
            await self._process_item(await self._queue.get())
            self._mark_finished()

    def _mark_finished(self) -> None:
        self._queue.task_done()
        self.unfinished_count -= 1
