"""Passes queued inspections through the pipeline, with one transaction for each batch."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from lambwatch.daemon.common.clock import Clock, Moment
from lambwatch.daemon.common.timestamps import MAX_CLOCK_SKEW_S
from lambwatch.daemon.messages.core import State, StateMessage
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.processor import InspectionResult, Pipeline
from lambwatch.daemon.runtime.batch_committer import Batch, BatchCommitter, ProcessedInspection
from lambwatch.daemon.runtime.inspection_queue import InspectionQueue, QueuedInspection, ScanReceipt
from lambwatch.daemon.runtime.liveness import LivenessTracker, StaleReason
from lambwatch.daemon.runtime.monitor import InspectionSink
from lambwatch.daemon.runtime.pipeline_executor import PipelineExecutor
from lambwatch.daemon.runtime.refit_scheduler import RefitScheduler
from lambwatch.daemon.runtime.result_publisher import ResultPublisher
from lambwatch.daemon.store.receipts import stage_receipt

log = logging.getLogger(__name__)

BATCH_WINDOW_S = 0.006
"""Scans that arrive closer together than this share a commit, which costs as much as several scans."""
OVERLOAD_ALARM_HOLD_S = 300.0
"""The time without a dropped inspection after which the alarm `data:overload` clears."""


class BatchProcessor(InspectionSink):
    """Queues inspections on the event loop, and processes them in the pipeline thread.

    The threads share only the queue. A batch job is submitted exactly when the queue becomes non-empty, and
    takes all its items. It leaves its commit to overlap the next batch job, if one is submitted.
    With `report_failures`, an inspection that raises makes the state `unknown`.
    """

    def __init__(
        self,
        clock: Clock,
        executor: PipelineExecutor,
        liveness: LivenessTracker,
        results: ResultPublisher,
        refits: RefitScheduler,
        *,
        report_failures: bool,
    ) -> None:
        self._clock, self._executor, self._liveness = clock, executor, liveness
        self._results, self._refits, self._report_failures = results, refits, report_failures
        self._queue = InspectionQueue()
        # For the event loop only.
        self._submit_listeners: list[Callable[[InspectionRecord], object]] = []
        self._result_listeners: list[Callable[[InspectionResult], object]] = []
        self._publish_listeners: list[Callable[[InspectionRecord, StateMessage], object]] = []
        self.dropped_count = 0
        """The records that overflow dropped, or whose processing failed."""
        # For the pipeline thread only.
        self._committer = BatchCommitter(self._update_overload_alarm, self._report_committed)
        executor.set_batch_flush(self._committer.flush_batches)
        self._batch_start_s = self._last_report_s = -math.inf
        self._unreported_results: list[InspectionResult] = []
        self._last_reported_state: State | None = None
        self._newest_crack_time: datetime | None = None
        self._reported_overflow_count, self._last_overflow_s = 0, clock.monotonic()

    def submit_inspection(self, record: InspectionRecord) -> asyncio.Future[InspectionResult | None]:
        return self._enqueue_record(record, skip_batch_delay=False)

    async def process_inspection(
        self, record: InspectionRecord, receipt: ScanReceipt | None = None, *, time: datetime | None = None
    ) -> InspectionResult:
        result = await self._enqueue_record(record, receipt, skip_batch_delay=True, time=time)
        assert result is not None
        return result

    def add_submit_listener(self, listener: Callable[[InspectionRecord], object]) -> None:
        self._submit_listeners.append(listener)

    def add_result_listener(self, listener: Callable[[InspectionResult], object]) -> None:
        self._result_listeners.append(listener)

    def add_publish_listener(self, listener: Callable[[InspectionRecord, StateMessage], object]) -> None:
        self._publish_listeners.append(listener)

    async def wait_until_idle(self) -> None:
        await self._executor.wait_until_idle()
        await self._refits.wait_until_idle()

    # Event loop

    def _enqueue_record(
        self,
        record: InspectionRecord,
        receipt: ScanReceipt | None = None,
        *,
        skip_batch_delay: bool,
        time: datetime | None = None,
    ) -> asyncio.Future[InspectionResult | None]:
        future: asyncio.Future[InspectionResult | None] = asyncio.get_running_loop().create_future()
        received_at = Moment(receipt.time if receipt else time or self._clock.utc(), self._clock.monotonic())
        was_empty, dropped_items = self._queue.put_item(
            QueuedInspection(record, received_at, future, skip_batch_delay, receipt)
        )
        if was_empty:
            self._executor.run_batch_job(self._process_batch)
        for item in dropped_items:
            item.resolve_future(None)
        self.dropped_count += len(dropped_items)
        self._liveness.record_inspection_queued(dropped_count=len(dropped_items))
        for listener in self._submit_listeners:
            listener(record)
        return future

    def _handle_classified(self, results: Sequence[InspectionResult]) -> None:
        for result in results:
            self._results.record_result(result)
            for listener in self._result_listeners:
                try:
                    listener(result)
                except Exception:
                    log.exception("a result listener failed on inspection %d", result.state.seq)

    def _handle_committed(self, batch: Batch) -> None:
        errors = [result for _, result in batch if isinstance(result, Exception)]
        self._liveness.record_batch_finished(len(batch), has_result=len(errors) < len(batch))
        self.dropped_count += len(errors)
        if errors and self._report_failures:
            reason = StaleReason("processing_failed", f"an inspection could not be processed: {errors[-1]!r}")
            self._results.publish_unknown_state(reason)
        for item, result in batch:
            if isinstance(result, InspectionResult) and not result.is_superseded:
                self._results.publish_result(result)
                for listener in self._publish_listeners:
                    listener(item.record, result.state)
            item.resolve_future(result)
        self._results.publish_stored_alerts()

    # Pipeline thread

    def _process_batch(self, pipeline: Pipeline) -> None:
        delay_s = self._batch_start_s + BATCH_WINDOW_S - time.monotonic()
        if delay_s > 0 and (newest := self._queue.peek_newest()) and not newest.skip_batch_delay:
            time.sleep(delay_s)
        self._batch_start_s = self._last_report_s = time.monotonic()
        committer = self._committer
        for item in self._queue.take_all():
            committer.advance_commits(pipeline, is_batch_complete=False)
            result = self._process_item(pipeline, item)
            committer.add_inspection(ProcessedInspection(item, result))
            # The job's report must not publish an alarm before its alert is stored.
            if isinstance(result, InspectionResult) and result.alerts:
                self._report_classified()
                committer.flush_batches(pipeline)
        self._report_classified()
        if self._queue.peek_newest():
            committer.advance_commits(pipeline, is_batch_complete=True)
            return
        committer.flush_batches(pipeline)
        if self._queue.peek_newest() is None:
            pipeline.store.checkpoint_wal_if_due()

    def _process_item(self, pipeline: Pipeline, item: QueuedInspection) -> InspectionResult | Exception:
        """Classify `item`, and stage all its writes."""
        try:
            result = pipeline.process_inspection(self._mark_if_late(pipeline, item), item.received_at)
            if not result.is_superseded:
                self._add_classified(result)
            pipeline.stage_raw_data(result.state.seq, item.record.pack_raw_data())
            if item.receipt:
                stage_receipt(pipeline.store, item.receipt.digest, result.state.seq, item.record.error)
        except Exception as error:
            return error
        return result

    def _add_classified(self, result: InspectionResult) -> None:
        """Report a change of state to the event loop immediately, and other results once per batch window."""
        self._unreported_results.append(result)
        has_changed = result.state.state != self._last_reported_state
        self._last_reported_state = result.state.state
        if has_changed or time.monotonic() - self._last_report_s > BATCH_WINDOW_S:
            self._report_classified()

    def _report_classified(self) -> None:
        if self._unreported_results:
            self._executor.call_on_event_loop(self._handle_classified, self._unreported_results)
            self._unreported_results, self._last_report_s = [], time.monotonic()

    def _report_committed(self, batch: Batch) -> None:
        self._report_classified()
        self._executor.call_on_event_loop(self._handle_committed, batch)

    def _update_overload_alarm(self, pipeline: Pipeline) -> None:
        overflow_count, now_s = self._queue.overflow_count, self._clock.monotonic()
        if overflow_count > self._reported_overflow_count:
            self._reported_overflow_count, self._last_overflow_s = overflow_count, now_s
            reason = (
                f"inspections arrive faster than they are processed and stored; {overflow_count} have been "
                "dropped since the daemon started"
            )
            pipeline.alarms.set_alarm("data", "overload", reason)
        elif now_s - self._last_overflow_s >= OVERLOAD_ALARM_HOLD_S:
            pipeline.alarms.set_alarm("data", "overload", None)

    def _mark_if_late(self, pipeline: Pipeline, item: QueuedInspection) -> InspectionRecord:
        """Return the item's record, with `is_late` if its sender dates it before a scan with a crack."""
        if item.receipt is None:
            return item.record
        last_state = pipeline.checkpoint.alarm_rules.last_classified
        crack_times = [self._newest_crack_time] if self._newest_crack_time else []
        if last_state and last_state.state != "healthy":
            crack_times.append(last_state.time)
        # After the system date is set back, every scan would otherwise count as late.
        max_time = self._clock.utc() + timedelta(seconds=MAX_CLOCK_SKEW_S)
        self._newest_crack_time = newest = max((utc for utc in crack_times if utc <= max_time), default=None)
        return replace(item.record, is_late=newest is not None and item.receipt.time < newest)
