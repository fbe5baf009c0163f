"""The `pod` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from lambwatch.daemon.cli.options import JsonFlag, PlotOption, start_logging
from lambwatch.daemon.common.text_table import print_on_exit
from lambwatch.daemon.errors import InputError


def estimate_pod(
    labelled_file: Annotated[
        Path,
        Argument(
            metavar="FILE.csv",
            help="A labelled scan list, or a table of specimen, crack_mm and hit or response.",
        ),
    ],
    threshold: Annotated[
        float | None, Option(help="For a table: the response at or above which an inspection is a hit.")
    ] = None,
    response: Annotated[
        str | None,
        Option(metavar="COLUMN", help="For a table: the response column, if it is not named `response`."),
    ] = None,
    prior: Annotated[
        Path | None, Option(metavar="LIST.csv", help="For a scan list: labelled scans, as in model.prior.")
    ] = None,
    hits: Annotated[bool, Option("--hits", help="Fit hits and misses, not the responses.")] = False,
    plot: PlotOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Estimate the probability of detection against crack size, with a90 and a90/95."""
    from lambwatch.daemon.analysis.pod import detection_curve, inputs
    from lambwatch.daemon.common.error_context import add_path_to_errors
    from lambwatch.drivers.scan_list import is_scan_list

    start_logging("WARNING")
    if threshold is None and response is None and is_scan_list(labelled_file):
        inspections = inputs.classify_scan_list(labelled_file, prior)
    elif prior:
        raise InputError(
            "--prior applies only to a scan list, which is classified with the monitor's own threshold"
        )
    else:
        inspections = inputs.read_detection_table(labelled_file, response, threshold)
    with add_path_to_errors(labelled_file):
        detection = detection_curve.PodAnalysis.from_inspections(inspections, hits_only=hits)
    summary = detection.to_dict()
    with print_on_exit(json.dumps(summary) if as_json else detection_curve.format_pod_summary(summary)):
        if plot:
            from lambwatch.daemon.analysis.pod.plots import plot_detection

            plot_detection(plot, detection, summary)
