"""Times image correlation against pyvale's defaults on one thread, and measures the live frame rate.

    pip install '.[bench]'
    python benchmarks/dic_speed.py [--sample14 DIRECTORY] [--subset PX] [--step PX] [--no-pyvale]

pyvale installs an OpenCV build that conflicts with the `opencv` extra, so use a separate environment.
The images are simulated, unless the directory of the DIC Challenge's Sample 14 is given. Times are CPU times.
Both programs get the same subset, step and images in memory. pyvale can only return its result as a file.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from cpu_timing import measure_cpu_time
from dependencies import require_libraries
from scipy import ndimage

from lambwatch.drivers.images import read_image
from lambwatch.models.dic import Correlator, strain

ROUND_COUNT = 3
LIVE_IMAGE_SIDES_PX = (1000, 3200)


def compute_true_displacement_px(x: np.ndarray) -> np.ndarray:
    return 2.3 + 0.5 * np.sin(x / 80)


def simulate_images(side_px: int, displacement_scales: list[float]) -> list[np.ndarray]:
    """Return one square speckle image for each multiple of the true displacement."""
    rng = np.random.default_rng(0)
    speckle = ndimage.gaussian_filter(rng.standard_normal((side_px, side_px)), 1.5)
    y, x = np.indices(speckle.shape)
    images = []
    for scale in displacement_scales:
        # Two fixed-point iterations invert the displacement.
        source_x = x - scale * compute_true_displacement_px(x - scale * compute_true_displacement_px(x))
        intensity = np.tanh(ndimage.map_coordinates(speckle / speckle.std(), [y, source_x], mode="mirror"))
        images.append(np.rint(128 + 90 * intensity + rng.normal(0, 2, intensity.shape)).astype(np.uint8))
    return images


def compare_with_pyvale(
    reference: np.ndarray,
    image: np.ndarray,
    get_true_u_px: Callable[[np.ndarray], np.ndarray],
    subset_px: int,
    step_px: int,
) -> None:
    from pyvale import dic as pyvale

    durations_s = []
    with tempfile.TemporaryDirectory() as output_directory:
        seed_point = [length // 2 // step_px * step_px for length in reference.shape[::-1]]
        mask = np.ones(reference.shape, dtype=bool)
        options = {"num_threads": 1, "output_basepath": output_directory, "print_level": 0}
        # The programs alternate, so that a change in the machine's load affects both.
        for _ in range(ROUND_COUNT):
            lambwatch_s, field = measure_cpu_time(
                lambda: Correlator(reference, subset_px, step_px).correlate(image), 9
            )
            pyvale_s, _ = measure_cpu_time(
                lambda: pyvale.calculate_2d(reference, image, mask, seed_point, subset_px, step_px, **options)
            )
            durations_s.append((lambwatch_s, pyvale_s))
        lambwatch_s, pyvale_s = np.median(durations_s, axis=0)
        pyvale_field = pyvale.import_2d(f"{output_directory}/dic_results_*", ",", print_level=0)
    pyvale_errors_px = pyvale_field.u_px[0] - get_true_u_px(pyvale_field.ss_x)
    rates = []
    for name, cpu_s, errors_px in (
        ("lambwatch", lambwatch_s, field.u - get_true_u_px(field.x)),
        ("pyvale", pyvale_s, np.where(pyvale_field.converged[0], pyvale_errors_px, np.nan)),
    ):
        point_count = np.isfinite(errors_px).sum()
        rates.append(point_count / cpu_s)
        rmse_px = np.sqrt(np.nanmean(errors_px**2))
        print(f"{name:10} {point_count:6} points {cpu_s:8.3f} s {rates[-1]:9,.0f}/s   RMSE {rmse_px:.4f} px")
    print(f"speed-up, including setup: {rates[0] / rates[1]:.0f}x")


def report_frame_rate(side_px: int, subset_px: int, step_px: int) -> None:
    reference, *images = simulate_images(side_px, [0, 0.5, 1, 0.2])
    correlator = Correlator(reference, subset_px, step_px)
    cpu_s, _ = measure_cpu_time(lambda: [strain(correlator.correlate(image)) for image in images], 5)
    print(f"{side_px**2 / 1e6:.1f} MP with strain: {len(images) / cpu_s:.1f} frames/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sample14", type=Path, metavar="DIRECTORY")
    parser.add_argument("--subset", type=int, default=31, metavar="PX")
    parser.add_argument("--step", type=int, default=10, metavar="PX")
    parser.add_argument("--no-pyvale", action="store_true", help="measure only the live frame rate")
    options = parser.parse_args()
    grid = options.subset, options.step
    if not options.no_pyvale:
        require_libraries("pyvale")
    reference, image = simulate_images(100, [0, 1])
    first_call_s, _ = measure_cpu_time(lambda: strain(Correlator(reference).correlate(image)))
    print(f"first call: {first_call_s:.1f} s")
    if not options.no_pyvale:
        if directory := options.sample14:
            x, *_, true_u_px, _ = np.loadtxt(directory / "command.csv", delimiter=",").T
            reference, image = (read_image(*directory.glob(pattern)) for pattern in ("*Reference*", "*L5*"))
            compare_with_pyvale(reference, image, lambda query_x: np.interp(query_x, x, true_u_px), *grid)
        else:
            compare_with_pyvale(*simulate_images(1000, [0, 1]), compute_true_displacement_px, *grid)
    for side_px in LIVE_IMAGE_SIDES_PX:
        report_frame_rate(side_px, *grid)


if __name__ == "__main__":
    main()
