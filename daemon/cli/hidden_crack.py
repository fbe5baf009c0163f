"""The `hidden-crack` and `hidden-crack-compare` commands."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from lambwatch.daemon.cli.options import JsonFlag, start_logging, validate_figure_option
from lambwatch.daemon.errors import InputError

if TYPE_CHECKING:
    from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack
    from lambwatch.models.hidden_crack.result import CrackEstimate

PictureOption = Annotated[
    Path | None,
    Option(
        metavar="FILE.png",
        help="Save a figure of the strain field and the cross-section.",
        callback=validate_figure_option,
    ),
]


def _create_image_option(flag: str, help_text: str) -> object:
    return Option(flag, metavar="IMAGE", help=help_text)


def estimate_hidden_crack(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...", help="Tables of x_mm, z_mm and microstrain, or images of the loaded part."
        ),
    ],
    width_mm: Annotated[float, Option(help="The bar's width across the observed face.")],
    thickness_mm: Annotated[
        float, Option(help="The bar's thickness, from the observed face to the back face.")
    ],
    microstrain: Annotated[float, Option(help="The applied strain.")],
    poisson: Annotated[float, Option(help="Poisson's ratio.")] = 0.3,
    plane_mm: Annotated[float, Option(help="The z at which a crack is expected.")] = 0.0,
    shape: Annotated[
        Literal["any", "fatigue"],
        Option(
            help="The prior on the crack's shape. `fatigue` expects the near-semicircle of the Paris law."
        ),
    ] = "any",
    method: Annotated[
        Literal["default", "paper", "l1", "je-map"],
        Option(help="The estimation method. Only `default` can classify a part as undamaged."),
    ] = "default",
    picture: PictureOption = None,
    as_json: JsonFlag = False,
    undamaged_image: Annotated[
        Path | None, _create_image_option("--sound", "An image of the undamaged part at the same load.")
    ] = None,
    unloaded_image: Annotated[
        Path | None, _create_image_option("--unloaded", "An image of the inspected part without load.")
    ] = None,
    undamaged_unloaded_image: Annotated[
        Path | None,
        _create_image_option(
            "--sound-unloaded", "An image of the undamaged part without load, if it is another specimen."
        ),
    ] = None,
    mm_per_px: Annotated[float | None, Option(help="The image scale.")] = None,
    axis: Annotated[
        Literal["vertical", "horizontal"], Option(help="The load's direction in the images.")
    ] = "vertical",
    edge_px: Annotated[
        float | None,
        Option(help="The bar's left or top edge in the images, if it is not centred."),
    ] = None,
) -> None:
    """Estimate a crack on the back face of a bar from the strain on its front face."""
    from lambwatch.daemon.analysis.hidden_crack.csv_reader import read_strains
    from lambwatch.daemon.analysis.hidden_crack.reference_methods import METHOD_TITLES, NodalMethods
    from lambwatch.daemon.common.error_context import add_path_to_errors
    from lambwatch.daemon.imaging.hidden_crack.model_cache import load_bar_model
    from lambwatch.daemon.messages.hidden_crack_result import HiddenCrackResult, NodalResult
    from lambwatch.drivers.images import IMAGE_SUFFIXES
    from lambwatch.models.hidden_crack.bar import Bar
    from lambwatch.models.hidden_crack.estimator import HiddenCrackEstimator
    from lambwatch.models.hidden_crack.strain_field import validate_applied_strain

    start_logging("WARNING")
    bar = Bar(width_mm, thickness_mm, poisson)
    validate_applied_strain(microstrain)
    if picture:
        from lambwatch.daemon.analysis.hidden_crack.plots import MAX_PLOTTED_FIELDS

        if len(files) > MAX_PLOTTED_FIELDS:
            raise InputError(
                f"{picture}: a figure holds at most {MAX_PLOTTED_FIELDS} fields, not {len(files)}"
            )
    reference_images = undamaged_image, unloaded_image, undamaged_unloaded_image
    if any(reference_images) or any(file.suffix.lower() in IMAGE_SUFFIXES for file in files):
        from lambwatch.daemon.analysis.hidden_crack.image_reader import StrainImageReader
        from lambwatch.daemon.imaging.hidden_crack.strain_measurement import BarImageGeometry

        if mm_per_px is None:
            raise InputError("images need --mm-per-px")
        image_reader = StrainImageReader(bar, BarImageGeometry(mm_per_px, axis, edge_px), *reference_images)
        fields = (image_reader.measure_strain_change(file, microstrain) for file in files)
    else:
        fields = (read_strains(file) for file in files)

    estimator, methods, rows = None, None, []
    for file, raw_field in zip(files, fields, strict=True):
        estimate: CrackEstimate | NodalCrack
        result: HiddenCrackResult | NodalResult
        with add_path_to_errors(file):
            # Validate the field first, because the model is slow to build.
            field = raw_field.validate(bar, microstrain)
            if method == "default":
                estimator = estimator or HiddenCrackEstimator(
                    load_bar_model(bar, _show_build_progress), shape
                )
                estimate = estimator.estimate(field, microstrain, plane_mm)
                result = HiddenCrackResult.from_estimate(estimate)
            else:
                methods = methods or NodalMethods(bar)
                estimate = methods.estimate_crack(method, field, microstrain, plane_mm)
                result = NodalResult.from_crack(METHOD_TITLES[method], estimate)
        lines = result.format_lines()
        if isinstance(result, HiddenCrackResult) and result.misfit and result.verdict == "crack":
            lines.append("  ! do not trust these sizes or their intervals")
        text = (
            json.dumps({"file": str(file)} | result.model_dump())
            if as_json
            else f"{file}: " + "\n".join(lines)
        )
        print(text, flush=True)
        if picture:
            rows.append((file.name, result.headline, field, estimate))
    if picture:
        from lambwatch.daemon.analysis.hidden_crack.plots import plot_crack_estimates

        plot_crack_estimates(picture, bar, rows)


def compare_methods(
    repeats: Annotated[int, Option(min=1, max=10_000, help="The number of noise realisations.")] = 11,
    noise_length_mm: Annotated[
        float, Option(min=0, max=20, help="The noise's correlation length; 0 gives white noise.")
    ] = 0.0,
    seed: Annotated[int, Option(min=0, help="The random seed of the noise.")] = 0,
    picture: PictureOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Repeat the paper's comparison of L1, JE-MAP and CSP-EAP, on a simulation of its specimen."""
    from lambwatch.daemon.analysis.hidden_crack.method_comparison import BAR, MethodComparison
    from lambwatch.daemon.common.text_table import format_text_table
    from lambwatch.daemon.imaging.hidden_crack.model_cache import load_bar_model
    from lambwatch.daemon.messages.formatting import show_progress
    from lambwatch.models.hidden_crack.estimator import HiddenCrackEstimator

    start_logging("WARNING")
    if not noise_length_mm >= 0:
        raise InputError("--noise-length-mm must be a number")
    estimator = HiddenCrackEstimator(load_bar_model(BAR, _show_build_progress))
    with show_progress("Comparing", repeats) as advance:
        comparison = MethodComparison(estimator)
        scores = comparison.score_methods(repeats, noise_length_mm, seed, advance)
    if as_json:
        print("\n".join(json.dumps(vars(score)) for score in scores))
    else:
        print(f"Simulated: medians of {repeats} fields with 26 microstrain of noise.")
        rows = [
            [
                score.method,
                f"{score.iou:.2f}",
                f"{score.area_mm2:.0f}",
                f"{score.width_mm:.1f}",
                f"{score.depth_mm:.1f}",
            ]
            for score in scores
        ]
        print(format_text_table([["method", "IoU", "area_mm2", "width_mm", "depth_mm"], *rows]))
    if picture:
        comparison.save_plot(picture)


@contextmanager
def _show_build_progress() -> Iterator[Callable[[float], None]]:
    """Yield a callback for the completed fraction. It draws a bar on a terminal, or prints lines."""
    from lambwatch.daemon.messages.formatting import show_progress

    step_count = 100 if sys.stderr.isatty() else 4
    completed_steps = 0
    print("Building the model of this bar, which is needed only once.", file=sys.stderr, flush=True)
    with show_progress("Building", step_count) as advance:

        def report_progress(fraction: float) -> None:
            nonlocal completed_steps
            while completed_steps < int(fraction * step_count):
                completed_steps += 1
                advance()
                if not sys.stderr.isatty():
                    print(f"  {completed_steps / step_count:.0%}", file=sys.stderr, flush=True)

        yield report_progress
