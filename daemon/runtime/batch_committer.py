"""Commits processed inspections in batches, while the pipeline thread analyses the next ones."""

import time
from collections.abc import Callable
from typing import NamedTuple

from lambwatch.daemon.pipeline.processor import InspectionResult, Pipeline
from lambwatch.daemon.runtime.inspection_queue import QueuedInspection

COMMIT_INTERVAL_S = 0.05
"""The age at which a batch is committed although more inspections are queued."""
MAX_BATCH_AGE_S = 0.25
"""The age at which the analysis waits for the disk. This bounds memory, and shows the watchdog a stall."""


class ProcessedInspection(NamedTuple):
    item: QueuedInspection
    result: InspectionResult | Exception


type Batch = list[ProcessedInspection]


class BatchCommitter:
    """Holds the open batch, and at most one batch that is being written. For the pipeline thread.

    `before_commit` is called before each transaction. `on_committed` receives the batches in order, each
    after its commit has ended. If that raised an exception, the exception replaces every result.
    """

    def __init__(
        self, before_commit: Callable[[Pipeline], None], on_committed: Callable[[Batch], None]
    ) -> None:
        self._before_commit, self._on_committed = before_commit, on_committed
        self._open_batch: Batch = []
        self._opened_s = 0.0
        self._pending_commit: tuple[Batch, Callable[[], object]] | None = None

    def add_inspection(self, inspection: ProcessedInspection) -> None:
        """Add an inspection whose writes are all staged to the open batch."""
        if not self._open_batch:
            self._opened_s = time.monotonic()
        self._open_batch.append(inspection)

    def advance_commits(self, pipeline: Pipeline, *, is_batch_complete: bool) -> None:
        """Complete the pending commit and start the next, as far as that needs no wait for the disk."""
        age_s = time.monotonic() - self._opened_s if self._open_batch else 0.0
        must_wait = age_s >= MAX_BATCH_AGE_S
        if pipeline.store.is_writing and not must_wait:
            return
        self._complete_pending_commit()
        is_due = self._open_batch and (is_batch_complete or age_s >= COMMIT_INTERVAL_S)
        # Completing a commit may have started a WAL checkpoint.
        if must_wait or (is_due and not pipeline.store.is_writing):
            self._commit_open_batch(pipeline, pipeline.unit_of_work.start_commit)

    def flush_batches(self, pipeline: Pipeline) -> None:
        """Block until every added inspection is committed and reported."""
        self._complete_pending_commit()
        if self._open_batch:
            # With nothing to analyse meanwhile, the writer thread would only add thread switches.
            self._commit_open_batch(pipeline, lambda: pipeline.unit_of_work.commit)
            self._complete_pending_commit()

    def _commit_open_batch(
        self, pipeline: Pipeline, start_commit: Callable[[], Callable[[], object]]
    ) -> None:
        batch, self._open_batch = self._open_batch, []
        try:
            self._before_commit(pipeline)
            self._pending_commit = batch, start_commit()
        except Exception as error:
            self._report_failure(batch, error)

    def _complete_pending_commit(self) -> None:
        if self._pending_commit is None:
            return
        (batch, complete_commit), self._pending_commit = self._pending_commit, None
        try:
            complete_commit()
        except Exception as error:
            self._report_failure(batch, error)
        else:
            self._on_committed(batch)

    def _report_failure(self, batch: Batch, error: Exception) -> None:
        self._on_committed([ProcessedInspection(item, error) for item, _ in batch])
