"""Runs the recordings in a scan list through the live pipeline."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from uuid import uuid4

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.pipeline.baseline_learning import BaselinePolicy
from lambwatch.daemon.pipeline.label_import import LabelList, group_by_specimen
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.result_messages import InspectionResult
from lambwatch.daemon.reprocess.recording_replay import RecordingReplay
from lambwatch.daemon.runtime.lifecycle import Runtime, start_runtime
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.store import Store
from lambwatch.drivers.formats.options import DEFAULT_OPTIONS, WaveformOptions
from lambwatch.drivers.scan_list import Inspection, list_waveform_files, read_scan_list
from lambwatch.models.assessment.labels import Label

log = logging.getLogger(__name__)

# Once the baseline has this many inspections, another one labelled 0 mm is classified before it is added.
_BASELINE_INSPECTION_COUNT = 3
_CONNECT_TIMEOUT_S = 2
_FLUSH_TIMEOUT_S = 5
_BATCH_DURATION_S = 0.2

type ProgressCallback = Callable[[], object]


@dataclass(frozen=True)
class Recordings:
    """The inspections of the scan list at `path`, with the labelled lists that train the model."""

    path: Path
    inspections: Sequence[Inspection]
    calibration: LabelList | None
    prior: LabelList | None

    @classmethod
    def from_scan_list(
        cls,
        path: Path,
        config: MonitorConfig,
        options: WaveformOptions = DEFAULT_OPTIONS,
        more_files: Sequence[Path] = (),
    ) -> Self:
        """Read the scan list at `path`, and the calibration and prior lists that `config.model` names.

        `options` applies to the scans and the calibration. With `more_files`, all are waveform files.
        """
        calibration, prior = config.model.calibration, config.model.prior
        return cls(
            path,
            list_waveform_files([path, *more_files], options)
            if more_files
            else read_scan_list(path, options),
            LabelList.from_file(calibration, is_prior=False, options=options) if calibration else None,
            LabelList.from_file(prior, is_prior=True) if prior else None,
        )

    def __len__(self) -> int:
        """Return the number of inspections in all three lists."""
        return len(self.inspections) + len(self.calibration or ()) + len(self.prior or ())


async def replay_recordings(
    recordings: Recordings,
    config: MonitorConfig,
    data_directory: Path | None,
    on_progress: ProgressCallback = lambda: None,
) -> AsyncGenerator[InspectionResult]:
    """Yield the result of each inspection, in order. Each specimen starts with a new pipeline.

    Results are stored in `data_directory`, or in memory if it is None. `on_progress` is called after each
    inspection of any of the lists. Raises `InputError` if a scan does not match its baseline, or if no
    specimen has a valid baseline.
    """
    # Recordings are sparse, so no further inspection of the same state could confirm an alarm.
    config = config.model_copy(update={"alarms": config.alarms.model_copy(update={"confirm": 1})})
    prior_labels: list[Label] = []
    if recordings.prior:
        prior_labels = await asyncio.to_thread(list, recordings.prior.read_all_labels(on_progress))
    with closing(Store(data_directory, "replay", create=True)) as store:
        pipelines = await asyncio.to_thread(
            _create_pipelines, recordings, config, store, prior_labels, on_progress
        )
        first_pipeline, has_broker = next(iter(pipelines.values())), config.mqtt.broker is not None
        # A commit publishes its alerts, which must not overtake the states of earlier inspections.
        batch_s = 0.0 if has_broker else _BATCH_DURATION_S
        with closing(RecordingReplay(recordings.path, recordings.inspections, store, pipelines)) as replay:
            async with start_runtime(first_pipeline, publish=has_broker, control_socket=False) as runtime:
                await _require_broker(runtime.monitor, data_directory)
                try:
                    while pipeline := replay.next_pipeline:
                        await runtime.executor.replace_pipeline(pipeline)
                        for result in await runtime.executor.run_job(lambda _: replay.process_batch(batch_s)):
                            await _publish_result(runtime, result)
                            on_progress()
                            yield result
                finally:
                    replay.cancel()
        _report_training_problems(recordings.path, pipelines)


def create_recording_baseline_policy(*, has_undamaged_label: bool) -> BaselinePolicy:
    """Return the policy for a recorded specimen: train on inspections labelled 0 mm, or else on the first."""
    if has_undamaged_label:
        return BaselinePolicy(_BASELINE_INSPECTION_COUNT, accepts_unlabelled=False)
    return BaselinePolicy(1)


def _create_pipelines(
    recordings: Recordings,
    config: MonitorConfig,
    store: Store,
    prior_labels: list[Label],
    on_progress: ProgressCallback,
) -> dict[str | None, Pipeline]:
    """Return a pipeline for each specimen, with the prior and the specimen's calibration imported."""
    specimens, calibration = group_by_specimen(recordings.inspections), recordings.calibration
    clock, pipelines = SystemClock(), {}
    for specimen, inspections in specimens.items():
        has_undamaged_label = any(inspection.crack_mm == 0 for inspection in inspections)
        pipeline = Pipeline(
            config,
            store,
            clock,
            baseline_policy=create_recording_baseline_policy(has_undamaged_label=has_undamaged_label),
            scope=uuid4().hex,
            specimen=specimen,
            strict=True,
            simulated=False,
        )
        calibration_labels: list[Label] = []
        if calibration and len(specimens) == len(calibration.specimens) == 1:
            calibration_labels = list(calibration.read_all_labels(on_progress))
            pipeline.acquisition.read_calibration_burst(*calibration.specimens.values())
        elif calibration and specimen in calibration.specimens:
            calibration_labels = calibration.read_specimen_labels(specimen, on_progress)
            pipeline.acquisition.read_calibration_burst(calibration.specimens[specimen])
        elif calibration and not specimens.keys() & calibration.specimens.keys():
            raise InputError(
                f"{calibration.path}: it names none of the specimens of {recordings.path}; "
                "give scans of other specimens as the prior, not as the calibration"
            )
        pipeline.model.import_labels(prior_labels + calibration_labels)
        pipelines[specimen] = pipeline
    return pipelines


async def _require_broker(monitor: Monitor, data_directory: Path | None) -> None:
    """Raise `InputError` if the broker is unreachable and no `data_directory` retains undelivered alerts."""
    if (broker := monitor.broker) and not await broker.flush(_CONNECT_TIMEOUT_S) and data_directory is None:
        raise InputError(f"no broker answers at {broker.address}")


async def _publish_result(runtime: Runtime, result: InspectionResult) -> None:
    """Publish `result` if there is a broker, and wait, because a newer state would replace a queued one."""
    if publisher := runtime.publisher:
        runtime.results.record_result(result)
        runtime.results.publish_result(result)
        if publisher.is_connected:
            await publisher.flush(_FLUSH_TIMEOUT_S)


def _report_training_problems(scan_list: Path, pipelines: dict[str | None, Pipeline]) -> None:
    """Log unused priors and rejected baselines. Raise `InputError` if every baseline was rejected."""
    baseline_errors = []
    for specimen, pipeline in pipelines.items():
        for source, reason in pipeline.model.assessor.get_skipped_sources().items():
            log.warning("the prior %s was not used: %s", source, reason)
        if pipeline.model.specimen.baseline is None:
            reason = (
                pipeline.model.specimen.baseline_error or "the baseline is refused: no scan contains a wave"
            )
            location = f"{scan_list}, specimen {specimen}" if specimen else scan_list
            baseline_errors.append(f"{location}: {reason}")
    if len(baseline_errors) == len(pipelines):
        raise InputError("\n".join(baseline_errors))
    for message in baseline_errors:
        log.warning("%s", message)
