"""Analyzes each inspection's image for a hidden crack in a worker thread, then stores and publishes it."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import TYPE_CHECKING

from lambwatch.daemon.config.hidden_crack import HiddenCrackConfig
from lambwatch.daemon.errors import DaemonError
from lambwatch.daemon.imaging.bounded_stage import BoundedStage
from lambwatch.daemon.imaging.hidden_crack.alarm import HiddenCrackAlarms
from lambwatch.daemon.imaging.reference_image import define_image_setting
from lambwatch.daemon.messages.hidden_crack import HIDDEN_CRACK_ALARM, TOPIC, HiddenCrackMessage
from lambwatch.daemon.messages.hidden_crack_result import HiddenCrackResult
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.reference_renewal import ReferenceRenewal, read_renewal
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.drivers.camera import Image
from lambwatch.drivers.errors import DriverError
from lambwatch.drivers.images import read_image
from lambwatch.models.errors import DataError

if TYPE_CHECKING:
    from lambwatch.daemon.imaging.hidden_crack.analyzer import HiddenCrackAnalyzer

log = logging.getLogger(__name__)

_DRAIN_TIMEOUT_S = 20.0
_REFERENCE_IMAGE = define_image_setting("hidden-crack-reference-")
"""The suffix is `hidden_crack.reference`, followed by the latest renewal if there is one."""


class HiddenCrackStage(BoundedStage[InspectionRecord]):
    """Turns images into `hidden-crack` messages and alarms. Only the newest image is queued."""

    def __init__(
        self, config: HiddenCrackConfig, monitor: Monitor, store: StoreReader, alarms: HiddenCrackAlarms
    ) -> None:
        super().__init__(capacity=1)
        self._config = config
        self._monitor = monitor
        self._store = store
        self._alarms = alarms
        self._analyzer: HiddenCrackAnalyzer | None = None
        self._reference_setting = _REFERENCE_IMAGE
        self._skipped_count = 0
        self._has_logged_exception = False
        self._is_closed = False

    def submit_inspection(self, inspection: InspectionRecord) -> None:
        """Queue `inspection`. One without an image never replaces a queued inspection."""
        if inspection.image is not None or not self._queue.full():
            self._skipped_count += self._enqueue(inspection)

    def close(self) -> None:
        """Abort a model build that is running in the worker thread."""
        self._is_closed = True

    async def _process_item(self, item: InspectionRecord) -> None:
        result = reason = new_reference = None
        try:
            if item.image is None:
                raise DataError("the inspection has no image")
            analyzer, new_reference = await self._prepare_analyzer(item.image, item.load_kn)
            if new_reference:
                reason = "this image is stored as the undamaged reference"
            else:
                result = await asyncio.to_thread(analyzer.analyze_image, item.image, item.load_kn)
        except (DaemonError, DriverError, DataError) as error:
            reason = str(error)
        except Exception as error:
            if not self._has_logged_exception:
                log.exception("the hidden-crack analysis failed")
            self._has_logged_exception = True
            reason = f"the analysis failed: {error!r}"
        await self._report_result(item.cycle, result, reason, new_reference)

    async def _report_result(
        self,
        cycle: int | None,
        result: HiddenCrackResult | None,
        reason: str | None,
        new_reference: dict[str, str] | None,
    ) -> None:
        monitor = self._monitor
        if result and self._alarms.is_critical(result):
            monitor.status.report_critical_crack(f"{result.depth_mm.estimate:.1f} mm deep, on the back face")
        header = monitor.status.create_header()
        message = HiddenCrackMessage(
            **header, cycle=cycle, skipped=self._skipped_count, result=result, reason=reason
        )

        def store_result(pipeline: Pipeline) -> None:
            if new_reference:
                pipeline.unit_of_work.stage_settings(new_reference)
            pipeline.unit_of_work.stage_message(TOPIC, message)
            self._alarms.update_alarms(pipeline, message, is_reference=bool(new_reference))

        await monitor.jobs.commit_job(store_result)
        monitor.status.publish_message(TOPIC, message, retain=True)

    async def _prepare_analyzer(
        self, image: Image, load_kn: float | None
    ) -> tuple[HiddenCrackAnalyzer, dict[str, str] | None]:
        """Return the analyzer for the current reference, and the settings entry if `image` becomes that."""
        renewal = await asyncio.to_thread(read_renewal, self._store)
        setting = _REFERENCE_IMAGE.with_suffix(f"{self._config.reference}{_format_key_suffix(renewal)}")
        if setting.key != self._reference_setting.key:
            self._reference_setting, self._analyzer = setting, None
        if self._analyzer:
            return self._analyzer, None
        reference = await asyncio.to_thread(self._load_reference, image.mm_per_px)
        if reference is None:
            await self._monitor.jobs.run_job(
                lambda pipeline: self._require_new_reference_allowed(pipeline, renewal)
            )
        self._analyzer = await asyncio.to_thread(self._create_analyzer, reference or image, load_kn)
        return self._analyzer, None if reference else await asyncio.to_thread(setting.to_entry, image)

    def _load_reference(self, mm_per_px: float | None) -> Image | None:
        if self._config.sound:
            return Image(read_image(self._config.sound), mm_per_px)
        if stored_image := self._store.get_setting(self._reference_setting):
            return Image(stored_image.pixels, mm_per_px)
        return None

    def _create_analyzer(self, reference: Image, load_kn: float | None) -> HiddenCrackAnalyzer:
        # Imported in the worker thread, since importing the correlator would block the loop for a second.
        from lambwatch.daemon.imaging.hidden_crack import analyzer

        # Raises for a load that cannot reveal a crack, so that such an image never becomes the reference.
        analyzer.compute_applied_microstrain(self._config, load_kn)
        return analyzer.HiddenCrackAnalyzer(
            self._config, reference, lambda: nullcontext(self._abort_if_closed)
        )

    def _require_new_reference_allowed(self, pipeline: Pipeline, renewal: ReferenceRenewal | None) -> None:
        """Raise `DataError` if a new reference could hide a crack. Runs in the pipeline thread."""
        checkpoint = pipeline.checkpoint
        if checkpoint.baseline_block_reason:
            raise DataError(checkpoint.baseline_block_reason)
        if HIDDEN_CRACK_ALARM in checkpoint.alarms.active and not self._has_unused_confirmation(renewal):
            raise DataError(
                f"no reference image is taken while alarm {HIDDEN_CRACK_ALARM} is active, "
                f"since it would hide the crack. "
                "After a repair, run `lambwatch renew-reference --sure`"
            )

    def _has_unused_confirmation(self, renewal: ReferenceRenewal | None) -> bool:
        """A confirmation is valid for one reference image."""
        if renewal is None or not renewal.is_confirmed:
            return False
        return not self._store.find_settings(_REFERENCE_IMAGE, f"*{_format_key_suffix(renewal)}")

    def _abort_if_closed(self, completed_fraction: float) -> None:
        if self._is_closed:
            raise DaemonError("the daemon stopped while the bar's model was being built")


def _format_key_suffix(renewal: ReferenceRenewal | None) -> str:
    return f"-after-{renewal.after_seq}" if renewal else ""


@asynccontextmanager
async def run_hidden_crack_stage(
    config: HiddenCrackConfig | None, monitor: Monitor, store: StoreReader
) -> AsyncIterator[HiddenCrackStage | None]:
    """Run the hidden-crack stage for `monitor`, or do nothing if `config` is None."""
    if config is None:
        yield None
        return
    alarms = await asyncio.to_thread(HiddenCrackAlarms.from_store, config, store)
    stage = HiddenCrackStage(config, monitor, store, alarms)
    monitor.inspections.add_submit_listener(stage.submit_inspection)
    try:
        async with stage.run_in_background():
            yield stage
            # The last image of a test shows its largest crack.
            await stage.wait_until_idle(_DRAIN_TIMEOUT_S)
    finally:
        stage.close()
