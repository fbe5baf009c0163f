"""The options and helper functions that several commands share."""

from collections.abc import Coroutine
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

JsonFlag = Annotated[bool, Option("--json", help="Print one JSON object per line.")]
BrokerOption = Annotated[str | None, Option(metavar="HOST:PORT", help="Publish to this MQTT broker.")]
DataDirectoryOption = Annotated[
    Path | None, Option(metavar="DIR", help="Store the results in this directory, for `lambwatch history`.")
]
TargetArgument = Annotated[Path, Argument(metavar="RIG.toml|DIR", help="A config file or a data directory.")]


def validate_figure_option(path: Path | None) -> Path | None:
    """Return `path`, or raise `InputError`. As an option's callback, it runs before the command's work."""
    if path:
        from lambwatch.daemon.common.plotting import check_figure_path

        check_figure_path(path)
    return path


PlotOption = Annotated[
    Path | None,
    Option(
        "--plot",
        metavar="FILE.png",
        help="Save a figure as PNG, SVG or PDF.",
        callback=validate_figure_option,
    ),
]


def resolve_data_directory(target: Path) -> Path:
    """Return the `data_dir` of `target` if it is a config file; otherwise `target` itself."""
    if target.suffix.lower() != ".toml" or target.is_dir():
        return target
    from lambwatch.daemon.config.partial_loader import load_partial_config

    return load_partial_config(target)[0]


def start_logging(level: str) -> None:
    """Write log records of `level` and above to stderr."""
    from lambwatch.daemon.common.log_setup import log_to_stderr

    log_to_stderr(level)


def run_until_signal(coroutine: Coroutine[Any, Any, None]) -> bool:
    """Run `coroutine`, and return whether it completed.

    SIGINT, SIGTERM or SIGHUP cancels it only once, so that a second signal cannot interrupt its cleanup.
    """
    import asyncio
    import signal

    async def run_with_signal_handlers() -> bool:
        loop, task = asyncio.get_running_loop(), asyncio.ensure_future(coroutine)
        signal_numbers = [signal.SIGINT, signal.SIGTERM]
        # Closing the terminal must also stop a load frame, unless the process was started with `nohup`.
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
            signal_numbers.append(signal.SIGHUP)
        for signal_number in signal_numbers:
            loop.add_signal_handler(signal_number, lambda: task.cancelling() or task.cancel())
        await asyncio.wait([task])
        return not task.cancelled() and task.result() is None

    return asyncio.run(run_with_signal_handlers())
