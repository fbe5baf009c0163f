"""The `[fatigue]` section."""

import hashlib
import json
from dataclasses import astuple
from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from lambwatch.daemon.config.base import PositiveFloat, Section
from lambwatch.daemon.config.load_steps import CycleStep, LoadStep
from lambwatch.daemon.config.sequence import MAX_STEP_COUNT, Frequency, SequenceEntryConfig, SineLoad
from lambwatch.drivers.interlock import MAX_CYCLES

_LOAD_TOLERANCE_FRACTION = 0.02

CycleCount = Annotated[int, Field(ge=1, le=MAX_CYCLES)]


class FatigueConfig(Section):
    """The `[fatigue]` section."""

    mean_kn: float
    """The mean of the sinusoidal load."""
    amplitude_kn: PositiveFloat
    """The amplitude of the load, which is half of its range."""
    frequency_hz: Frequency
    """The frequency of the load."""
    inspection_kn: float | None = None
    """The load at every inspection; `mean_kn` by default. A crack is most detectable when held open."""
    block_cycles: CycleCount = 2000
    """The maximum number of cycles between inspections."""
    least_block_cycles: CycleCount = 100
    """The minimum number of cycles between inspections."""
    growth_mm: PositiveFloat = 0.5
    """The target crack growth between inspections."""
    last_cycle: Annotated[int, Field(ge=1)] | None = None
    """The total cycle count at which the test ends."""
    ramp_s: Annotated[float, Field(gt=0, le=3600)] = 5.0
    """The duration of each ramp."""
    settle_s: Annotated[float, Field(ge=0, le=3600)] = 2.0
    """The wait before each inspection."""
    unload: bool = True
    """Ramp to zero load when the programme ends the test."""
    sequence: list[SequenceEntryConfig] = Field(default=[], max_length=MAX_STEP_COUNT)
    """The steps of the test. They run in order, and again from the top. Without any, the load is constant."""
    passes: Annotated[int, Field(ge=1)] | None = None
    """The number of passes through `sequence` after which the test ends."""
    max_load_step: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    """The largest relative change from the previous load to that of a block with `delta_k_mpa_sqrt_m`."""

    @cached_property
    def base_step(self) -> CycleStep:
        """The load of this section's own keys, with no end condition."""
        return CycleStep(self.mean_kn, self.amplitude_kn, self.frequency_hz)

    @cached_property
    def steps(self) -> tuple[LoadStep, ...]:
        """The steps of one pass, with tables and repeats expanded. It is `base_step` without a sequence."""
        load = SineLoad(self.mean_kn, self.amplitude_kn, self.frequency_hz)
        steps: list[LoadStep] = []
        for number, entry in enumerate(self.sequence, 1):
            entry_steps = entry.build_steps(load, f"fatigue.sequence (item {number})")
            if len(steps) + entry.repeat * len(entry_steps) > MAX_STEP_COUNT:
                raise ValueError(
                    f"sequence (item {number}) takes one pass beyond {MAX_STEP_COUNT} steps; "
                    "use passes to repeat the whole sequence"
                )
            steps += entry.repeat * entry_steps
        return tuple(steps) or (self.base_step,)

    @cached_property
    def sequence_digest(self) -> str:
        """The SHA-256 of the values of `steps`. It is stored, to detect an edited sequence."""
        digest = hashlib.sha256()
        for step in self.steps:
            values = [value for key, value in vars(step).items() if key != "source"]
            digest.update(json.dumps(values, default=astuple).encode())
        return digest.hexdigest()

    @property
    def overall_range_kn(self) -> tuple[float, float]:
        """The minimum and the maximum load of all steps."""
        return min(step.range_kn[0] for step in self.steps), max(step.range_kn[1] for step in self.steps)

    @property
    def hold_kn(self) -> float:
        """The load at every inspection."""
        return self.mean_kn if self.inspection_kn is None else self.inspection_kn

    @property
    def range_kn(self) -> tuple[float, float]:
        """The minimum and the maximum load of `base_step`."""
        return self.base_step.range_kn

    @property
    def peak_kn(self) -> float:
        """The largest magnitude of the load of `base_step`."""
        return abs(self.mean_kn) + self.amplitude_kn

    @property
    def tolerance_kn(self) -> float:
        """The maximum difference at which a measured load matches the requested load."""
        return _LOAD_TOLERANCE_FRACTION * self.peak_kn

    def is_overload(self, step: CycleStep) -> bool:
        """Return whether `step` is at most one shortest block, so its load cannot be approached gradually."""
        return step.cycles is not None and step.cycles <= self.least_block_cycles

    def validate_load_limits(self, min_load_kn: float, max_load_kn: float) -> None:
        """Raise `ValueError`, which names the step, unless zero and all loads are strictly within limits."""
        for step in (self.base_step, *self.steps):
            low_kn, high_kn = min(step.range_kn[0], 0), max(step.range_kn[1], 0)
            if min_load_kn < low_kn and high_kn < max_load_kn:
                continue
            if step is self.base_step:
                raise ValueError(
                    f"the test starts unloaded and ranges from {low_kn:g} to {high_kn:g} kN, "
                    "so min_load_kn and max_load_kn must lie outside that range"
                )
            if high_kn >= max_load_kn:
                raise ValueError(f"{step.source} reaches {high_kn:g} kN, but max_load_kn is {max_load_kn:g}")
            raise ValueError(f"{step.source} reaches {low_kn:g} kN, but min_load_kn is {min_load_kn:g}")

    @model_validator(mode="after")
    def _validate_sequence(self) -> Self:
        if self.steps[0] is self.base_step and self.passes:
            raise ValueError("passes needs a [[fatigue.sequence]]")
        return self

    @model_validator(mode="after")
    def _validate_inspection_load(self) -> Self:
        low_kn, high_kn = self.range_kn
        if not min(low_kn, 0) <= self.hold_kn <= max(high_kn, 0):
            raise ValueError(
                f"inspection_kn ({self.hold_kn:g}) would overload a test of {low_kn:g} to {high_kn:g} kN"
            )
        return self
