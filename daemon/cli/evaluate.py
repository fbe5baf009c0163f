"""The `evaluate` command."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lambwatch.daemon.cli.options import JsonFlag, start_logging
from lambwatch.daemon.cli.replay import ModelKindOption
from lambwatch.daemon.errors import InputError


def evaluate_model(
    labelled_file: Annotated[
        Path, Argument(metavar="LIST.csv", help="A labelled scan list, or a table of indices.")
    ],
    prior: Annotated[
        Path | None,
        Option("--prior", "--low", metavar="LIST.csv", help="Low-fidelity data of the same kind."),
    ] = None,
    hold_out: Annotated[
        Literal["specimen", "state"] | None,
        Option(help="What to hold out from a scan list; by default specimens, if there are several."),
    ] = None,
    model: ModelKindOption = "joint",
    as_json: JsonFlag = False,
) -> None:
    """Cross-validate the sizing model by state or specimen, and report RMSE, R2 and coverage."""
    from lambwatch.daemon.analysis.cross_validation import (
        cross_validate_index_table,
        cross_validate_scan_list,
        format_cross_validation_table,
        summarize_cross_validation,
    )
    from lambwatch.drivers.scan_list import is_scan_list

    start_logging("WARNING")
    if is_scan_list(labelled_file):
        estimates = cross_validate_scan_list(labelled_file, prior, hold_out, model)
    elif hold_out:
        raise InputError("--hold-out is for scan lists; a table's specimens are held out if it has several")
    else:
        estimates = cross_validate_index_table(labelled_file, prior, model)
    print(
        json.dumps(summarize_cross_validation(estimates))
        if as_json
        else format_cross_validation_table(estimates)
    )
