"""The `indices` command."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lambwatch.daemon.cli.options import start_logging
from lambwatch.daemon.cli.waveform_options import (
    ChannelsOption,
    DriveOption,
    FrequencyOption,
    PathsOption,
    RecordOption,
    SampleRateOption,
    build_waveform_options,
)
from lambwatch.daemon.errors import InputError

IndexName = StrEnum("IndexName", ["rmsd", "janapati", "correlation", "energy", "delay_us"])


def compute_index_table(
    scans: Annotated[
        Path, Argument(metavar="SCANS.csv", help="A scan list, a directory or a quoted glob pattern.")
    ],
    out: Annotated[Path, Option(metavar="TABLE.csv", help="The output table.")],
    index: Annotated[
        list[IndexName] | None,
        Option(
            metavar="NAME", help="rmsd (the default), janapati, correlation, energy or delay_us. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        Path | None,
        Option(metavar="LIST.csv", help="Take the baseline from this list, such as the calibration's."),
    ] = None,
    raw: Annotated[
        bool, Option("--raw", help="Do not compensate stretch and gain. Needed to estimate load.")
    ] = False,
    first_arrival: Annotated[
        bool, Option("--first-arrival", help="Use only each path's first wave packet.")
    ] = False,
    reconstruct: Annotated[
        float | None,
        Option(metavar="STEP_KN", help="Add low-fidelity rows at these steps of load. Needs --raw."),
    ] = None,
    strains: Annotated[
        Path | None, Option(metavar="STRAINS.csv", help="Each path's strains, to fit A, B and K_phase.")
    ] = None,
    drive: DriveOption = None,
    channels: ChannelsOption = None,
    paths: PathsOption = None,
    sample_rate_hz: SampleRateOption = None,
    frequency_hz: FrequencyOption = None,
    record: RecordOption = None,
) -> None:
    """Compute a table of damage indices from a scan list, for `lambwatch fit` and `predict`."""
    from lambwatch.daemon.analysis.index_tables.builder import IndexTableBuilder, read_inspections_by_load
    from lambwatch.daemon.analysis.index_tables.csv_io import write_index_table
    from lambwatch.daemon.analysis.index_tables.index_method import format_row_methods
    from lambwatch.daemon.analysis.index_tables.index_rows import IndexMethod
    from lambwatch.daemon.analysis.index_tables.load_reconstruction import format_load_response
    from lambwatch.daemon.common.output_files import check_outputs
    from lambwatch.daemon.messages.formatting import show_progress

    start_logging("WARNING")
    if reconstruct is not None and not raw:
        raise InputError("--reconstruct needs --raw: compensation removes the effect of the load")
    if strains and reconstruct is None:
        raise InputError("--strains is for --reconstruct")
    options = build_waveform_options(drive, channels, paths, sample_rate_hz, frequency_hz, record)
    inspections, baselines = (
        read_inspections_by_load(scans, options),
        read_inspections_by_load(baseline, options) if baseline else None,
    )
    files = [file for inspection in [*inspections, *(baselines or [])] for file in inspection.files]
    check_outputs([out], [scans, baseline, strains, *files])
    index_names: Any = tuple(dict.fromkeys(map(str, index or [IndexName.rmsd])))
    builder = IndexTableBuilder(
        IndexMethod(index_names, raw, first_arrival or reconstruct is not None), reconstruct, strains
    )
    with show_progress("Comparing", len(files)) as advance:
        table = builder.build_table(str(scans), inspections, baselines, advance)
    if not raw and table.get_default_target() == "load_kn":
        import logging

        logging.getLogger(__name__).warning("load is compensated away; to estimate it, add --raw")
    methods = format_row_methods(table, raw=raw, first_arrival=builder.method.first_arrival)
    write_index_table(out, replace(table, method=methods))
    row_description = (
        f"measured rows, and {table.is_low_fidelity.sum()} reconstructed"
        if table.is_low_fidelity.any()
        else "rows"
    )
    index_description = "1 index" if len(table.index_names) == 1 else f"{len(table.index_names)} indices"
    print(f"{out}: {index_description} in {(~table.is_low_fidelity).sum()} {row_description}")
    for specimen, response in builder.load_responses.items():
        print(format_load_response(specimen, response))
