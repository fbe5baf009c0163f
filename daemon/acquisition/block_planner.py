"""Chooses the loads and the cycle count of each block from the latest inspection."""

import math
from dataclasses import dataclass

from lambwatch.daemon.acquisition.inspection_interval import InspectionSchedule
from lambwatch.daemon.acquisition.k_control import LoadScale, compute_load_scale, is_length_usable
from lambwatch.daemon.acquisition.sequence_cursor import SequenceCursor, get_crack_length
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.safety.stop_reason import StopCause, StopTestError
from lambwatch.daemon.store.sequence_position import BlockRecord

_DELTA_K_TOLERANCE = 0.05
"""A block whose load differs by more than this fraction from the one that gives its target has a problem."""


@dataclass(frozen=True)
class PlannedBlock:
    """A block that is ready to run."""

    record: BlockRecord
    load_scale: float | None = None
    """Under K control, the factor on the step's loads."""
    problem: str | None = None
    """The reason that the block misses its target stress intensity range, if it does."""


@dataclass
class BlockPlanner:
    """Plans the blocks of the steps at `cursor`. It does no I/O.

    `specimen` is required if a step has K control. `max_unsized_cycles` is `limits.unsized_cycles`.
    """

    fatigue: FatigueConfig
    cursor: SequenceCursor
    schedule: InspectionSchedule
    specimen: LoadedGeometry | None
    max_unsized_cycles: int
    _unsized_cycles: int = 0
    """The cycles scheduled since the last inspection with a valid size."""

    @property
    def allows_unsized_block(self) -> bool:
        """Whether `max_unsized_cycles` allows another block without a valid size."""
        return self._unsized_cycles < self.max_unsized_cycles

    def lacks_crack_length(self, state: StateMessage) -> bool:
        """Return whether the current step needs a crack length that `state` does not give."""
        step, length = self.cursor.step, get_crack_length(state)
        if not (isinstance(step, CycleStep) and step.needs_crack_length):
            return False
        if step.delta_k:
            return not (length and self.specimen and is_length_usable(self.specimen, length))
        return length is None and state.state != "healthy"

    def plan_block(self, step: CycleStep, state: StateMessage) -> PlannedBlock:
        """Return the next block of `step`, the current step. `lacks_crack_length(state)` must be false.

        Raises `StopTestError` if K control needs a maximum load below the inspection load, or if the
        inspection load is below the measured crack-opening load.
        """
        position = self.cursor.position
        if step.delta_k and (opening_kn := position.opening_load_kn) and opening_kn > self.fatigue.hold_kn:
            raise StopTestError(
                StopCause.CRACK_UNKNOWN,
                f"the crack opens at {opening_kn:.3g} kN, so it appears too short at the inspection load of "
                f"{self.fatigue.hold_kn:g} kN, and {step.source} would apply too much load. Raise "
                "fatigue.inspection_kn and record a new baseline",
            )
        scale = self._compute_scale(step, state) if step.delta_k else None
        factor = scale.factor if scale else 1.0
        mean_kn, amplitude_kn = factor * step.mean_kn, factor * step.amplitude_kn
        if scale and (peak_kn := mean_kn + amplitude_kn) < self.fatigue.hold_kn:
            raise StopTestError(
                StopCause.INSPECTION_OVERLOAD,
                f"{step.source} needs a maximum load of {peak_kn:.3g} kN, so each inspection at "
                f"{self.fatigue.hold_kn:g} kN would overload the crack",
            )
        end_mm = step.compute_end_mm(position.start_mm or 0.0) or math.inf
        is_step_limited = scale is not None and scale.is_step_limited
        scheduled_cycles = self.schedule(state, (mean_kn, amplitude_kn), end_mm)
        record = BlockRecord(
            cycle=state.cycle or 0,
            cycles=self._limit_cycle_count(0 if is_step_limited else scheduled_cycles, step, state),
            mean_kn=mean_kn,
            amplitude_kn=amplitude_kn,
            frequency_hz=step.frequency_hz,
            step=position.step_index + 1 if self.fatigue.sequence else None,
            pass_number=position.pass_index + 1 if self.fatigue.sequence else None,
            delta_k_mpa_sqrt_m=round(scale.estimated_delta_k, 4) if scale else None,
        )
        if scale is None:
            return PlannedBlock(record)
        return PlannedBlock(record, factor, _describe_missed_target(step, scale, state))

    def _compute_scale(self, step: CycleStep, state: StateMessage) -> LoadScale:
        position, length = self.cursor.position, get_crack_length(state)
        assert self.specimen
        assert length
        assert position.start_mm is not None
        previous_factors = self._list_previous_factors(step)
        return compute_load_scale(
            step, self.specimen, length, position.start_mm, previous_factors, self.fatigue.max_load_step
        )

    def _list_previous_factors(self, step: CycleStep) -> list[float]:
        """Return the factors at which `step` continues the previous load; empty if it starts at its target.

        After a step with another load ratio, one factor gives the same maximum load and another the same
        amplitude. Shedding from the lower one exceeds neither.
        """
        position = self.cursor.position
        if position.load_scale is not None:
            return [position.load_scale]
        if position.previous_range_kn is None or self.fatigue.is_overload(step):
            return []
        low_kn, high_kn = position.previous_range_kn
        # The inspection has just applied `hold_kn`, so a maximum load up to it is no increase.
        if (peak_kn := max(high_kn, self.fatigue.hold_kn)) <= 0:
            return []
        return [peak_kn / step.range_kn[1], (high_kn - low_kn) / (2 * step.amplitude_kn)]

    def _limit_cycle_count(self, scheduled_cycles: float, step: CycleStep, state: StateMessage) -> int:
        """Return the block's cycle count, and update the count of cycles without a valid size."""
        fatigue = self.fatigue
        # With this argument order, a NaN from the schedule gives least_block_cycles.
        cycle_count = int(min(fatigue.block_cycles, max(fatigue.least_block_cycles, scheduled_cycles)))
        if step.cycles:
            cycle_count = min(cycle_count, step.cycles - self.cursor.position.completed_cycles)
        if fatigue.last_cycle:
            cycle_count = min(cycle_count, fatigue.last_cycle - (state.cycle or 0))
        if state.state == "unknown" and state.crack_mm:
            return min(cycle_count, fatigue.least_block_cycles)
        if has_valid_size(state):
            self._unsized_cycles = 0
            return cycle_count
        remaining_cycles = self.max_unsized_cycles - self._unsized_cycles
        cycle_count = min(cycle_count, fatigue.least_block_cycles, remaining_cycles)
        self._unsized_cycles += cycle_count
        return cycle_count


def has_valid_size(state: StateMessage) -> bool:
    """Return whether `state` bounds the crack's size. Beyond the calibration, it may already be critical."""
    return state.state == "healthy" or get_crack_length(state) is not None


def _describe_missed_target(step: CycleStep, scale: LoadScale, state: StateMessage) -> str | None:
    assert step.delta_k
    target = f"the target of {scale.target_delta_k:.3g} MPa sqrt(m)"
    if scale.factor > (1 + _DELTA_K_TOLERANCE) * scale.required_factor:
        return f"fatigue.max_load_step keeps delta-K above {target}"
    if scale.factor < (1 - _DELTA_K_TOLERANCE) * min(scale.required_factor, 1.0):
        return f"fatigue.max_load_step keeps delta-K below {target}"
    # A step that starts the crack runs at its full load until the crack is long enough for the target.
    is_initiating = state.state == "healthy" or step.delta_k.final_crack_mm is not None
    if (1 - _DELTA_K_TOLERANCE) * scale.required_factor > 1 and not is_initiating:
        return f"the full load of {step.source} is too low for {target}"
    return None
