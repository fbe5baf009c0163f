"""Refits the sizing model in a background thread, while inspections use the current hyperparameters."""

import asyncio
import logging
import time
from collections.abc import Callable

from lambwatch.daemon.mqtt.publisher import Publisher
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.runtime.liveness import LivenessTracker
from lambwatch.daemon.runtime.pipeline_executor import JobReport, PipelineExecutor
from lambwatch.models.assessment.assessor import Assessor, SizingFit

log = logging.getLogger(__name__)

# About ten optimiser iterations. It is bounded so that the fit progresses even if scans never pause.
_PAUSE_S = 0.002
# With more scans queued, none has a low latency anyway, and pausing would only add thread switches.
_MAX_BACKLOG_FOR_PAUSE = 4


class RefitScheduler:
    """Starts a refit, if one is due, whenever a pipeline job has changed the labels. For the event loop."""

    def __init__(
        self, executor: PipelineExecutor, liveness: LivenessTracker, publisher: Publisher | None
    ) -> None:
        self._executor, self._liveness, self._publisher = executor, liveness, publisher
        self._task: asyncio.Task[None] | None = None
        self._is_requested = False
        executor.add_job_listener(self._handle_job_report)

    def request_refit(self) -> None:
        """Check whether a refit is due, and run it. At most one runs at a time."""
        self._is_requested = True
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._refit_while_due())

    async def wait_until_idle(self) -> None:
        if self._task:
            await self._task

    def _handle_job_report(self, report: JobReport) -> None:
        if report.is_refit_requested:
            self.request_refit()

    async def _refit_while_due(self) -> None:
        try:
            while self._is_requested:
                self._is_requested = False
                # After a refit, the labels that were added during it may make another one due.
                if await self._refit_if_due():
                    self._is_requested = True
        except Exception:
            log.exception("the refit failed; the model keeps its hyperparameters")

    async def _refit_if_due(self) -> bool:
        assessor, compute_fit = await self._executor.run_job(self._prepare_refit)
        if compute_fit is None:
            return False
        fit = await asyncio.to_thread(compute_fit)
        await self._executor.run_job(lambda pipeline: pipeline.model.apply_refit(assessor, fit))
        return True

    def _prepare_refit(self, pipeline: Pipeline) -> tuple[Assessor, Callable[[], SizingFit] | None]:
        """Return the assessor, only to identify it later, and a fit function that any thread may call."""
        assessor = pipeline.model.assessor
        return assessor, assessor.create_refit_job(self._pause_for_scans)

    def _pause_for_scans(self) -> None:
        """Release the GIL, for which a scan in progress would otherwise wait at each of its thread switches.

        It runs in the refit thread and reads the event loop's counters unlocked. A stale value only adds or
        omits one pause.
        """
        backlog = self._liveness.pending_record_count
        if backlog <= _MAX_BACKLOG_FOR_PAUSE and (backlog or (self._publisher and self._publisher.is_busy)):
            time.sleep(_PAUSE_S)
