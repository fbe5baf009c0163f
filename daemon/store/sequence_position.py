"""The stored position of an armed test within its load sequence, and the steps that follow it."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

from pydantic import BaseModel

from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.store.reader import StoreReader
from lambwatch.daemon.store.settings import define_json_setting

BLOCK_ACTION = "block"
BLOCK_INTERRUPTED_ACTION = "block interrupted"
"""Follows a block that ended early. Its `cycle` is that block's, and `cycles` is the number that ran."""


class BlockRecord(BaseModel, frozen=True):
    """The `detail` of a `block` action. The field names are a stored format."""

    cycle: int
    """The total cycle count at the start of the block."""
    cycles: int
    mean_kn: float
    amplitude_kn: float
    frequency_hz: float
    step: int | None = None
    """The one-based number of the step within its pass, with tables and repeats expanded."""
    pass_number: int | None = None
    delta_k_mpa_sqrt_m: float | None = None
    """Under K control, the stress intensity range at the estimated crack length."""


class SequencePosition(BaseModel, frozen=True):
    """How far a sequence has run. The field names are those of the stored JSON."""

    digest: str
    """The `sequence_digest` of the config that the position refers to."""
    pass_index: int = 0
    step_index: int = 0
    passed_crack_mm: float = 0.0
    """The largest `until_crack_mm` that has ended a step. Later passes skip the steps that end by then."""
    peaks_kn: tuple[float, float] | None = None
    """The maximum and the minimum load of the latest block that has run."""
    previous_range_kn: tuple[float, float] | None = None
    """The minimum and the maximum load at the end of the latest finished step that is not an overload."""
    opening_load_kn: float | None = None
    """The estimated crack-opening load of the latest sweep that gave one."""
    completed_cycles: int = 0
    """The cycles of the current step, without those of `pending_block`."""
    held_s: float = 0.0
    start_mm: float | None = None
    """The crack length at the start of the current step, if the step depends on it."""
    load_scale: float | None = None
    """Under K control, the factor on the step's loads in its latest block."""
    rate_window_start: tuple[int, float] | None = None
    """The `completed_cycles` and the crack length from which the growth rate is measured."""
    pending_block: BlockRecord | None = None
    """The block that may be running. The frame's cycle count shows how much of it has run."""
    is_block_recorded: bool = False
    """Whether `pending_block` is in the action history."""

    @staticmethod
    def from_store(store: StoreReader) -> SequencePosition | None:
        """Return the stored position, or None if no sequence has run."""
        return store.get_setting(_POSITION)

    @staticmethod
    def from_settings(settings: Mapping[str, str]) -> SequencePosition | None:
        """Return the position in an inspection's settings. Only an armed test with a sequence has one."""
        return _POSITION.decode(settings[_POSITION.key]) if _POSITION.key in settings else None

    @property
    def settings(self) -> dict[str, str]:
        """The settings entry that stores this position."""
        return _POSITION.to_entry(self)


_POSITION = define_json_setting("sequence-position", SequencePosition)


def iterate_coming_steps(fatigue: FatigueConfig, position: SequencePosition) -> Iterator[CycleStep]:
    """Yield the steps with cycles from `position` on. Without `fatigue.passes`, there may be no end.

    The current step has only its remaining cycles. Steps that `position.passed_crack_mm` ends are omitted,
    and `fatigue.last_cycle` is not applied.
    """

    def list_cycle_steps(start_index: int) -> list[CycleStep]:
        return [
            step
            for step in fatigue.steps[start_index:]
            if isinstance(step, CycleStep)
            and (step.until_crack_mm is None or step.until_crack_mm > position.passed_crack_mm)
        ]

    if fatigue.passes and position.pass_index >= fatigue.passes:
        return
    if isinstance(step := fatigue.steps[position.step_index], CycleStep):
        if step.cycles is None:
            yield step
        elif step.cycles > position.completed_cycles:
            yield replace(step, cycles=step.cycles - position.completed_cycles)
    yield from list_cycle_steps(position.step_index + 1)
    if full_pass := list_cycle_steps(0):
        for _ in range(position.pass_index + 1, fatigue.passes) if fatigue.passes else itertools.count():
            yield from full_pass
