"""Builds the wave model outside the pipeline thread, which meanwhile detects cracks without it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.wave_model_job import WaveModel, WaveModelJob
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.worker_process import WorkerProcess

log = logging.getLogger(__name__)

_HANDLER_FACTORY = "lambwatch.daemon.pipeline.wave_model_job:WaveModelWorker"
_ALARM_NAME = "wave-model"
_POLL_INTERVAL_S = 0.5
_BUILD_TIMEOUT_S = 4 * 3600.0


@asynccontextmanager
async def run_wave_model_builder(monitor: Monitor) -> AsyncIterator[None]:
    """Build the wave model in a child process whenever a complete baseline needs one.

    A failure raises the alarm `equipment:wave-model`. Without crack sites, this does nothing.
    """
    if not monitor.config.layout.crack_sites:
        yield
        return
    task = asyncio.create_task(_build_when_due(monitor))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _build_when_due(monitor: Monitor) -> None:
    while True:
        if job := await monitor.jobs.run_job(Pipeline.create_wave_model_job):
            await _build_in_child_process(job, monitor)
        await asyncio.sleep(_POLL_INTERVAL_S)


async def _build_in_child_process(job: WaveModelJob, monitor: Monitor) -> None:
    log.info("building the wave model; until it is ready, cracks are detected but not located")
    process = WorkerProcess("the wave solver", _HANDLER_FACTORY, max_timeout_s=_BUILD_TIMEOUT_S)
    try:
        result: WaveModel | str = await process.send_request(job, _BUILD_TIMEOUT_S)
    except InstrumentError as error:
        result = str(error)
    finally:
        await process.close()

    def apply_result(pipeline: Pipeline) -> None:
        if isinstance(result, str):
            pipeline.wave_model.record_failure(job)
            pipeline.alarms.set_alarm("equipment", _ALARM_NAME, f"the wave model cannot be built: {result}")
        else:
            pipeline.wave_model.apply_model(result)
            pipeline.alarms.set_alarm("equipment", _ALARM_NAME, None)
            log.info("the wave model is ready")

    await monitor.jobs.commit_job(apply_result)
