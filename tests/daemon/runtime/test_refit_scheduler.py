"""Tests the fits that the runtime starts automatically."""

from contextlib import closing

import pytest

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline.inspection import Measurement
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.runtime.lifecycle import start_monitor
from lambwatch.daemon.store import Store
from support.monitors import FakeClock, get_cached_records, run_test_monitor
from support.plate import SimulatedPlate


async def test_add_label_in_any_job_starts_refit(tmp_path):
    plate = SimulatedPlate(seed=3)
    async with run_test_monitor(tmp_path, FakeClock()) as monitor:
        for crack_mm in (2.0, 6.0):
            seq = (await monitor.inspections.process_inspection(plate.create_inspection(crack_mm))).state.seq
            await monitor.jobs.run_job(
                lambda pipeline, seq=seq, crack_mm=crack_mm: pipeline.model.add_label(
                    seq, Measurement(crack_mm)
                )
            )
            await monitor.inspections.wait_until_idle()
            assert monitor.pipeline.model.assessor.fit.largest == pytest.approx(crack_mm)


async def test_start_monitor_with_prior_fits_before_first_inspection():
    with closing(Store(None, "run")) as store:
        pipeline = Pipeline(MonitorConfig(), store, FakeClock())
        pipeline.model.import_labels(SimulatedPlate(seed=5).create_labels([0, 4, 9], source="reference"))
        async with start_monitor(pipeline, publish=False) as monitor:
            initial_fit = await monitor.jobs.run_job(lambda pipeline: pipeline.model.assessor.fit)
            results = [
                await monitor.inspections.process_inspection(record) for record in get_cached_records(0.0)
            ]
        assert initial_fit is not None
        assert results[-1].state.crack_mm is not None
        assert pipeline.model.assessor.fit is initial_fit
