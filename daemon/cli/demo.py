"""The `lambwatch demo` command."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from lambwatch.daemon.cli.options import (
    BrokerOption,
    DataDirectoryOption,
    JsonFlag,
    run_until_signal,
    start_logging,
)
from lambwatch.daemon.errors import InputError

if TYPE_CHECKING:
    from lambwatch.daemon.config import MonitorConfig
    from lambwatch.daemon.demo.runner import DemoOptions, DemoUpdate

_MAX_SCAN_COUNT = 10_000_000
_MAX_DURATION_S = 7 * 86_400
_PANEL_REFRESHES_PER_S = 8


def run_demo_command(
    duration: Annotated[
        float, Option(min=1, max=_MAX_DURATION_S, metavar="S", help="Length of the test in seconds.")
    ] = 60,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Random seed of the simulated specimen.")
    ] = None,
    data_dir: DataDirectoryOption = None,
    broker: BrokerOption = None,
    http: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Serve the dashboard at this address.")
    ] = None,
    http_password_file: Annotated[
        Path | None, Option(metavar="FILE", help="File with the dashboard password; required off loopback.")
    ] = None,
    scans_per_s: Annotated[
        float | None,
        Option(min=0.01, max=10_000, metavar="N", help="Scan at this rate, with 9 paths of 8000 samples."),
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Run a simulated fatigue test from healthy to critical."""
    from lambwatch.daemon.config import build_monitor_config
    from lambwatch.daemon.demo.runner import DemoOptions
    from lambwatch.daemon.demo.simulated_rig import FORECAST_CONFIG
    from lambwatch.daemon.rig.simulator_config import LAYOUT

    scan_count = duration * (scans_per_s or 1)
    # The negated comparison also rejects NaN.
    if not scan_count <= _MAX_SCAN_COUNT:
        raise InputError(
            f"--duration times --scans-per-s is {scan_count:,.0f}, "
            f"but must be a number of at most {_MAX_SCAN_COUNT:,} scans"
        )
    http_config = {"address": http, "password_file": http_password_file}
    config = build_monitor_config(
        mqtt={"broker": broker}, forecast=FORECAST_CONFIG, http=http_config, layout=LAYOUT
    )
    use_panel = sys.stdout.isatty() and not json
    start_logging("WARNING" if use_panel else "INFO")
    options = DemoOptions(duration, seed, data_dir, scans_per_s)
    run_until_signal(_display_demo(options, config, use_panel=use_panel, use_json=json))


async def _display_demo(
    options: DemoOptions, config: MonitorConfig, *, use_panel: bool, use_json: bool
) -> None:
    from contextlib import ExitStack, aclosing

    from rich.live import Live

    from lambwatch.daemon.common.clock import SystemClock
    from lambwatch.daemon.demo.buffered_stdout import BufferedStdout
    from lambwatch.daemon.demo.runner import run_demo
    from lambwatch.daemon.demo.terminal_view import DemoView

    view, stdout = DemoView(config.alarms), BufferedStdout()
    scan_count, first_scan_time = 0, None
    with ExitStack() as stack:
        stack.callback(stdout.flush)
        if use_panel:
            stack.enter_context(Live(view, refresh_per_second=_PANEL_REFRESHES_PER_S))
        async with aclosing(run_demo(options, config, SystemClock())) as updates:
            async for update in updates:
                scan_count += 1
                state = update.result.state
                first_scan_time = first_scan_time or state.time
                if use_panel:
                    view.apply_update(update)
                elif use_json:
                    stdout.write_line(state.model_dump_json())
                else:
                    _print_table_row(update, scan_count, options.scans_per_s)
    if first_scan_time is None:
        print(
            f"The test in {options.data_directory} is over. Pass a new --data-dir to run another.",
            file=sys.stderr,
        )
    elif options.scans_per_s and (elapsed_s := (state.time - first_scan_time).total_seconds()):
        actual_rate = (scan_count - 1) / elapsed_s
        print(f"{scan_count:,} scans were stored, at {actual_rate:,.1f} a second.", file=sys.stderr)


def _print_table_row(update: DemoUpdate, scan_count: int, scans_per_s: float | None) -> None:
    """Print the heading first, then each inspection with an alert, and otherwise one row per second."""
    from lambwatch.daemon.messages.forecast import format_remaining_life
    from lambwatch.daemon.messages.formatting import STATE_TABLE_HEADER, format_state_line

    if scan_count == 1:
        print(f"{'true':>8} {STATE_TABLE_HEADER}")
    scans_per_row = max(int(scans_per_s or 1), 1)
    if update.result.alerts or scan_count % scans_per_row == 0:
        forecast = update.result.forecast
        suffix = (
            f"  cycles left: {format_remaining_life(forecast)}" if forecast and forecast.cycles_left else ""
        )
        print(f"{update.true_crack_mm:5.2f} mm {format_state_line(update.result.state)}{suffix}", flush=True)
