"""Gives the forecast the coming steps of a load sequence, and the specimen's response to overloads."""

import math
from contextlib import suppress

from lambwatch.daemon.config import Config, MonitorConfig
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.config.stress_intensity import LoadedGeometry
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.store.sequence_position import SequencePosition, iterate_coming_steps
from lambwatch.models.growth.load_schedule import LoadedCrack, LoadSchedule, ScheduleStep
from lambwatch.models.growth.paris_law import ParisLaw


class SequenceMonitorConfig(MonitorConfig):
    """The config for reprocessing a test whose forecasts followed a load sequence."""

    fatigue: FatigueConfig


def create_loaded_crack(config: MonitorConfig, law: ParisLaw) -> LoadedCrack:
    """Return an uncracked specimen. Retardation needs `config` to determine K and the yield strength."""
    with suppress(InputError):
        loaded_geometry = LoadedGeometry.from_config(config)
        if loaded_geometry.geometry == law.geometry:
            yield_strength_mpa = config.forecast.estimate_yield_strength_mpa(config.layout)
            return LoadedCrack(law, 0.0, 1e3 / loaded_geometry.area_mm2, yield_strength_mpa or math.inf)
    return LoadedCrack(law, 0.0)


def find_sequence(config: MonitorConfig) -> FatigueConfig | None:
    """Return the `[fatigue]` section if it has a sequence."""
    fatigue = config.fatigue if isinstance(config, Config | SequenceMonitorConfig) else None
    return fatigue if fatigue and fatigue.sequence else None


def build_load_schedule(fatigue: FatigueConfig, position: SequencePosition) -> LoadSchedule:
    """Return the steps from `position` on. The sequence is taken to repeat beyond the end of the test."""
    single_pass = fatigue.model_copy(update={"passes": 1})
    start = SequencePosition(digest=position.digest, passed_crack_mm=position.passed_crack_mm)
    remaining_steps, repeated_steps = (
        list(map(_convert_step, iterate_coming_steps(single_pass, first_position)))
        for first_position in (position.model_copy(update={"pass_index": 0}), start)
    )
    return LoadSchedule.from_steps(remaining_steps, repeated_steps, position.start_mm)


def _convert_step(step: CycleStep) -> ScheduleStep:
    min_kn, max_kn = step.range_kn
    converted = ScheduleStep(
        max(max_kn, 0.0),
        max(min_kn, 0.0),
        step.cycles or math.inf,
        step.until_crack_mm or math.inf,
        step.until_rate_mm_per_cycle or 0.0,
    )
    if (target := step.delta_k) is None:
        return converted
    converted = converted._replace(
        initial_delta_k=target.initial, final_delta_k=target.final or target.initial
    )
    if target.final and target.gradient_per_mm:
        return converted._replace(ramp_length_mm=target.compute_end_mm(0.0) or 0.0)
    return converted._replace(ramp_end_mm=target.final_crack_mm or math.inf)
