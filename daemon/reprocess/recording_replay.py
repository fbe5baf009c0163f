"""Classifies the inspections of a scan list in order, with one transaction for each batch."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lambwatch.daemon.common.clock import Moment
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.label_import import create_record
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.result_messages import InspectionResult
from lambwatch.daemon.reprocess.demodulator import Demodulator
from lambwatch.daemon.reprocess.read_ahead import ReadAhead, get_default_process_count
from lambwatch.daemon.store import Store
from lambwatch.drivers.errors import DriverError
from lambwatch.drivers.scan_list import Inspection, read_inspection
from lambwatch.models.errors import DataError

log = logging.getLogger(__name__)


class _ReplayCancelledError(Exception):
    """Ends a fit or a simulation after `RecordingReplay.cancel`."""


class RecordingReplay:
    """Passes the `inspections` of `scan_list` to their specimens' `pipelines`, which write to `store`.

    Refits and the wave model are computed between inspections, so no result depends on the machine's speed.
    """

    def __init__(
        self,
        scan_list: Path,
        inspections: Sequence[Inspection],
        store: Store,
        pipelines: Mapping[str | None, Pipeline],
    ) -> None:
        self._scan_list, self._inspections, self._pipelines = scan_list, inspections, pipelines
        self._stores_raw_data = store.data_directory is not None
        self._read_ahead = ReadAhead(
            inspections,
            len(inspections),
            lambda inspection: inspection,
            Demodulator(read_inspection, self._stores_raw_data),
            get_default_process_count(),
        )
        self._remaining_inspections, self._processed_count = iter(self._read_ahead), 0
        self._deferred_error: Exception | None = None
        self._cancel_event = threading.Event()

    @property
    def next_pipeline(self) -> Pipeline | None:
        """The pipeline of the next inspection, or None after the last one."""
        if self._processed_count == len(self._inspections):
            return None
        return self._pipelines[self._inspections[self._processed_count].specimen]

    def process_batch(self, duration_s: float) -> list[InspectionResult]:
        """Process and commit the next inspections of one specimen, until `duration_s` has elapsed.

        An invalid inspection ends the batch, and the next call raises its `InputError` or `DriverError`.
        """
        if self._deferred_error:
            raise self._deferred_error
        pipeline, end_s = self.next_pipeline, time.monotonic() + duration_s
        results: list[InspectionResult] = []
        assert pipeline is not None
        try:
            while self.next_pipeline is pipeline and (not results or time.monotonic() < end_s):
                results.append(self._process_inspection(pipeline, next(self._remaining_inspections)))
                self._processed_count += 1
                self._refit_if_due(pipeline)
        except (InputError, DriverError, _ReplayCancelledError) as error:
            self._deferred_error = error
        pipeline.unit_of_work.commit()
        return results

    def cancel(self) -> None:
        """Interrupt a fit or a simulation that `process_batch` runs in another thread."""
        self._cancel_event.set()

    def close(self) -> None:
        """End the child processes."""
        self._read_ahead.close()

    def _process_inspection(self, pipeline: Pipeline, inspection: Inspection) -> InspectionResult:
        record = create_record(inspection, ())
        # The pipeline reads the stored scans of a baseline's first inspection, to compare the bursts.
        may_start_baseline = pipeline.model.may_add_frequency(record)
        try:
            if demodulated := self._read_ahead.get_demodulated_scans(pipeline.model, record):
                record, raw_data = demodulated.add_to_record(record), demodulated.raw_data
            else:
                record = replace(record, scans=read_inspection(inspection))
                raw_data = record.pack_raw_data() if self._stores_raw_data or may_start_baseline else []
            self._build_wave_model_if_due(pipeline, record)
            received_at = Moment(inspection.time or pipeline.clock.utc(), pipeline.clock.monotonic())
            result = pipeline.process_inspection(record, received_at)
        except DataError as error:
            location = f"{inspection.files[0]} ({self._scan_list}, line {inspection.line})"
            raise InputError(f"{location}: {error}") from None
        pipeline.stage_raw_data(result.state.seq, raw_data)
        if may_start_baseline:
            pipeline.unit_of_work.commit()
        return result

    def _build_wave_model_if_due(self, pipeline: Pipeline, record: InspectionRecord) -> None:
        if job := pipeline.create_wave_model_job(record):
            try:
                pipeline.wave_model.apply_model(job.build_model(self._check_cancelled))
            except DataError as error:
                raise InputError(f"the wave model of [layout] cannot be built: {error}") from None

    def _refit_if_due(self, pipeline: Pipeline) -> None:
        model = pipeline.model
        if not model.take_refit_request():
            return
        try:
            while compute_fit := model.assessor.create_refit_job(self._check_cancelled):
                model.apply_refit(model.assessor, compute_fit())
        except _ReplayCancelledError:
            raise
        except Exception:
            log.exception("the refit failed; the model keeps its hyperparameters")

    def _check_cancelled(self) -> None:
        if self._cancel_event.is_set():
            raise _ReplayCancelledError
