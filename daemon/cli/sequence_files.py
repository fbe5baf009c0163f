"""The part of `check` that describes and draws `[[fatigue.sequence]]`."""

from contextlib import suppress
from pathlib import Path

from lambwatch.daemon.common.check_result import CheckResult
from lambwatch.daemon.config import Config
from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.config.load_steps import CycleStep
from lambwatch.daemon.errors import DaemonError, InputError
from lambwatch.drivers.errors import DriverError


def draw_sequence(config: Config, config_file: Path, plot_file: Path | None) -> list[CheckResult]:
    """Draw the load sequence, by default beside `config_file`, and return its results."""
    if not (config.fatigue and config.fatigue.sequence):
        if plot_file:
            raise InputError(f"{config_file}: has no [[fatigue.sequence]] to draw")
        return []
    from lambwatch.daemon.acquisition.sequence_check import list_sequence_notes, preview_controlled_steps
    from lambwatch.daemon.analysis.sequence_plot import plot_sequence

    previews = []
    # The check of the limits reports a specimen that the config does not describe.
    with suppress(InputError):
        previews = list(preview_controlled_steps(config))
    description = _describe_sequence(config.fatigue)
    path = plot_file or config_file.with_name(f"{config_file.stem}-sequence.png")
    try:
        plot_sequence(path, description, config, previews)
        results = [CheckResult("sequence", True, f"{description}; drawn in {path}")]
    except (DaemonError, DriverError) as error:
        results = [CheckResult("sequence", False if plot_file else None, f"{description}; {error}")]
    return results + [CheckResult("sequence", None, note) for note in list_sequence_notes(config, previews)]


def _describe_sequence(fatigue: FatigueConfig) -> str:
    steps = fatigue.steps
    cycle_steps = [step for step in steps if isinstance(step, CycleStep)]
    parts = [f"{len(steps):,} {'step' if len(steps) == 1 else 'steps'}"]
    if cycle_steps and not any(step.needs_crack_length for step in cycle_steps):
        parts[0] += f" with {sum(step.cycles or 0 for step in cycle_steps):,} cycles"
    parts.append("from {:g} to {:g} kN".format(*fatigue.overall_range_kn))
    if fatigue.passes:
        parts.append("run once" if fatigue.passes == 1 else f"run {fatigue.passes} times")
    else:
        parts.append("repeated until the test ends")
    return ", ".join(parts)
