"""Tracks the current step of a load sequence, and decides when each step has ended."""

from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep, LoadStep
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import IntervalEstimate, StateMessage
from lambwatch.daemon.safety.stop_reason import StopCause, StopTestError
from lambwatch.daemon.store.sequence_position import SequencePosition


def get_crack_length(state: StateMessage) -> IntervalEstimate | None:
    """Return the crack length of `state`, or None if it has none or only a lower bound."""
    return None if state.beyond_calibration else state.crack_mm


def shows_crack(state: StateMessage) -> bool:
    """Return whether `state` is a detection, as opposed to an undamaged or unknown state."""
    return state.state in ("detected", "warning", "critical")


def select_start_position(
    fatigue: FatigueConfig, stored: SequencePosition | None, start_step: int | None
) -> SequencePosition:
    """Return the position at which an armed run starts: `stored`, or the one-based step `start_step`.

    Raises `InputError` if there is no such step, or if the sequence has changed since `stored`.
    """
    digest = fatigue.sequence_digest if fatigue.sequence else ""
    if start_step is not None:
        if not 1 <= start_step <= (step_count := len(fatigue.steps) if fatigue.sequence else 0):
            raise InputError(f"--from-step is {start_step}, but fatigue.sequence has {step_count} steps")
        return SequencePosition(digest=digest, step_index=start_step - 1)
    if stored is None or not (digest and stored.digest):
        return SequencePosition(digest=digest)
    if stored.digest != digest:
        raise InputError(
            f"fatigue.sequence has changed since the test stopped at step {stored.step_index + 1} of pass "
            f"{stored.pass_index + 1}. Restore it, or choose the step to start from with --from-step"
        )
    return stored


class SequenceCursor:
    """A position in `fatigue.steps`. It does no I/O."""

    def __init__(self, fatigue: FatigueConfig, position: SequencePosition) -> None:
        self._fatigue, self.position = fatigue, position

    @property
    def step(self) -> LoadStep:
        """The current step."""
        return self._fatigue.steps[self.position.step_index]

    @property
    def end_reason(self) -> str | None:
        """The reason that the sequence is complete, or None if it is not."""
        fatigue, position = self._fatigue, self.position
        if fatigue.passes and position.pass_index >= fatigue.passes:
            return f"fatigue.passes is {fatigue.passes}"
        if position.pass_index and not position.step_index:
            cycle_steps = [step for step in fatigue.steps if isinstance(step, CycleStep)]
            if cycle_steps and all(map(self._is_length_passed, cycle_steps)):
                return f"the crack has reached until_crack_mm ({position.passed_crack_mm:g})"
        return None

    def update_position(self, **fields: object) -> None:
        """Replace `fields` of the position."""
        self.position = self.position.model_copy(update=fields)

    def finish_step(self) -> None:
        """Move to the start of the next step."""
        position, step, range_kn = self.position, self.step, self.position.previous_range_kn
        if isinstance(step, CycleStep) and position.completed_cycles and not self._fatigue.is_overload(step):
            factor = position.load_scale or 1.0
            range_kn = factor * step.range_kn[0], factor * step.range_kn[1]
        pass_increment, step_index = divmod(position.step_index + 1, len(self._fatigue.steps))
        self.position = SequencePosition(
            digest=position.digest,
            pass_index=position.pass_index + pass_increment,
            step_index=step_index,
            passed_crack_mm=position.passed_crack_mm,
            peaks_kn=position.peaks_kn,
            previous_range_kn=range_kn,
            opening_load_kn=position.opening_load_kn,
        )

    def skip_finished_steps(self, state: StateMessage) -> None:
        """Move to the first step that has not ended by inspection `state`.

        Raises `StopTestError` if the sequence is complete.
        """
        while not (reason := self.end_reason):
            if not isinstance(step := self.step, CycleStep):
                return
            if step.needs_crack_length and (length := get_crack_length(state)):
                self._record_length(step, length.estimate, is_crack=shows_crack(state))
            if not self._has_ended(step, state):
                return
            self.finish_step()
        raise StopTestError(StopCause.SEQUENCE_COMPLETE, reason)

    def _record_length(self, step: CycleStep, length_mm: float, *, is_crack: bool) -> None:
        position = self.position
        if position.start_mm is None:
            self.update_position(start_mm=length_mm)
        window_start = position.rate_window_start
        if window_start is None or abs(length_mm - window_start[1]) >= self._fatigue.growth_mm:
            self.update_position(rate_window_start=(position.completed_cycles, length_mm))
        if is_crack and step.until_crack_mm and length_mm >= step.until_crack_mm:
            self.update_position(passed_crack_mm=max(position.passed_crack_mm, step.until_crack_mm))

    def _is_length_passed(self, step: CycleStep) -> bool:
        return step.until_crack_mm is not None and step.until_crack_mm <= self.position.passed_crack_mm

    def _has_ended(self, step: CycleStep, state: StateMessage) -> bool:
        position, length = self.position, get_crack_length(state)
        if self._is_length_passed(step) or (step.cycles and position.completed_cycles >= step.cycles):
            return True
        # Every step that is not skipped runs at least one block, so that a pass always takes time.
        if length is None or position.start_mm is None or not position.completed_cycles:
            return False
        end_mm = step.compute_end_mm(position.start_mm)
        if end_mm is not None and length.estimate >= end_mm and shows_crack(state):
            return True
        if step.until_rate_mm_per_cycle and position.rate_window_start:
            window_cycles = position.completed_cycles - position.rate_window_start[0]
            return window_cycles * step.until_rate_mm_per_cycle >= self._fatigue.growth_mm
        return False
