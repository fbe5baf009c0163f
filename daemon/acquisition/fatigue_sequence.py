"""The sequence of an armed fatigue test, which alternates inspections at a fixed load with its steps."""

import asyncio
import logging
from dataclasses import asdict, replace

from lambwatch.daemon.acquisition.block_planner import BlockPlanner, has_valid_size
from lambwatch.daemon.acquisition.controller_self_test import run_controller_self_test
from lambwatch.daemon.acquisition.held_inspection import acquire_held_inspection
from lambwatch.daemon.acquisition.load_sweep import LoadSweeper
from lambwatch.daemon.acquisition.motion import MotionController
from lambwatch.daemon.acquisition.pause import PauseControl
from lambwatch.daemon.acquisition.sequence_cursor import shows_crack
from lambwatch.daemon.acquisition.sequence_journal import SequenceJournal
from lambwatch.daemon.acquisition.step_runner import StepRunner
from lambwatch.daemon.alarms.classification import is_critical_by_upper_bound
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.load_steps import CycleStep, HoldStep
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.rig.backends import Rig
from lambwatch.daemon.safety.stop_reason import StopCause, StopReason, StopTestError
from lambwatch.daemon.store.sequence_position import BlockRecord

log = logging.getLogger(__name__)

_MAX_UNSIZED_INSPECTIONS = 3
_MIN_UNCONFIRMED_INSPECTIONS = 3
"""A change is inspected this often before the test may continue although it is not explained."""
_PAUSE_DESCRIPTION = (
    'the block ends, and the frame goes to the inspection load. It is at rest once the phase is "paused"'
)


