"""Owns the pipeline and the thread in which it runs."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from lambwatch.daemon.messages.core import ActiveAlarms, Alarm
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.runtime.liveness import LivenessTracker
from lambwatch.daemon.runtime.monitor import JobRunner

log = logging.getLogger(__name__)

MAX_PENDING_JOBS = 1000


class JobReport(NamedTuple):
    """The pipeline's state at the end of a job, for the event loop."""

    alarms: ActiveAlarms
    is_refit_requested: bool


class PipelineExecutor(JobRunner):
    """Runs jobs in the pipeline thread. Call its methods on the event loop, except `call_on_event_loop`.

    Results return to the event loop in the order in which the pipeline thread produced them.
    """

    def __init__(self, pipeline: Pipeline, liveness: LivenessTracker) -> None:
        self._pipeline, self._liveness = pipeline, liveness
        self._thread_pool, self._loop = ThreadPoolExecutor(1, "pipeline"), asyncio.get_running_loop()
        self._listeners: list[Callable[[JobReport], object]] = []
        self._flush_batches: Callable[[Pipeline], None] = lambda _: None
        self.dropped_count = 0

    def add_job_listener(self, listener: Callable[[JobReport], object]) -> None:
        """Call `listener` on the event loop after each job, before the job's caller resumes."""
        self._listeners.append(listener)

    def set_batch_flush(self, flush_batches: Callable[[Pipeline], None]) -> None:
        """Call `flush_batches` in the pipeline thread before each job that is not from `run_batch_job`."""
        self._flush_batches = flush_batches

    def run_job[T](self, job: Callable[[Pipeline], T]) -> asyncio.Future[T]:
        def flush_and_run(pipeline: Pipeline) -> T:
            self._flush_batches(pipeline)
            return job(pipeline)

        return self.run_batch_job(flush_and_run)

    def run_batch_job[T](self, job: Callable[[Pipeline], T]) -> asyncio.Future[T]:
        """Run `job`, even while the commit of an earlier batch job is incomplete."""
        future: asyncio.Future[T] = self._loop.create_future()

        def run_in_thread() -> None:
            try:
                result = job(self._pipeline)
            except Exception as error:
                self.call_on_event_loop(finish_job, self._create_report(), future.set_exception, error)
            else:
                self.call_on_event_loop(finish_job, self._create_report(), future.set_result, result)

        def finish_job(report: JobReport, resolve_future: Callable[[object], None], value: object) -> None:
            self._liveness.record_job_finished()
            if not future.done():
                resolve_future(value)
            for listener in self._listeners:
                listener(report)

        self._liveness.record_job_submitted()
        self._thread_pool.submit(run_in_thread)
        return future

    def submit_nowait(self, job: Callable[[Pipeline], bool]) -> asyncio.Future[bool]:
        """Run `job` for a caller that may ignore the future, which is False if the job fails.

        With `MAX_PENDING_JOBS` pending, the job is dropped and counted, and the future is False at once.
        """

        def run_and_log(pipeline: Pipeline) -> bool:
            try:
                return job(pipeline)
            except Exception:
                log.exception("a pipeline job failed")
                return False

        if self._liveness.pending_job_count < MAX_PENDING_JOBS:
            return self.run_job(run_and_log)
        self.dropped_count += 1
        future: asyncio.Future[bool] = self._loop.create_future()
        future.set_result(False)
        return future

    def commit_job(self, job: Callable[[Pipeline], object]) -> asyncio.Future[bool]:
        def run_and_commit(pipeline: Pipeline) -> bool:
            job(pipeline)
            return pipeline.unit_of_work.commit()

        return self.submit_nowait(run_and_commit)

    async def replace_pipeline(self, pipeline: Pipeline) -> None:
        def assign_pipeline(_: Pipeline) -> None:
            self._pipeline = pipeline

        if pipeline is not self._pipeline:
            await self.run_job(assign_pipeline)

    async def wait_until_idle(self) -> None:
        """Wait for the jobs submitted so far."""
        if self._liveness.pending_job_count:
            await self.run_job(lambda _: None)

    def peek_active_alarms(self) -> tuple[Alarm, ...]:
        """Return the alarms in memory, including those of a job that is blocked on the disk."""
        return self._pipeline.alarms.list_active_alarms()

    def call_on_event_loop(self, callback: Callable[..., object], *arguments: object) -> None:
        """Schedule `callback(*arguments)` on the event loop, from the pipeline thread."""
        self._loop.call_soon_threadsafe(callback, *arguments)

    def close(self) -> None:
        """Block until all jobs have run, and end the thread."""
        self._thread_pool.shutdown()

    def _create_report(self) -> JobReport:
        return JobReport(self._pipeline.alarms.get_summary(), self._pipeline.model.take_refit_request())
