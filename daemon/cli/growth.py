"""The `forecast` and `growth-rate` commands."""

import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from lambwatch.daemon.cli.options import JsonFlag, PlotOption, resolve_data_directory, start_logging
from lambwatch.daemon.common.text_table import print_on_exit
from lambwatch.daemon.errors import InputError

GrowthTableArgument = Annotated[
    Path,
    Argument(metavar="GROWTH.csv", help="A table with the columns specimen, crack_mm, and cycle or date."),
]
GeometryOption = Annotated[
    Literal["unknown", "centre", "edge", "hole", "hole-both", "compact"],
    Option(
        help="The crack geometry. A centre crack's size is its half-length; "
        "`hole-both` has a crack on each side."
    ),
]
WidthOption = Annotated[float | None, Option(help="The specimen's full width; by default a wide plate.")]
HoleDiameterOption = Annotated[float | None, Option(help="The hole's diameter, for a crack at a hole.")]


def forecast_life(
    growth_file: GrowthTableArgument,
    limit_mm: Annotated[float, Option(help="The crack size at which life ends.")],
    prior: Annotated[
        Path | None, Option(metavar="FLEET.csv", help="The crack growth of reference specimens.")
    ] = None,
    strain: Annotated[
        Path | None,
        Option(
            metavar="STRAIN.csv",
            help="A dated strain history, or a directory of them, to rainflow-count as the load.",
        ),
    ] = None,
    geometry: GeometryOption = "unknown",
    width_mm: WidthOption = None,
    hole_diameter_mm: HoleDiameterOption = None,
    exponent: Annotated[float, Option(help="The expected Paris exponent.")] = 3.0,
    plot: PlotOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Forecast the cycle or date at which each specimen's crack reaches a limit."""
    from lambwatch.daemon.analysis.growth import forecasts
    from lambwatch.daemon.analysis.growth.strain_history import read_strain_history
    from lambwatch.daemon.pipeline.growth_prior import GrowthPrior
    from lambwatch.daemon.pipeline.growth_table import read_growth_curves
    from lambwatch.models.growth import Geometry, ParisLaw

    start_logging("WARNING")
    if _is_stored_test(growth_file):
        raise InputError(
            f"{growth_file}: is not a growth table. `lambwatch report` shows the forecast of a stored test, "
            "and `lambwatch export` writes its sizes to state.csv"
        )
    law, specimens = (
        ParisLaw(Geometry(geometry, width_mm, hole_diameter_mm), exponent),
        read_growth_curves(growth_file),
    )
    growth_prior = GrowthPrior.from_file(prior, law) if prior else None
    strain_history = read_strain_history(strain, exponent) if strain else None
    results = [
        forecasts.forecast_specimen(specimen, limit_mm, law, growth_prior, strain_history)
        for specimen in specimens
    ]
    text = (
        "\n".join(json.dumps(result.to_dict()) for result in results)
        if as_json
        else forecasts.format_forecast_table(results, limit_mm)
    )
    with print_on_exit(text):
        if plot:
            from lambwatch.daemon.analysis.growth.plots import plot_forecasts

            plot_forecasts(plot, results, limit_mm, growth_prior)


def compute_growth_rates(
    growth_file: Annotated[
        Path,
        Argument(
            metavar="GROWTH.csv|RIG.toml|DIR",
            help="A table with the columns specimen, cycle and crack_mm; or a test's config or directory.",
        ),
    ],
    method: Annotated[
        Literal["polynomial", "secant"] | None,
        Option(help="The method of differentiation; by default polynomial, or secant if the load changes."),
    ] = None,
    points: Annotated[
        int, Option(min=3, max=99, help="The odd number of points in each polynomial fit.")
    ] = 7,
    geometry: GeometryOption = "unknown",
    width_mm: WidthOption = None,
    hole_diameter_mm: HoleDiameterOption = None,
    thickness_mm: Annotated[
        float | None, Option(help="The specimen's thickness, to convert loads to stress.")
    ] = None,
    load_range_kn: Annotated[
        float | None, Option(help="The load range, in place of the columns max_kn and min_kn.")
    ] = None,
    stress_range_mpa: Annotated[
        float | None, Option(help="The stress range on the gross section, in place of loads.")
    ] = None,
    load_ratio: Annotated[
        float | None, Option(help="The minimum over the maximum load, if a range is given.")
    ] = None,
    yield_strength_mpa: Annotated[
        float | None, Option(help="The yield strength, to check that the ligament is elastic.")
    ] = None,
    sizes: Annotated[
        Literal["waves", "labels"], Option(help="The source of a data directory's crack sizes.")
    ] = "waves",
    out: Annotated[
        Path | None, Option(metavar="RATES.csv", help="Save every growth rate to this table.")
    ] = None,
    plot: PlotOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Compute da/dN against delta-K, with validity flags, the Paris law and the threshold."""
    from lambwatch.daemon.analysis.growth import rates
    from lambwatch.daemon.analysis.growth.loading import CyclicLoading
    from lambwatch.daemon.analysis.growth.stored_test import read_stored_test
    from lambwatch.daemon.common.output_files import check_outputs, write_csv
    from lambwatch.daemon.pipeline.growth_table import read_growth_curves
    from lambwatch.models.growth import Geometry

    check_outputs([out, plot], [growth_file])
    crack_geometry = Geometry(geometry, width_mm, hole_diameter_mm)
    if _is_stored_test(growth_file):
        test = read_stored_test(resolve_data_directory(growth_file), sizes)
        specimens, blocks, is_simulated = test.curves, test.blocks, test.is_simulated
        yield_strength_mpa = test.yield_strength_mpa if yield_strength_mpa is None else yield_strength_mpa
        if geometry == "unknown":
            crack_geometry = test.geometry
        if crack_geometry == test.geometry and thickness_mm is None:
            thickness_mm = test.thickness_mm
    else:
        specimens, blocks, is_simulated = read_growth_curves(growth_file), None, False
    loading = CyclicLoading(
        stress_range_mpa, load_range_kn, thickness_mm, load_ratio, yield_strength_mpa, blocks
    )
    curves = rates.compute_rate_curves(growth_file, specimens, crack_geometry, loading, method, points)
    with print_on_exit(
        "\n".join(json.dumps(curve.to_dict() | {"simulated": is_simulated}) for curve in curves)
        if as_json
        else rates.format_rate_table(curves, is_simulated=is_simulated)
    ):
        if out:
            write_csv(out, rates.RATE_CSV_HEADER, (row for curve in curves for row in curve.to_rows()))
        if plot:
            from lambwatch.daemon.analysis.growth.plots import plot_rates

            plot_rates(plot, curves, is_simulated=is_simulated)


def _is_stored_test(path: Path) -> bool:
    """Return whether `path` is a data directory or a config file, as opposed to a table."""
    return path.is_dir() or resolve_data_directory(path) != path