class FatigueSequence:
    """Alternates inspections with blocks, holds and sweeps. None starts until an inspection allows it."""

    def __init__(
        self,
        config: Config,
        rig: Rig,
        motion: MotionController,
        planner: BlockPlanner,
        journal: SequenceJournal,
    ) -> None:
        self._rig, self._motion, self._programme = rig, motion, config.programme
        self._planner, self._journal = planner, journal
        self._fatigue, self._limits = motion.fatigue, motion.limit_checker.config
        self._monitor, self._clock = motion.monitor, motion.clock
        self.pause = PauseControl(self._monitor, self._clock, _PAUSE_DESCRIPTION)
        sweeper = LoadSweeper(config, rig, motion)
        self._steps = StepRunner(motion, journal, sweeper, self.pause)
        self._is_wave_model_pending = False

    async def run(self) -> None:
        """Run the self-test and then the sequence. It never returns: `StopTestError` ends the test."""
        fatigue, motion = self._fatigue, self._motion
        self_test = await run_controller_self_test(motion)
        log.info(
            "low-load self-test passed: the controller stopped cycling at the preset cycle count, "
            "and the measured load amplitude was %.0f%% of the requested amplitude",
            100 * self_test.amplitude_ratio,
        )
        self._monitor.status.record_action(
            "proof", settings=motion.poller.cycle_count_settings, **asdict(self_test)
        )
        while True:
            await motion.settle_at_load(fatigue.hold_kn, self._rig.scan_timeout_s)
            await self._run_step(await self._inspect_until_step_allowed())

    async def _run_step(self, state: StateMessage) -> None:
        """Run the next block, hold or sweep after the inspection `state`."""
        step = self._planner.cursor.step
        if isinstance(step, CycleStep):
            plan = self._planner.plan_block(step, state)
            log.info(
                "cycle %s: %s, %s; %s",
                state.cycle,
                state.state,
                _format_crack_size(state),
                _format_block(plan.record),
            )
            await self._steps.run_block(plan)
        elif isinstance(step, HoldStep):
            await self._steps.run_hold(step)
        else:
            await self._steps.run_sweep(step, has_crack=shows_crack(state))

    async def _inspect_specimen(self) -> StateMessage:
        fatigue, monitor = self._fatigue, self._monitor
        if self.pause.is_requested and monitor.status.phase != "paused":
            log.info("paused: the frame holds %g kN until `lambwatch resume`", fatigue.hold_kn)
        monitor.status.set_phase("paused" if self.pause.is_requested else "inspecting")
        monitor.status.report_progress(self._limits.blind_s + self._rig.scan_timeout_s)
        record = await acquire_held_inspection(
            self._rig, self._motion, fatigue.hold_kn, self._programme.repeats
        )
        settings = {**record.settings, **(self._journal.settings if fatigue.sequence else {})}
        peaks_kn = self._journal.cursor.position.peaks_kn or fatigue.range_kn[::-1]
        record = replace(record, peaks_kn=peaks_kn, settings=settings)
        result = await monitor.inspections.process_inspection(record)
        self._is_wave_model_pending = result.is_wave_model_pending
        return result.state

    async def _inspect_before_deadline(self, deadline_s: float) -> StateMessage | None:
        """Return the state from one inspection, or None if monotonic time `deadline_s` passes first."""
        try:
            async with asyncio.timeout(deadline_s - self._clock.monotonic()) as timeout:
                return await self._inspect_specimen()
        except TimeoutError:
            if not timeout.expired():
                raise
        return None

    async def _inspect_until_step_allowed(self) -> StateMessage:
        """Repeat inspections until a state allows the current step to move the frame, and return it.

        Raises `StopTestError` if the test is complete, if the crack is critical or cannot be sized, or if no
        measurement is valid for `limits.blind_s`. A pause, baseline training or a wait for the wave model
        restarts that timeout.
        """
        timeout_s, interval_s = self._limits.blind_s, self._programme.interval_s
        deadline_s = self._clock.monotonic() + timeout_s
        unsized_count = change_count = 0
        timeout_reason = "an inspection or its analysis has not ended"
        while True:
            state = await self._inspect_before_deadline(deadline_s)
            if state and (stop := get_critical_stop(state, self._monitor.config.alarms.critical_mm)):
                raise StopTestError(stop.cause, stop.detail)
            is_timeout_suspended = self.pause.is_requested or (
                state is not None and (state.state == "learning" or self._awaits_wave_model(state))
            )
            if state and not is_timeout_suspended:
                if state.state == "unknown":
                    timeout_reason = f"{state.reason}"
                    change_count += state.change is not None
                    is_safe = change_count >= _MIN_UNCONFIRMED_INSPECTIONS and self._is_change_small(state)
                else:
                    is_safe = has_valid_size(state) or self._planner.allows_unsized_block
                    unsized_count += not is_safe
                if unsized_count >= _MAX_UNSIZED_INSPECTIONS:
                    raise StopTestError(
                        StopCause.CRACK_UNKNOWN, f"a crack is detected but cannot be sized: {state.reason}"
                    )
                if is_safe:
                    self._select_step(state)
                    if not self._planner.lacks_crack_length(state):
                        return state
                    timeout_reason = f"{self._planner.cursor.step.source} needs a valid crack length"
            self._monitor.status.report_progress(interval_s + self._rig.scan_timeout_s)
            remaining_s = deadline_s - self._clock.monotonic()
            await self.pause.sleep(interval_s if is_timeout_suspended else min(interval_s, remaining_s))
            if is_timeout_suspended or self.pause.is_requested:
                deadline_s, unsized_count = self._clock.monotonic() + timeout_s, 0
            elif self._clock.monotonic() >= deadline_s:
                raise StopTestError(
                    StopCause.CRACK_UNKNOWN,
                    f"no valid measurement within limits.blind_s ({timeout_s:g} s): {timeout_reason}",
                )

    def _select_step(self, state: StateMessage) -> None:
        """Move past the steps that have ended. Raises `StopTestError` if the test is complete."""
        if (last_cycle := self._fatigue.last_cycle) and (state.cycle or 0) >= last_cycle:
            raise StopTestError(StopCause.LAST_CYCLE, f"fatigue.last_cycle is {last_cycle}")
        self._planner.cursor.skip_finished_steps(state)

    def _awaits_wave_model(self, state: StateMessage) -> bool:
        """Return whether `state` lacks a size that is needed, and the wave model is still being built."""
        is_change_unsized = state.change is not None and not has_valid_size(state)
        return self._is_wave_model_pending and (is_change_unsized or self._planner.lacks_crack_length(state))

    def _is_change_small(self, state: StateMessage) -> bool:
        """Return whether a short block is safe after a change that is not yet evidence of a crack.

        A small crack becomes evident only if it grows, so holding the frame would never resolve the change.
        """
        if state.change is None:
            return False
        if state.crack_mm and state.crack_mm.high < self._monitor.config.alarms.warning_mm:
            return True
        return state.crack_mm is None and self._planner.allows_unsized_block


def get_critical_stop(state: StateMessage, critical_mm: float) -> StopReason | None:
    """Return the stop that a `critical` state requires, or None for any other state.

    The stop is unplanned if the state is critical only by the upper bound of a size beyond the calibration.
    """
    if is_critical_by_upper_bound(state, critical_mm):
        return StopReason(
            StopCause.CRACK_UNKNOWN, f"a crack may be critical but cannot be sized: {state.reason}"
        )
    return StopReason(StopCause.CRITICAL, _format_crack_size(state)) if state.state == "critical" else None


def _format_block(block: BlockRecord) -> str:
    if block.step is None:
        return f"{block.cycles} cycles to the next inspection"
    text = f"step {block.step}: {block.cycles} cycles of {block.mean_kn:.4g} +- {block.amplitude_kn:.4g} kN"
    delta_k = block.delta_k_mpa_sqrt_m
    return f"{text}, delta-K {delta_k:.2f} MPa sqrt(m)" if delta_k else text


def _format_crack_size(state: StateMessage) -> str:
    size = state.crack_mm
    return f"{size.estimate:.1f} mm ({size.low:.1f} to {size.high:.1f})" if size else "no size"
