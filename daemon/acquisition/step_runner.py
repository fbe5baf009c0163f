"""Runs one block, hold or load sweep of an armed test."""

import logging
from dataclasses import dataclass

from lambwatch.daemon.acquisition.block_planner import PlannedBlock
from lambwatch.daemon.acquisition.load_sweep import LoadSweeper
from lambwatch.daemon.acquisition.motion import MotionController
from lambwatch.daemon.acquisition.pause import PauseControl
from lambwatch.daemon.acquisition.sequence_journal import SequenceJournal
from lambwatch.daemon.config.load_steps import HoldStep, SweepStep
from lambwatch.drivers.frame import Block

log = logging.getLogger(__name__)

_MIN_AMPLITUDE_RATIO = 0.8
"""A block whose measured amplitude is below this fraction of the requested one raises an alarm."""
_MIN_AMPLITUDE_POLL_COUNT = 30
"""The amplitude of a block with fewer polls is not checked."""
_HOLD_COMMIT_INTERVAL_S = 60.0
"""The longest part of a hold that a restart can repeat."""


@dataclass
class StepRunner:
    """Moves the frame for the current step, and updates `journal`. A pause ends each method early."""

    motion: MotionController
    journal: SequenceJournal
    sweeper: LoadSweeper
    pause: PauseControl

    async def run_block(self, plan: PlannedBlock) -> None:
        """Ramp to the mean load of `plan`, and run it."""
        motion, cursor, record = self.motion, self.journal.cursor, plan.record
        status = motion.monitor.status
        await motion.ramp_to_load(record.mean_kn)
        if self.pause.is_requested:
            return
        cursor.update_position(pending_block=record, load_scale=plan.load_scale)
        if motion.fatigue.sequence:
            status.report_instrument_health("delta-k", plan.problem)
        status.set_phase("cycling")
        result = await motion.run_block(
            Block(record.cycles, record.amplitude_kn, record.frequency_hz),
            # A constant load has nothing to repeat, so its blocks do not wait for the disk.
            before_start=self._commit_position if motion.fatigue.sequence else None,
            on_start=self.journal.record_block_start,
            should_end_early=lambda: self.pause.is_requested,
        )
        # A counter that has tripped proves the whole block, even if a counter gap hid some of its cycles.
        self.journal.finish_block(
            record.cycle + (record.cycles if result.is_halted_by_counter else result.cycle_count)
        )
        if result.poll_count >= _MIN_AMPLITUDE_POLL_COUNT:
            problem = None
            if result.amplitude_kn < _MIN_AMPLITUDE_RATIO * record.amplitude_kn:
                problem = (
                    f"the amplitude reaches only {result.amplitude_kn:.3g} of {record.amplitude_kn:g} kN"
                )
            status.report_instrument_health("amplitude", problem)

    async def run_hold(self, step: HoldStep) -> None:
        """Ramp to the load of `step`, and hold it for the rest of its duration."""
        motion, cursor = self.motion, self.journal.cursor
        await motion.ramp_to_load(step.load_kn)
        remaining_s = step.duration_s - cursor.position.held_s
        log.info("holding %g kN for %g s", step.load_kn, remaining_s)
        motion.monitor.status.set_phase("holding")
        self.journal.record_action("hold", load_kn=step.load_kn, hold_s=remaining_s, **self._step_detail)
        start_s, committed_s = motion.clock.monotonic() - cursor.position.held_s, cursor.position.held_s
        while (held_s := motion.clock.monotonic() - start_s) < step.duration_s:
            cursor.update_position(held_s=held_s)
            if self.pause.is_requested:
                return
            if held_s - committed_s >= _HOLD_COMMIT_INTERVAL_S:
                committed_s = held_s
                self.journal.store_position()
            await motion.wait_for_status(step.duration_s - held_s)
        cursor.finish_step()

    async def run_sweep(self, step: SweepStep, *, has_crack: bool) -> None:
        """Scan at each load of `step`. A sweep that a pause or a stop cuts short runs again."""
        if result := await self.sweeper.run_sweep(step, lambda: self.pause.is_requested, has_crack=has_crack):
            detail = self._step_detail | result.to_detail()
            if result.opening_load_kn:
                self.journal.cursor.update_position(opening_load_kn=result.opening_load_kn.estimate)
            self.journal.cursor.finish_step()
            self.journal.record_action("load sweep", **detail)

    @property
    def _step_detail(self) -> dict[str, object]:
        position = self.journal.cursor.position
        return {"step": position.step_index + 1, "pass_number": position.pass_index + 1}

    async def _commit_position(self) -> None:
        """Store the position with the zeroed counter's reading, from which a restart counts the block."""
        await self.motion.wait_for_status()
        await self.journal.commit_position(self.motion.limit_checker.config.blind_s)
