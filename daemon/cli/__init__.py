"""The command line. Each command imports its dependencies when it runs, to keep start-up fast."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from lambwatch.daemon import __version__
from lambwatch.daemon.cli.lazy_group import PLAIN_TEXT_SETTINGS, LazyCommandGroup
from lambwatch.daemon.errors import DaemonError
from lambwatch.drivers.errors import DriverError

app = typer.Typer(
    name="lambwatch",
    cls=LazyCommandGroup,
    no_args_is_help=True,
    context_settings={"max_content_width": 120},
    **PLAIN_TEXT_SETTINGS,
)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"lambwatch {__version__}")
        raise typer.Exit


@app.callback()
def handle_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit."),
    ] = False,
) -> None:
    """Monitor a crack in a structure with guided waves, and publish alerts over MQTT."""


def main() -> None:
    """Run the command line. An expected error is printed without a traceback, with exit code 2."""
    # The matrices are small, and busy-waiting BLAS threads would starve the acquisition.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Skip the garbage collection at exit, which takes a fifth of a short command's run time.
    atexit.register(gc.freeze)
    try:
        app()
    except Exception as error:
        from lambwatch.models.errors import ModelError

        if not isinstance(error, DaemonError | DriverError | ModelError):
            raise
        print(f"lambwatch: {error}", file=sys.stderr)
        sys.exit(2)
