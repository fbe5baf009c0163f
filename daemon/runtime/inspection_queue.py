"""The bounded queue of inspections between the event loop and the pipeline thread."""

import asyncio
import threading
from collections import deque
from dataclasses import dataclass, replace
from datetime import datetime

from lambwatch.daemon.common.clock import Moment
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.result_messages import InspectionResult

MAX_QUEUED_RECORDS = 256
MAX_QUEUED_BYTES = 64 << 20


@dataclass(frozen=True)
class ScanReceipt:
    """Identifies a scan from the network. It is committed in the same transaction as the inspection."""

    digest: bytes
    """The SHA-256 of the waveform file."""
    time: datetime
    """When the scan was recorded, in UTC. It becomes the inspection's time."""


@dataclass
class QueuedInspection:
    record: InspectionRecord
    received_at: Moment
    future: asyncio.Future[InspectionResult | None]
    skip_batch_delay: bool = False
    receipt: ScanReceipt | None = None

    def resolve_future(self, result: InspectionResult | Exception | None) -> None:
        """Set the future's result or exception, unless it was cancelled. Call it on the event loop."""
        if self.future.done():
            return
        if isinstance(result, Exception):
            self.future.set_exception(result)
        else:
            self.future.set_result(result)


class InspectionQueue:
    """A thread-safe queue. On overflow it drops the oldest unlabelled record, or else the oldest record.

    It always keeps the newest record, however large that is.
    """

    def __init__(self) -> None:
        self._items: deque[QueuedInspection] = deque()
        self._byte_count, self._lock = 0, threading.Lock()
        self.overflow_count = 0
        """The number of items that overflow has dropped."""

    def put_item(self, item: QueuedInspection) -> tuple[bool, list[QueuedInspection]]:
        """Append `item`. Returns whether the queue was empty, and the items that overflow dropped."""
        dropped_items = []
        with self._lock:
            items, was_empty = self._items, not self._items
            items.append(item)
            self._byte_count += item.record.nbytes
            while len(items) > 1 and (len(items) > MAX_QUEUED_RECORDS or self._byte_count > MAX_QUEUED_BYTES):
                dropped_items.append(self._drop_item())
            self.overflow_count += len(dropped_items)
        return was_empty, dropped_items

    def peek_newest(self) -> QueuedInspection | None:
        with self._lock:
            return self._items[-1] if self._items else None

    def take_all(self) -> list[QueuedInspection]:
        with self._lock:
            items, self._items, self._byte_count = list(self._items), deque(), 0
        return items

    def _drop_item(self) -> QueuedInspection:
        items = self._items
        index = next((index for index in range(len(items) - 1) if items[index].record.label is None), 0)
        dropped_item, successor = items[index], items[index + 1]
        # The settings record the acquisition's progress, which must be stored even if the scans are not.
        if settings := dropped_item.record.settings:
            successor.record = replace(successor.record, settings={**settings, **successor.record.settings})
        del items[index]
        self._byte_count -= dropped_item.record.nbytes
        return dropped_item
