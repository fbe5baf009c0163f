"""The parts of `init` and `check` that concern `[layout]`."""

import re
from pathlib import Path

from lambwatch.daemon.common.check_result import CheckResult
from lambwatch.daemon.config import build_monitor_config, read_template
from lambwatch.daemon.config.layout import LayoutConfig
from lambwatch.daemon.config.layout_writer import format_layout
from lambwatch.daemon.errors import DaemonError
from lambwatch.drivers.errors import DriverError


def build_preset_template(preset: str) -> str:
    """Return the config template with the full `[layout]` of `preset`, and an array that uses its PZTs."""
    from lambwatch.daemon.rig.simulated_test_plan import SimulatedTestPlan

    layout = build_monitor_config(layout={"preset": preset}).layout
    plan = SimulatedTestPlan.from_layout(layout)
    array_lines = (
        f"actuators = {list(plan.actuators)}\nsensors = {list(plan.sensors)}\n"
        f"frequency_hz = {plan.frequency_hz:.1f}\n"
    )
    text = read_template().replace('\nbackend = "simulator"\n', f'\nbackend = "simulator"\n{array_lines}', 1)
    return re.sub(r"(?m)^\[layout\]\n(?:#.*\n)*", lambda _: f"{format_layout(layout)}\n", text)


def draw_layout(layout: LayoutConfig, config_file: Path, plot_file: Path | None) -> list[CheckResult]:
    """Draw a layout that has an outline, by default beside `config_file`, and return its result."""
    if not (layout.outline or plot_file):
        return []
    from lambwatch.daemon.analysis.layout_plot import describe_layout, plot_layout

    path = plot_file or config_file.with_name(f"{config_file.stem}-layout.png")
    try:
        plot_layout(path, layout)
    except (DaemonError, DriverError) as error:
        # A service's config directory is often read-only, which is no fault of the rig.
        return [CheckResult("layout", False if plot_file else None, f"{describe_layout(layout)}; {error}")]
    return [CheckResult("layout", True, f"{describe_layout(layout)}; drawn in {path}")]
