"""Inspects a structure periodically, without commanding a load frame."""

from dataclasses import replace

from lambwatch.daemon.acquisition.inspection import acquire_inspection
from lambwatch.daemon.acquisition.interval_timer import IntervalTimer
from lambwatch.daemon.acquisition.load_peaks import LoadPeakEstimator
from lambwatch.daemon.acquisition.pause import PauseControl
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config.acquisition import ProgrammeConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.rig.backends import Rig
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.safety.frame_poller import FramePoller
from lambwatch.drivers.errors import EndOfRecording

_PAUSED_PROGRESS_INTERVAL_S = 10.0
_PAUSE_DESCRIPTION = "no scan is made until you resume; the frame, if any, is sent nothing"


async def run_periodic_scans(
    rig: Rig, programme: ProgrammeConfig, monitor: Monitor, poller: FramePoller | None, clock: Clock
) -> None:
    """Inspect every `programme.interval_s` until cancelled, or until a replayed recording ends.

    A file-backed array is inspected whenever a file arrives instead.
    """
    pause = PauseControl(monitor, clock, _PAUSE_DESCRIPTION)
    monitor.commands.register_handler("stop", reject_stop_command)
    is_paced_by_files = rig.file_backed_array is not None
    inspection_timeout_s = rig.scan_timeout_s * programme.repeats + rig.image_timeout_s
    peak_estimator, timer = LoadPeakEstimator(), IntervalTimer(clock, programme.interval_s)
    if poller:
        poller.listeners.append(peak_estimator.add_status)
    try:
        while True:
            monitor.status.set_phase("paused" if pause.is_requested else "watching")
            if pause.is_requested:
                monitor.status.report_progress(2 * _PAUSED_PROGRESS_INTERVAL_S)
                await pause.sleep(_PAUSED_PROGRESS_INTERVAL_S)
                continue
            timer.start_interval()
            monitor.status.report_progress(inspection_timeout_s)
            record, saved_at = await acquire_inspection(rig, programme.repeats, monitor, poller, clock)
            if peak_estimator.peaks_kn:
                record = replace(record, peaks_kn=peak_estimator.peaks_kn)
            if saved_at:
                await monitor.inspections.process_inspection(record, time=saved_at)
            else:
                result_future = monitor.inspections.submit_inspection(record)
                if rig.is_file_based:
                    # Files can be read later, so waiting for the analysis avoids dropping any from the queue.
                    await result_future
            if not (is_paced_by_files and "array" in rig.connected_instruments):
                monitor.status.report_progress(programme.interval_s + inspection_timeout_s)
                await timer.wait_for_interval_end()
    except EndOfRecording:
        return


async def reject_stop_command() -> str:
    """Handle `stop` in a daemon that drives no frame, by raising `InputError`."""
    raise InputError("no frame is armed, so nothing was sent: stop the test where it was started")
