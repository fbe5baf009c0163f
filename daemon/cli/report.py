"""The `report` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from lambwatch.daemon.cli.options import TargetArgument, resolve_data_directory
from lambwatch.daemon.errors import InputError


def write_report(
    target: TargetArgument, out: Annotated[Path, Option(metavar="FILE.html", help="The output file.")]
) -> None:
    """Write a printable report of a test, as one HTML file."""
    # A mistyped --out must not overwrite a config or a store.
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{out}: a report's name must end in .html")
    from lambwatch.daemon.common.clock import SystemClock
    from lambwatch.daemon.report import builder
    from lambwatch.drivers.file_io.files import write_atomically

    write_atomically(
        out,
        builder.build_report(resolve_data_directory(target), SystemClock().utc()).encode(errors="replace"),
    )
    print(f"Wrote {out}")
