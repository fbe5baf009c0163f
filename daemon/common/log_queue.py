"""Writes log records from a thread, so that a blocked terminal or pipe cannot stall the event loop."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from logging.handlers import QueueHandler, QueueListener
from queue import SimpleQueue

MAX_QUEUED_RECORDS = 10_000


class _BoundedQueueHandler(QueueHandler):
    """Drops records while `MAX_QUEUED_RECORDS` are waiting, and reports their count ahead of the next one."""

    def __init__(self, records: SimpleQueue[logging.LogRecord]) -> None:
        super().__init__(records)
        self._records = records
        self._dropped_count = 0

    def prepare(self, record: logging.LogRecord) -> logging.LogRecord:
        """Unlike the base class, keeps `exc_info` for the output handler to format."""
        record = copy.copy(record)
        record.msg, record.args = record.getMessage(), None
        return record

    def enqueue(self, record: logging.LogRecord) -> None:
        if self._records.qsize() >= MAX_QUEUED_RECORDS:
            self._dropped_count += 1
        else:
            self.report_dropped_records()
            self._records.put(record)

    def report_dropped_records(self) -> None:
        if self._dropped_count:
            message = f"{self._dropped_count} log records were dropped while standard error was blocked"
            self._records.put(logging.LogRecord(__name__, logging.WARNING, __file__, 0, message, None, None))
            self._dropped_count = 0


@contextmanager
def queue_log_records() -> Iterator[None]:
    """Runs the root logger's handlers in a thread. On exit, waits until the queued records are written."""
    root, records = logging.getLogger(), SimpleQueue[logging.LogRecord]()
    output_handlers, queue_handler = root.handlers, _BoundedQueueHandler(records)
    with QueueListener(records, *output_handlers, respect_handler_level=True):
        root.handlers = [queue_handler]
        try:
            yield
        finally:
            root.handlers = output_handlers
            queue_handler.report_dropped_records()
