"""Reads and demodulates the next inspections in child processes, while the pipeline classifies in order."""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from lambwatch.daemon.pipeline.inspection import InspectionRecord, ScanFormat
from lambwatch.daemon.pipeline.model_manager import ModelManager
from lambwatch.daemon.pipeline.preprocessing import list_scan_formats
from lambwatch.daemon.reprocess.demodulator import DemodulatedScans, DemodulationWorker, Demodulator
from lambwatch.drivers.worker_process import WorkerExitedError, WorkerProcess

log = logging.getLogger(__name__)

MIN_PARALLEL_DURATION_S = 3.0
"""A shorter run starts no child process, because its imports would take about as long."""
# Three child processes demodulate faster than the pipeline classifies.
_MAX_PROCESS_COUNT = 4
# The duration of an inspection is assumed until this many have been timed.
_ASSUMED_INSPECTION_S, _MIN_TIMED_COUNT = 0.003, 5
_MAX_BATCH_SIZE, _MAX_BATCH_BYTES = 32, 16 << 20
_BATCHES_PER_WORKER = 3
_BATCH_TIMEOUT_S = 3600.0
_HANDLER_FACTORY = f"{DemodulationWorker.__module__}:{DemodulationWorker.__name__}"

type _Results = Sequence[DemodulatedScans | None]


def get_default_process_count() -> int:
    """Return the number of processes that one replay uses, including the calling one."""
    return min(os.process_cpu_count() or 1, _MAX_PROCESS_COUNT)


class _Assignment(NamedTuple):
    """An inspection is demodulated with `formats`, and its result is at `result_index` in `batch`."""

    formats: Sequence[ScanFormat]
    batch: Future[_Results]
    result_index: int


class _Worker[Key]:
    """A child process, with a thread that waits for its responses."""

    def __init__(self, demodulator: Demodulator[Key], first_key: Key) -> None:
        self._process = WorkerProcess(
            "the scan reader", _HANDLER_FACTORY, demodulator, max_timeout_s=_BATCH_TIMEOUT_S
        )
        self._process.start()
        self._thread_pool = ThreadPoolExecutor(1, "read-ahead")
        self._batches: list[Future[_Results]] = []
        # No inspection waits for this request, in which the process imports its modules and loads kernels.
        self._warm_up = self.submit_batch([first_key], ())

    @property
    def has_capacity(self) -> bool:
        self._batches = [batch for batch in self._batches if not batch.done()]
        is_ready = self._warm_up.done() and not self._process.is_closed
        return is_ready and len(self._batches) < _BATCHES_PER_WORKER

    def submit_batch(self, keys: Sequence[Key], formats: Sequence[ScanFormat]) -> Future[_Results]:
        self._batches.append(batch := self._thread_pool.submit(self._run_batch, keys, formats))
        return batch

    def close(self) -> None:
        self._process.kill()
        self._thread_pool.shutdown()
        self._process.wait_for_exit()

    def _run_batch(self, keys: Sequence[Key], formats: Sequence[ScanFormat]) -> _Results:
        try:
            results: _Results = self._process.exchange_request((keys, formats))
        except WorkerExitedError as error:
            log.debug("%s", error)
            return [None] * len(keys)
        return results


class ReadAhead[Item, Key]:
    """Iterates over `items`, at most `item_count` inspections, and demodulates later ones meanwhile.

    `get_key` returns the key by which `demodulator` reads an item. At most `process_count` processes are
    used, including this one. The results do not depend on that number, or on whether a child process fails.
    """

    def __init__(
        self,
        items: Iterable[Item],
        item_count: int,
        get_key: Callable[[Item], Key],
        demodulator: Demodulator[Key],
        process_count: int,
    ) -> None:
        self._items, self._item_count = iter(items), item_count
        self._get_key, self._demodulator = get_key, demodulator
        self._worker_count = min(process_count, _MAX_PROCESS_COUNT) - 1
        self._workers: list[_Worker[Key]] = []
        self._queue: deque[tuple[Item, _Assignment]] = deque()
        """The items after the current one that are being demodulated. They precede those in `_items`."""
        self._assignment: _Assignment | None = None
        self._batch_size = 1

    def __iter__(self) -> Iterator[Item]:
        # The minimum excludes one-time costs, such as loading kernels.
        min_duration_s = math.inf
        for index, item in enumerate(self._iterate_items()):
            inspection_s = min_duration_s if index >= _MIN_TIMED_COUNT else _ASSUMED_INSPECTION_S
            if not self._workers and (self._item_count - index) * inspection_s > MIN_PARALLEL_DURATION_S:
                for _ in range(self._worker_count):
                    self._workers.append(_Worker(self._demodulator, self._get_key(item)))
            start_s = time.monotonic()
            yield item
            min_duration_s = min(min_duration_s, time.monotonic() - start_s)

    def get_demodulated_scans(self, model: ModelManager, record: InspectionRecord) -> DemodulatedScans | None:
        """Return the scans of the current item as the pipeline of `model` would demodulate them now.

        `record` is the item's record without scans. If the result is None, the caller must read the scans.
        """
        if not self._workers or model.may_add_frequency(record):
            return None
        if not (formats := list_scan_formats(model.specimen)):
            return None
        self._submit_batches(formats)
        if (assignment := self._assignment) is None or assignment.formats != formats:
            return None
        while not assignment.batch.done() and self._demodulate_next_item(formats):
            self._submit_batches(formats)
        if result := assignment.batch.result()[assignment.result_index]:
            self._batch_size = max(min(_MAX_BATCH_BYTES // result.scan_byte_count, _MAX_BATCH_SIZE), 1)
        return result

    def close(self) -> None:
        """End the child processes."""
        for worker in self._workers:
            worker.close()

    @property
    def _workers_queue_length(self) -> int:
        """The number of items that the child processes may have pending."""
        return _BATCHES_PER_WORKER * len(self._workers) * self._batch_size

    def _iterate_items(self) -> Iterator[Item]:
        for item in self._items:
            self._assignment = None
            yield item
            while self._queue:
                queued_item, self._assignment = self._queue.popleft()
                yield queued_item

    def _submit_batches(self, formats: Sequence[ScanFormat]) -> None:
        for worker in self._workers:
            while (
                len(self._queue) < 3 * self._workers_queue_length
                and worker.has_capacity
                and (items := list(islice(self._items, self._batch_size)))
            ):
                batch = worker.submit_batch(list(map(self._get_key, items)), formats)
                self._queue += [
                    (item, _Assignment(formats, batch, index)) for index, item in enumerate(items)
                ]

    def _demodulate_next_item(self, formats: Sequence[ScanFormat]) -> bool:
        """Demodulate one item in this process. Returns False if none is left, or the queue is too long."""
        if len(self._queue) < 2 * self._workers_queue_length:
            for item in self._items:
                batch: Future[_Results] = Future()
                batch.set_result([self._demodulator.demodulate_inspection(self._get_key(item), formats)])
                self._queue.append((item, _Assignment(formats, batch, 0)))
                return True
        return False
