"""The `export` and `reprocess` commands."""

import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from lambwatch.daemon.cli.options import JsonFlag, TargetArgument, resolve_data_directory, start_logging

OutputDirectoryOption = Annotated[
    Path, Option(metavar="DIR", help="The output directory, which must be new or empty.")
]
_MAX_SEQ = 1 << 62


def export_results(
    target: TargetArgument,
    out: OutputDirectoryOption,
    table_format: Annotated[
        Literal["csv", "parquet", "hdf5"], Option("--format", help="The file format of the tables.")
    ] = "csv",
    tables: Annotated[
        str, Option(metavar="NAMES", help="The tables to export, separated by commas.")
    ] = "state, indices, alerts, forecast, labels, actions",
    scans: Annotated[bool, Option("--scans", help="Add the raw scans, for `lambwatch replay`.")] = False,
    waveforms: Annotated[
        bool, Option("--waveforms", help="Add the raw scans in the tables' format.")
    ] = False,
    first: Annotated[
        int, Option(min=0, max=_MAX_SEQ, metavar="SEQ", help="The first inspection to export.")
    ] = 0,
    last: Annotated[
        int | None, Option(min=1, max=_MAX_SEQ, metavar="SEQ", help="The last inspection to export.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Export stored results and scans as CSV, Parquet or HDF5."""
    from lambwatch.daemon.export import exporter
    from lambwatch.daemon.messages.formatting import show_progress

    options = exporter.ExportOptions(
        table_format, tuple(tables.replace(",", " ").split()), scans, waveforms, first, last
    )
    with show_progress("Exporting", None) as advance:
        counts = exporter.export_store(resolve_data_directory(target), out, options, advance)
    if as_json:
        print(json.dumps({"out": str(out), **counts}))
        return
    missing_scan_count = counts.pop("without_scans", 0)
    print(f"{out}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}")
    if missing_scan_count:
        print(f"{missing_scan_count:,} inspections have no raw scan (deleted, or never taken).")
    if scans:
        print(f"To replay the scans: lambwatch replay {out / 'scans.csv'}")


def reprocess_results(
    targets: Annotated[
        list[Path], Argument(metavar="RIG.toml|DIR...", help="Config files or data directories.")
    ],
    out: OutputDirectoryOption,
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set",
            metavar="KEY=VALUE",
            help="Override a config key, as in alarms.warning_mm=3. May be repeated.",
        ),
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE.toml", help="A file of overrides, in the config format.")
    ] = None,
    refit: Annotated[
        bool, Option("--refit", help="Refit the model even if its settings are unchanged.")
    ] = False,
    workers: Annotated[
        int | None,
        Option(min=1, max=256, metavar="N", help="Use this many processes. Several directories need Dask."),
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Dask cluster.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Reprocess stored scans with new settings, into a new directory."""
    from lambwatch.daemon.messages.formatting import show_progress
    from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
    from lambwatch.daemon.reprocess.dask_cluster import open_dask_client, reprocess_on_cluster
    from lambwatch.daemon.reprocess.runner import try_reprocess_store

    start_logging("WARNING")
    config_overrides = ConfigOverrides.from_options(config, overrides or (), refit)
    directories = {
        Path(os.path.realpath(directory)): directory for directory in map(resolve_data_directory, targets)
    }
    common_parent = os.path.commonpath(list(directories))
    jobs = {
        directory: out / real_path.relative_to(common_parent) for real_path, directory in directories.items()
    }
    has_failure = False
    with ExitStack() as stack:
        advance = stack.enter_context(show_progress("Reprocessing", None))
        # The inspections of one directory are classified in order, so Dask would have only one task.
        if scheduler or (workers and len(jobs) > 1):
            client = stack.enter_context(open_dask_client(min(workers or 1, len(jobs)), scheduler))
            results = reprocess_on_cluster(client, jobs, config_overrides, workers or 1)
        else:
            results = (
                try_reprocess_store(directory, output_directory, config_overrides, advance, workers)
                for directory, output_directory in jobs.items()
            )
        for result in results:
            if isinstance(result, str):
                has_failure = True
                print(f"lambwatch: {result}", file=sys.stderr)
            else:
                print(json.dumps(result.to_dict()) if as_json else result.format_text(), flush=True)
    if has_failure:
        raise Exit(2)
