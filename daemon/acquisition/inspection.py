"""Acquires one inspection: the scans, the camera image, the inputs, and the frame's load and cycle count."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.common.timestamps import parse_timestamp
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.rig.backends import FileBackedArray, Rig
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.safety.frame_poller import FramePoller
from lambwatch.daemon.store.acquisition_progress import encode_processed_file
from lambwatch.drivers.camera import Camera, Image
from lambwatch.drivers.errors import DriverError, EndOfRecording, FormatError
from lambwatch.drivers.export_frame import ExportStatus
from lambwatch.drivers.file_io.directory_listing import NoNewFileError
from lambwatch.drivers.file_io.directory_watcher import InvalidFileError, SavedFile
from lambwatch.drivers.pzt import Scan

log = logging.getLogger(__name__)

_MAX_SAVE_DELAY_S = 30.0
"""The maximum delay between a scan by another program and the modification time of its file."""


async def acquire_inspection(
    rig: Rig,
    repeat_count: int,
    monitor: Monitor,
    poller: FramePoller | None,
    clock: Clock,
    *,
    is_load_held: bool = False,
) -> tuple[InspectionRecord, datetime | None]:
    """Acquire `repeat_count` scans and one image. `poller` is None if the rig has no frame.

    Returns the record and, if it comes from a file that was saved earlier, that file's modification time.

    A failed scan gives a record with an error, which is stored as `unknown`. The record has a load only if
    the load was stable throughout the scans. If `is_load_held` is true, the frame is at rest for this
    inspection, so a file-backed array's earlier files are skipped.

    Raises `EndOfRecording` if a replayed recording has no more scans.
    """
    if poller and not poller.last_error:
        await poller.poll_status()
    start_s = clock.monotonic()
    consumed_files: list[SavedFile] = []
    record = await _acquire_scan_record(rig, repeat_count, monitor, consumed_files, skip_backlog=is_load_held)
    file_age_s = 0.0
    if consumed_files and not is_load_held:
        file_age_s = time.time() - consumed_files[0].mtime_ns / 1e9
        start_s = clock.monotonic() - abs(file_age_s) - _MAX_SAVE_DELAY_S
    settings = {key: value for file in consumed_files for key, value in encode_processed_file(file).items()}
    scan_time_s = clock.monotonic() - max(file_age_s, 0)
    # The current image and cycle count do not apply to a scan from an old file.
    is_recent = file_age_s < _MAX_SAVE_DELAY_S
    image = await _capture_image(rig, rig.camera, monitor) if rig.camera and is_recent else None
    settings |= poller.cycle_count_settings if poller else {}
    if image or settings:
        record = replace(record, image=image, settings=settings)
    if poller and not poller.last_error:
        record = await _add_frame_values(record, poller, start_s, is_recent=is_recent)
    if rig.inputs:
        record = rig.inputs.add_values(record, scan_time_s)
    return record, None if is_recent else _get_modification_time(consumed_files[0])


def _get_modification_time(file: SavedFile) -> datetime | None:
    """Return None if the time shows that the clock of the file's computer was never set."""
    with suppress(ValueError):
        return parse_timestamp(file.mtime_ns / 1e9, datetime.now(UTC))
    return None


async def _add_frame_values(
    record: InspectionRecord, poller: FramePoller, start_s: float, *, is_recent: bool
) -> InspectionRecord:
    """Add the frame's cycle count, and its load if that has been stable since the monotonic `start_s`."""
    status = await poller.poll_status()
    if status is None or (isinstance(status, ExportStatus) and status.stale):
        return record
    load_kn = poller.load_stability.get_stable_load_kn(start_s)
    scans = record.scans
    if isinstance(status, ExportStatus) and is_recent:
        scans = tuple(_fill_missing_temperature(scan, status.temperature_c) for scan in scans)
    cycle = status.cycle if is_recent or load_kn is not None else None
    return replace(
        record,
        scans=scans,
        cycle=cycle,
        load_kn=load_kn,
        settings={**record.settings, **poller.cycle_count_settings},
    )


def _fill_missing_temperature(scan: Scan, temperature_c: float | None) -> Scan:
    return replace(scan, temperature_c=temperature_c) if scan.temperature_c is None else scan


async def _acquire_scan_record(
    rig: Rig, repeat_count: int, monitor: Monitor, consumed_files: list[SavedFile], *, skip_backlog: bool
) -> InspectionRecord:
    """Return a record with the scans or the error, and report the array's health."""
    try:
        scans = await _acquire_scans(rig, repeat_count, monitor, consumed_files, skip_backlog=skip_backlog)
        record = InspectionRecord(scans, simulated=any(scan.simulated for scan in scans))
    except EndOfRecording:
        raise
    except FormatError as error:
        # An invalid file is not a fault of the array.
        record = InspectionRecord((), error=str(error))
    except DriverError as error:
        rig.connected_instruments.discard("array")
        monitor.status.report_instrument_health("array", str(error))
        return InspectionRecord((), error=str(error))
    monitor.status.report_instrument_health("array", None)
    return record


async def _acquire_scans(
    rig: Rig, repeat_count: int, monitor: Monitor, consumed_files: list[SavedFile], *, skip_backlog: bool
) -> tuple[Scan, ...]:
    array = rig.file_backed_array
    if "array" not in rig.connected_instruments or array is not None:
        await rig.array.connect()
        rig.connected_instruments.add("array")
    if array is None:
        return tuple([await rig.array.scan() for _ in range(repeat_count * rig.frequency_count)])
    if skip_backlog and (backlog_count := array.backlog):
        log.info("skipping %d files that were saved before the load had settled", backlog_count)
        for _ in range(backlog_count):
            try:
                await _read_next_scans(array, rig, monitor, consumed_files)
            except InvalidFileError as error:
                log.warning("%s", error)
    return tuple(
        [
            scan
            for _ in range(repeat_count)
            for scan in await _read_next_scans(array, rig, monitor, consumed_files)
        ]
    )


async def _read_next_scans(
    array: FileBackedArray, rig: Rig, monitor: Monitor, consumed_files: list[SavedFile]
) -> tuple[Scan, ...]:
    """Wait for the next scan of each frequency. Append its files, even if invalid, to `consumed_files`."""
    while True:
        try:
            scans, files = await array.read_next_scans()
        except NoNewFileError:
            # Waiting is not a fault of the array. A long wait is reported as stale data instead.
            monitor.status.report_instrument_health("array", None)
            monitor.status.report_progress(rig.scan_timeout_s + rig.image_timeout_s)
        except InvalidFileError as error:
            if error.file:
                consumed_files.append(error.file)
            raise
        else:
            consumed_files += files
            return scans


async def _capture_image(rig: Rig, camera: Camera, monitor: Monitor) -> Image | None:
    """Return an image, or None on failure. A camera failure raises an alarm but does not end the test."""
    try:
        async with asyncio.timeout(rig.image_timeout_s):
            if "camera" not in rig.connected_instruments:
                await camera.connect()
                rig.connected_instruments.add("camera")
            image = await camera.capture()
    except Exception as error:
        monitor.status.report_instrument_health(
            "camera", str(error) or f"the camera failed: {type(error).__name__}"
        )
        return None
    monitor.status.report_instrument_health("camera", None)
    return image
