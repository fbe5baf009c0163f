"""Predicts the loads of a sequence's K-controlled steps, and finds the reasons why it cannot run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lambwatch.daemon.acquisition.k_control import compute_load_scale
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import IntervalEstimate
from lambwatch.models.array_types import Floats
from lambwatch.models.growth.geometry import COMPACT_MIN_RATIO

_SAMPLE_COUNT = 25


@dataclass(frozen=True, eq=False)
class ControlledStepPreview:
    """The course of a K-controlled step. Arrays have shape (samples,)."""

    step: CycleStep
    crack_mm: Floats
    load_scale: Floats
    delta_k_mpa_sqrt_m: Floats


def create_controlled_specimen(config: Config) -> LoadedGeometry | None:
    """Return the specimen if a step has K control. Raises `InputError` if the config does not describe it."""
    if not any(step.delta_k for step in _list_cycle_steps(config)):
        return None
    specimen = LoadedGeometry.from_config(config)
    if (critical_mm := config.alarms.critical_mm) > specimen.geometry.max_crack_mm:
        raise InputError(
            f"forecast.geometry is valid up to {specimen.geometry.max_crack_mm:.4g} mm, "
            f"but alarms.critical_mm is {critical_mm:g}"
        )
    return specimen


def preview_controlled_steps(config: Config) -> Iterator[ControlledStepPreview]:
    """Yield the course of each distinct K-controlled step in the first pass, for an exactly known length.

    Each step starts at the length that ended the steps before it. A step that ends only on cycles or on a
    rate is followed to `alarms.critical_mm`. Raises `InputError` as `create_controlled_specimen` does.
    """
    if (specimen := create_controlled_specimen(config)) is None:
        return
    geometry, critical_mm, start_mm = specimen.geometry, config.alarms.critical_mm, 0.0
    if geometry.shape == "compact":
        start_mm = max(COMPACT_MIN_RATIO * (geometry.width_mm or 0) - geometry.notch_mm, 0)
    for step in _list_cycle_steps(config):
        end_mm = max(min(step.compute_end_mm(start_mm) or critical_mm, critical_mm), start_mm)
        if step.delta_k:
            lengths_mm = np.linspace(start_mm, end_mm, _SAMPLE_COUNT)
            scales = [
                compute_load_scale(step, specimen, IntervalEstimate(estimate=a, low=a, high=a), start_mm)
                for a in lengths_mm.tolist()
            ]
            factors, delta_k = np.transpose([(scale.factor, scale.estimated_delta_k) for scale in scales])
            yield ControlledStepPreview(step, lengths_mm, factors, delta_k)
        if _ends_on_length(step):
            start_mm = end_mm


def find_sequence_problems(config: Config) -> list[str]:
    """Return the reasons why `fatigue.sequence` cannot run on this rig; empty if it can."""
    if config.fatigue is None:
        return []
    problems, hold_kn = [], config.fatigue.hold_kn
    sized_step = next((step for step in _list_cycle_steps(config) if step.needs_crack_length), None)
    if sized_step and not (config.model.calibration or config.model.prior or config.layout.crack_sites):
        problems.append(
            f"{sized_step.source} depends on the crack length, which needs model.calibration, model.prior "
            "or layout.crack_sites"
        )
    try:
        previews = list(preview_controlled_steps(config))
    except InputError as error:
        return [*problems, str(error)]
    for preview in previews:
        step = preview.step
        scales = preview.load_scale if _ends_on_length(step) else preview.load_scale[:1]
        if (peak_kn := scales.min() * step.range_kn[1]) < hold_kn:
            problems.append(
                f"{step.source} lowers the maximum load to {peak_kn:.3g} kN, so each inspection at "
                f"{hold_kn:g} kN would overload the crack; set fatigue.inspection_kn below that load"
            )
    return problems


def list_sequence_notes(config: Config, previews: Sequence[ControlledStepPreview]) -> list[str]:
    """Return what is probably unintended in a sequence that can run: the first case of each kind.

    `previews` is the result of `preview_controlled_steps`.
    """
    assert config.fatigue
    steps, hold_kn, critical_mm = _list_cycle_steps(config), config.fatigue.hold_kn, config.alarms.critical_mm
    extra_cycle_notes = (
        f"inspections at {hold_kn:g} kN add load cycles, being outside the range of {step.source}"
        for step in steps
        if not step.range_kn[0] <= hold_kn <= step.range_kn[1]
    )
    unreachable_length_notes = (
        f"{step.source} has until_crack_mm = {step.until_crack_mm:g}, but the test ends before that, "
        f"at alarms.critical_mm ({critical_mm:g})"
        for step in steps
        if (step.until_crack_mm or 0) > critical_mm
    )
    load_drop_notes = _describe_load_drops(config.fatigue, previews)
    kinds = (extra_cycle_notes, unreachable_length_notes, load_drop_notes)
    return [note for notes in kinds if (note := next(notes, None))]


def _describe_load_drops(fatigue: FatigueConfig, previews: Sequence[ControlledStepPreview]) -> Iterator[str]:
    """Describe each step with a known start length whose first block cannot shed enough load."""
    scales = {preview.step: preview.load_scale for preview in previews}
    steps = [step for step in fatigue.steps if isinstance(step, CycleStep) and not fatigue.is_overload(step)]
    for previous, step in pairwise(steps):
        if step not in scales or not _ends_on_length(previous):
            continue
        previous_peak_kn = previous.range_kn[1] * (scales[previous][-1] if previous in scales else 1.0)
        peak_kn = step.range_kn[1] * scales[step][0]
        if peak_kn < (1 - fatigue.max_load_step) * previous_peak_kn:
            yield (
                f"{step.source} starts above its delta-K, because its maximum load must fall from "
                f"{previous_peak_kn:.3g} to {peak_kn:.3g} kN and fatigue.max_load_step is "
                f"{fatigue.max_load_step:g}; shed load in the step before it with final_delta_k_mpa_sqrt_m"
            )


def _list_cycle_steps(config: Config) -> list[CycleStep]:
    steps = config.fatigue.steps if config.fatigue else ()
    return [step for step in dict.fromkeys(steps) if isinstance(step, CycleStep)]


def _ends_on_length(step: CycleStep) -> bool:
    return step.cycles is None and step.compute_end_mm(0.0) is not None
