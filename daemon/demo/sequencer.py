"""Submits the simulated rig's inspections on schedule, and waits for their results before it continues."""

import math
from collections.abc import AsyncGenerator, AsyncIterator

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.demo.rig_process import RIG_TIMEOUT_S
from lambwatch.daemon.demo.simulated_rig import DemoRig, SimulatedInspection
from lambwatch.daemon.imaging.dic_stage import DicStage
from lambwatch.daemon.imaging.dic_worker_client import DIC_TIMEOUT_S
from lambwatch.daemon.pipeline.processor import InspectionResult
from lambwatch.daemon.runtime.monitor import Monitor

_IMAGE_OVERLAP_FRACTION = 0.05
"""At a fixed scan rate, the fraction of the test that may run while an image is analyzed."""


class DemoSequencer:
    """Runs the test as an armed one runs: the frame holds until the results of its scans have arrived.

    It also waits for the camera to measure each image of a crack, and for the refit that the label starts.
    A slow machine therefore runs late, but reaches the same results. With `has_fixed_rate`, scanning
    continues for `_IMAGE_OVERLAP_FRACTION` of the test first, so the scan at which a label arrives varies.
    """

    def __init__(
        self, rig: DemoRig, monitor: Monitor, dic_stage: DicStage, clock: Clock, *, has_fixed_rate: bool
    ) -> None:
        self._monitor = monitor
        self._dic_stage = dic_stage
        self._clock = clock
        # Baseline scans give no estimate, so they are not paced unless a rate was requested.
        self._unpaced_scan_count = 0 if has_fixed_rate else monitor.config.baseline.inspections
        self._interval_s = rig.duration_s / (rig.scan_count - self._unpaced_scan_count)
        self._overlap_scan_count = _IMAGE_OVERLAP_FRACTION * rig.scan_count if has_fixed_rate else 0
        self._next_scan_time_s: float | None = None

    async def run_inspections(
        self, batches: AsyncIterator[list[SimulatedInspection]]
    ) -> AsyncGenerator[tuple[SimulatedInspection, InspectionResult]]:
        """Submit every inspection of `batches`, and yield it with its result."""
        image_due_scan = math.inf
        async for batch in batches:
            self._monitor.status.report_progress(
                len(batch) * self._interval_s + DIC_TIMEOUT_S + RIG_TIMEOUT_S
            )
            futures = []
            for item in batch:
                await self._wait_for_scan_time(item.scan_number)
                futures.append(self._monitor.inspections.submit_inspection(item.inspection))
                if item.inspection.image and item.true_crack_mm > 0:
                    image_due_scan = min(image_due_scan, item.scan_number + self._overlap_scan_count)
            for item, future in zip(batch, futures, strict=True):
                if result := await future:
                    yield item, result
            if batch[-1].scan_number >= image_due_scan:
                await self._dic_stage.wait_until_idle()
                await self._monitor.inspections.wait_until_idle()
                image_due_scan = math.inf
        await self._sleep_until_due()

    async def _wait_for_scan_time(self, scan_number: int) -> None:
        """The schedule is absolute, so a delay is made up by the scans that follow."""
        await self._sleep_until_due()
        if self._next_scan_time_s is None:
            self._next_scan_time_s = self._clock.monotonic()
        if scan_number > self._unpaced_scan_count:
            self._next_scan_time_s += self._interval_s

    async def _sleep_until_due(self) -> None:
        if self._next_scan_time_s is not None:
            delay_s = self._next_scan_time_s - self._clock.monotonic()
            if delay_s > 0:
                await self._clock.sleep(delay_s)
