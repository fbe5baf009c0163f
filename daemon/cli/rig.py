"""The `init`, `check`, `run`, `dashboard` and `stop` commands."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from lambwatch.daemon.cli.options import (
    BrokerOption,
    JsonFlag,
    TargetArgument,
    resolve_data_directory,
    run_until_signal,
    start_logging,
)
from lambwatch.daemon.errors import InputError

ConfigFileArgument = Annotated[Path, Argument(metavar="RIG.toml", help="The config file.")]


class HaltMode(StrEnum):
    """The members of `drivers.frame.Halt`, repeated so that `--help` does not import the drivers."""

    HOLD = "hold"
    POSITION = "position"
    PRESSURE_OFF = "pressure-off"


def write_config_template(
    config_file: ConfigFileArgument,
    preset: Annotated[
        str | None, Option(metavar="NAME", help="Write the layout of a coupon: MT, SET, CT or open-hole.")
    ] = None,
) -> None:
    """Write a commented config, which runs unchanged on the simulator."""
    from lambwatch.daemon.cli.layout_files import build_preset_template
    from lambwatch.daemon.config import read_template

    text = build_preset_template(preset) if preset else read_template()
    try:
        with config_file.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise InputError(f"{config_file}: already exists, and was not overwritten") from None
    except OSError as error:
        raise InputError(f"{config_file}: cannot be written: {error.strerror}") from None
    print(f"Wrote {config_file}. Edit it, then: lambwatch check {config_file}; lambwatch run {config_file}")


def check_config(
    config_file: ConfigFileArgument,
    plot: Annotated[
        Path | None, Option(metavar="FILE.png", help="Where to draw the layout; RIG-layout.png by default.")
    ] = None,
    notify: Annotated[bool, Option("--notify", help="Send a test message to each notification URL.")] = False,
    sequence_plot: Annotated[
        Path | None,
        Option(metavar="FILE.png", help="Where to draw the load sequence; RIG-sequence.png by default."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Test a config's instruments, paths and limits. This makes one scan, and does not move the frame."""
    import asyncio

    from lambwatch.daemon.cli.layout_files import draw_layout
    from lambwatch.daemon.cli.sequence_files import draw_sequence
    from lambwatch.daemon.common.clock import SystemClock
    from lambwatch.daemon.config import load_config
    from lambwatch.daemon.preflight import check_rig

    start_logging("WARNING")
    config = load_config(config_file)
    results = draw_layout(config.layout, config_file, plot)
    results += draw_sequence(config, config_file, sequence_plot)
    results += asyncio.run(check_rig(config, SystemClock(), notify=notify))
    name_width = max(len(result.name) for result in results)
    for result in results:
        status = {True: "ok", False: "FAILED", None: "note"}[result.ok]
        print(
            json.dumps(vars(result)) if as_json else f"{status:7}{result.name:{name_width}} {result.detail}"
        )
    if failed_names := [result.name for result in results if result.ok is False]:
        raise InputError(f"{config_file}: the check failed for {', '.join(dict.fromkeys(failed_names))}")


def run_daemon_command(
    config_file: ConfigFileArgument,
    arm: Annotated[bool, Option("--arm", help="Drive the frame through the config's fatigue test.")] = False,
    from_step: Annotated[
        int | None,
        Option(metavar="N", help="With --arm, start fatigue.sequence at this step instead of resuming it."),
    ] = None,
    broker: BrokerOption = None,
) -> None:
    """Run the daemon. Without --arm, nothing moves."""
    import logging

    from lambwatch.daemon.common.clock import SystemClock
    from lambwatch.daemon.common.log_queue import queue_log_records
    from lambwatch.daemon.config import build_monitor_config, load_config
    from lambwatch.daemon.safety.arm_authorization import get_arm_rejection_reason
    from lambwatch.daemon.service import run_daemon

    if from_step is not None and not arm:
        raise InputError("--from-step needs --arm")
    config = load_config(config_file)
    if broker:
        # model_copy does not validate the address.
        build_monitor_config(mqtt={"broker": broker})
        config = config.model_copy(update={"mqtt": config.mqtt.model_copy(update={"broker": broker})})
    start_logging("INFO")
    if arm and (rejection_reason := get_arm_rejection_reason(config.data_dir)):
        logging.getLogger(__name__).warning("%s", rejection_reason)
        arm = False

    async def serve_until_end() -> None:
        outcome = await run_daemon(config, SystemClock(), arm=arm, start_step=from_step)
        if outcome and not outcome.is_planned:
            raise Exit(1)

    with queue_log_records():
        run_until_signal(serve_until_end())


def print_dashboard_address(target: TargetArgument) -> None:
    """Print the running daemon's dashboard address, with the token that commands need."""
    from lambwatch.daemon.runtime.control_socket import ADDRESS_QUERY, send_command

    data_directory = resolve_data_directory(target)
    if (address := send_command(data_directory, ADDRESS_QUERY)) is None:
        raise InputError(f"{data_directory}: no daemon is running on this data directory")
    print(address)


def stop_instruments(
    target: TargetArgument,
    force: Annotated[
        bool,
        Option(
            "--force", help="Stop the frame even if lambwatch did not arm it. This aborts any running test."
        ),
    ] = False,
    halt: Annotated[
        HaltMode,
        Option(help="Hold the load, transfer to position control, or turn the hydraulic pressure off."),
    ] = HaltMode.HOLD,
) -> None:
    """Stop the frame if lambwatch armed it, and turn the PZT drive off. It needs no daemon."""
    import asyncio

    from lambwatch.daemon.safety.external_stop import stop_rig
    from lambwatch.daemon.safety.stop_target import resolve_stop_target
    from lambwatch.drivers.frame import Halt

    asyncio.run(stop_rig(*resolve_stop_target(target), force=force, halt=Halt[halt.name], print_line=print))
