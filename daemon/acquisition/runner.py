"""Runs the armed test or the periodic scans, and then closes the instruments."""

import asyncio
import logging
from functools import partial

from lambwatch.daemon.acquisition.armed_session import ArmedSession
from lambwatch.daemon.acquisition.periodic_scan import run_periodic_scans
from lambwatch.daemon.acquisition.preconditions import (
    register_critical_crack_recorder,
    require_baseline_at_load,
)
from lambwatch.daemon.acquisition.sequence_check import find_sequence_problems
from lambwatch.daemon.acquisition.sequence_cursor import SequenceCursor, select_start_position
from lambwatch.daemon.acquisition.sequence_journal import SequenceJournal
from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.rig.backends import Rig
from lambwatch.daemon.runtime.monitor import Monitor
from lambwatch.daemon.safety.frame_poller import FramePoller
from lambwatch.daemon.safety.limits import LimitChecker
from lambwatch.daemon.safety.stop_reason import StopReason
from lambwatch.daemon.store.sequence_position import SequencePosition
from lambwatch.drivers.camera import Camera
from lambwatch.drivers.errors import InstrumentError
from lambwatch.drivers.frame import LoadFrame
from lambwatch.drivers.interlock import require_ready_to_move
from lambwatch.drivers.pzt import PztArray

log = logging.getLogger(__name__)

CLOSE_TIMEOUT_S = 6.0


async def run_acquisition(
    config: Config, rig: Rig, monitor: Monitor, clock: Clock, *, arm: bool, start_step: int | None = None
) -> StopReason | None:
    """Acquire inspections from `rig`, and close its instruments afterwards.

    With `arm`, it runs the fatigue test and returns the reason for its end. Otherwise it scans periodically
    until it is cancelled or its recordings end, and returns None. `start_step` is the one-based step of
    `fatigue.sequence` that replaces the stored position.
    """
    tolerance_kn = config.fatigue.tolerance_kn if config.fatigue else None
    poller = FramePoller(rig.frame, monitor, clock, tolerance_kn) if rig.frame else None
    register_critical_crack_recorder(monitor, config.alarms.critical_mm)
    try:
        if arm and poller:
            return await _run_armed(config, rig, monitor, poller, clock, start_step)
        if config.fatigue:
            log.warning("the frame is not armed, so it is only observed. The fatigue test needs --arm")
        await _run_unarmed(config, rig, monitor, poller, clock)
        return None
    finally:
        devices = {"array": rig.array, "frame": rig.frame, "camera": rig.camera}
        await asyncio.gather(
            *(_close_device(name, device, monitor) for name, device in devices.items() if device)
        )


async def _run_armed(
    config: Config, rig: Rig, monitor: Monitor, poller: FramePoller, clock: Clock, start_step: int | None
) -> StopReason:
    """Check every precondition, and only then arm the frame and run the test."""
    assert config.fatigue
    assert config.limits
    if problems := find_sequence_problems(config):
        raise InputError("\n  ".join(["the frame cannot be armed:", *problems]))
    await rig.array.connect()
    rig.connected_instruments.add("array")
    if (status := await poller.poll_status()) is None:
        raise InstrumentError(f"{poller.last_error}")
    require_ready_to_move(status)
    if violation := LimitChecker(config.limits, status.position_mm).find_violation(status):
        raise InputError(f"the frame is not armed: {violation.detail}")
    await monitor.jobs.run_job(partial(require_baseline_at_load, fatigue=config.fatigue, cycle=status.cycle))
    cursor = await _resume_sequence(config.fatigue, monitor, poller, status.cycle, start_step)
    session = ArmedSession(config, rig, monitor, poller, status, cursor, clock)
    return await session.run(lambda: _close_device("array", rig.array, monitor))


async def _resume_sequence(
    fatigue: FatigueConfig, monitor: Monitor, poller: FramePoller, cycle: int, start_step: int | None
) -> SequenceCursor:
    """Account for the block that the last run left unfinished, and return the cursor to start from."""
    position = await monitor.jobs.run_job(lambda pipeline: SequencePosition.from_store(pipeline.store))
    if position:
        journal = SequenceJournal(SequenceCursor(fatigue, position), monitor, poller)
        journal.finish_block(cycle)
        position = journal.cursor.position
    cursor = SequenceCursor(fatigue, select_start_position(fatigue, position, start_step))
    if reason := cursor.end_reason:
        raise InputError(
            f"the frame is not armed, because its sequence is complete: {reason}. "
            "To run part of it again, choose the step to start from with --from-step"
        )
    return cursor


async def _run_unarmed(
    config: Config, rig: Rig, monitor: Monitor, poller: FramePoller | None, clock: Clock
) -> None:
    tasks = []
    if poller:
        try:
            await poller.connect()
        except InstrumentError as error:
            # The poller retries. Other errors propagate, because they are config errors, such as an export
            # with an ambiguous load column.
            poller.last_error = str(error)
        tasks.append(asyncio.create_task(poller.run(rig.poll_interval_s, config.limits)))
    tasks.append(asyncio.create_task(run_periodic_scans(rig, config.programme, monitor, poller, clock)))
    try:
        finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in finished_tasks:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks, timeout=CLOSE_TIMEOUT_S)


async def _close_device(name: str, device: PztArray | LoadFrame | Camera, monitor: Monitor) -> None:
    """Close `device`. An error or a timeout raises an alarm, and does not block the other devices."""
    try:
        async with asyncio.timeout(CLOSE_TIMEOUT_S):
            await device.close()
    except Exception as error:
        problem = f"the {name} did not shut down: {str(error) or type(error).__name__}"
        log.error("%s", problem)
        monitor.status.report_instrument_health(name, problem)
