"""Recovers an armed test's loads and position in its sequence from the stored actions, for the forecast."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from lambwatch.daemon.acquisition.sequence_cursor import SequenceCursor
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.safety.stop_reason import StopTestError
from lambwatch.daemon.store.sequence_position import (
    BLOCK_ACTION,
    BLOCK_INTERRUPTED_ACTION,
    BlockRecord,
    SequencePosition,
)


class SequenceReplay:
    """Follows the position, of which a store holds only the latest.

    Without it, a forecast after an overload would assume that the overload continues.
    """

    def __init__(self) -> None:
        self.last_state: StateMessage | None = None
        """The stored state of the latest inspection, by which the test selected its next step."""
        self._position = SequencePosition(digest="")
        self._last_block_cycles, self._is_armed = 0, False

    def add_action(self, action: str, detail: dict[str, Any], fatigue: FatigueConfig | None) -> None:
        """Apply a stored action. `fatigue` is the current `[fatigue]` section, if it has a sequence."""
        if action in ("arm", "test ended"):
            self._is_armed = action == "arm"
        if action in (BLOCK_ACTION, "hold", "load sweep") and fatigue and "step" in detail:
            self._select_step(fatigue, detail["pass_number"] - 1, detail["step"] - 1)
        if action == BLOCK_ACTION:
            block = BlockRecord.model_validate(detail)
            peaks_kn = block.mean_kn + block.amplitude_kn, block.mean_kn - block.amplitude_kn
            self._last_block_cycles = block.cycles
            self._add_cycles(block.cycles, peaks_kn)
        elif action == BLOCK_INTERRUPTED_ACTION:
            self._add_cycles(detail["cycles"] - self._last_block_cycles, self._position.peaks_kn)

    def add_to_record[Record: InspectionRecord](
        self, record: Record, fatigue: FatigueConfig | None
    ) -> Record:
        """Return `record` with the position, and with the load peaks if those were not stored with it."""
        if not self._is_armed:
            return record
        position = self._position
        has_position = fatigue is not None and position.step_index < len(fatigue.steps)
        return replace(
            record,
            peaks_kn=record.peaks_kn or position.peaks_kn,
            settings=position.settings if has_position else {},
        )

    def _add_cycles(self, cycle_count: int, peaks_kn: tuple[float, float] | None) -> None:
        completed_cycles = self._position.completed_cycles + cycle_count
        self._position = self._position.model_copy(
            update={"completed_cycles": completed_cycles, "peaks_kn": peaks_kn}
        )

    def _select_step(self, fatigue: FatigueConfig, pass_index: int, step_index: int) -> None:
        """Move to the stored step, and record the crack lengths at which steps started and ended."""
        self._skip_finished_steps(fatigue)
        position = self._position
        # They differ after a hold or a sweep, and after `run --from-step`.
        if (position.pass_index, position.step_index) != (pass_index, step_index):
            self._position = SequencePosition(
                digest="",
                pass_index=pass_index,
                step_index=step_index,
                passed_crack_mm=position.passed_crack_mm,
                peaks_kn=position.peaks_kn,
            )
            self._skip_finished_steps(fatigue)

    def _skip_finished_steps(self, fatigue: FatigueConfig) -> None:
        if self.last_state and self._position.step_index < len(fatigue.steps):
            cursor = SequenceCursor(fatigue, self._position)
            with suppress(StopTestError):
                cursor.skip_finished_steps(self.last_state)
            self._position = cursor.position
