"""The `dic-field` command."""

import json
import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from lambwatch.daemon.cli.options import JsonFlag, PlotOption


def measure_exported_fields(
    files: Annotated[
        list[Path], Argument(metavar="FIELD...", help="Tables from Aramis, VIC-2D, VIC-3D, OpenCorr or DICe.")
    ],
    mm_per_px: Annotated[
        float | None, Option(metavar="MM", help="The image scale, for a field in pixels.")
    ] = None,
    unit: Annotated[
        Literal["px", "um", "mm", "m", "in"] | None,
        Option(help="The unit of columns that state none; by default the program's usual one."),
    ] = None,
    modulus_gpa: Annotated[
        float | None, Option(metavar="E", help="Young's modulus, for the stress intensity factor.")
    ] = None,
    poisson: Annotated[
        float, Option(metavar="NU", help="Poisson's ratio, for the stress intensity factor.")
    ] = 0.33,
    plot: PlotOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure cracks in displacement fields that another DIC program exported."""
    from lambwatch.daemon.analysis.dic.field_measurement import measure_field
    from lambwatch.daemon.common.output_files import check_outputs
    from lambwatch.daemon.errors import InputError
    from lambwatch.drivers.errors import FormatError
    from lambwatch.drivers.formats.dic_field import read_dic_field
    from lambwatch.models.dic import Elastic

    if mm_per_px is not None and not 0 < mm_per_px < 1000:
        raise InputError(f"--mm-per-px must be above 0 and below 1000, not {mm_per_px}")
    elastic = None if modulus_gpa is None else Elastic(modulus_gpa, poisson)
    if plot:
        from lambwatch.daemon.analysis.dic.field_plots import MAX_PLOTTED_FIELDS, plot_fields

        check_outputs([plot], files)
        if len(files) > MAX_PLOTTED_FIELDS:
            raise InputError(f"{plot}: a figure holds at most {MAX_PLOTTED_FIELDS} fields, not {len(files)}")
    plotted_measurements, has_errors = [], False
    for path in files:
        try:
            measurement = measure_field(path, read_dic_field(path, unit=unit, mm_per_px=mm_per_px), elastic)
        except (FormatError, InputError) as error:
            print(f"lambwatch: {error}", file=sys.stderr)
            has_errors = True
            continue
        print(json.dumps(measurement.to_summary()) if as_json else measurement.format_text(), flush=True)
        if plot:
            plotted_measurements.append(measurement)
    if plot and plotted_measurements:
        plot_fields(plot, plotted_measurements)
    if has_errors:
        raise Exit(2)
