"""Measures the accuracy and speed of `lambwatch hidden-crack`, on fields from an independent brick mesh.

    python benchmarks/hidden_crack.py                         a reduced run
    python benchmarks/hidden_crack.py --cracks 300 --paper    the run in docs/explanation/benchmarks.md
    python benchmarks/hidden_crack.py --noise box rows        other noise spectra

All fields are simulated. The first run builds the brick model, which takes up to a minute, and caches it.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from hidden_crack_bricks import APPLIED_MICROSTRAIN, CELL_MM, BrickModel, load_brick_model
from scipy.ndimage import gaussian_filter, uniform_filter
from scipy.spatial.distance import cdist

from lambwatch.daemon.analysis.hidden_crack.method_comparison import BAR, SLIT, X_MM, Z_MM, add_strain_noise
from lambwatch.daemon.common.text_table import format_text_table
from lambwatch.models.hidden_crack.ellipse import SemiEllipse, compute_strip_centres_mm
from lambwatch.models.hidden_crack.strain_field import StrainField

NOISE_SD_MICROSTRAIN = 26
PLANE_OFFSET_MM = 2
CRACK_PAIRS = {
    "two cracks flagged: 14 x 7 mm, 26 mm apart": (SemiEllipse(12, 7, 7), SemiEllipse(38, 7, 7)),
    "  14 x 7 mm, 18 mm apart": (SemiEllipse(16, 7, 7), SemiEllipse(34, 7, 7)),
    "  20 x 10 and 14 x 7 mm, 26 mm apart": (SemiEllipse(14, 10, 10), SemiEllipse(40, 7, 7)),
    "  18 x 9 mm, 26 mm apart": (SemiEllipse(12, 9, 9), SemiEllipse(38, 9, 9)),
}
"""The distances are between the centres."""

type NoiseSource = Callable[[np.random.Generator], np.ndarray]


def draw_gaussian_noise(length_mm: float, rng: np.random.Generator) -> np.ndarray:
    return add_strain_noise(np.zeros(X_MM.shape), length_mm, rng).microstrain


def draw_filtered_noise(apply_filter: Callable, rng: np.random.Generator) -> np.ndarray:
    """Return white noise after the linear `apply_filter`, scaled to `NOISE_SD_MICROSTRAIN`."""
    margin = 12
    noise = apply_filter(rng.standard_normal(np.add(X_MM.shape, 2 * margin)))[margin:-margin, margin:-margin]
    return NOISE_SD_MICROSTRAIN * noise / np.linalg.norm(apply_filter(np.pad([[1.0]], margin)))


def draw_exponential_noise(rng: np.random.Generator) -> np.ndarray:
    points_mm = np.column_stack([X_MM.ravel(), Z_MM.ravel()])
    factor = np.linalg.cholesky(np.exp(-cdist(points_mm, points_mm) / (2 * CELL_MM)))
    return NOISE_SD_MICROSTRAIN * (factor @ rng.standard_normal(X_MM.size)).reshape(X_MM.shape)


def draw_row_noise(rng: np.random.Generator) -> np.ndarray:
    """Return white noise plus an error that is common to each row, which has a quarter of the variance."""
    row_errors = rng.standard_normal((len(X_MM), 1))
    return NOISE_SD_MICROSTRAIN * (np.sqrt(3) * rng.standard_normal(X_MM.shape) + row_errors) / 2


NOISE_SOURCES: dict[str, NoiseSource] = {
    "white": partial(draw_gaussian_noise, 0),
    "2mm": partial(draw_gaussian_noise, 2),
    "4mm": partial(draw_gaussian_noise, 4),
    "exponential": draw_exponential_noise,
    "box": partial(draw_filtered_noise, partial(uniform_filter, size=3)),
    "anisotropic": partial(draw_filtered_noise, partial(gaussian_filter, sigma=(0.6, 1.5))),
    "differentiated": partial(draw_filtered_noise, partial(gaussian_filter, sigma=1, order=(1, 0))),
    "rows": draw_row_noise,
}


def run_command(fields: list[StrainField], *options: str) -> list[dict]:
    """Return the JSON results of `lambwatch hidden-crack` for `fields`."""
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.csv") for index in range(len(fields))]
        for path, field in zip(paths, fields, strict=True):
            rows = np.column_stack([field.x_mm.ravel(), field.z_mm.ravel(), field.microstrain.ravel()])
            np.savetxt(path, rows, "%.2f", ",", header="x_mm,z_mm,microstrain", comments="")
        command = [Path(sys.executable).with_name("lambwatch"), "hidden-crack", *paths, "--json", *options]
        command += [f"--width-mm={BAR.width_mm}", f"--thickness-mm={BAR.thickness_mm}"]
        command += [f"--microstrain={APPLIED_MICROSTRAIN}"]
        output = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    return [json.loads(line) for line in output.splitlines()]


def make_fields(strains: list[np.ndarray], draw_noise: NoiseSource, seed: int) -> list[StrainField]:
    rng = np.random.default_rng(seed)
    return [StrainField(X_MM, Z_MM, strain + draw_noise(rng)) for strain in strains]


def get_estimates(results: list[dict], name: str, key: str = "estimate") -> np.ndarray:
    return np.array([result[name][key] for result in results])


def format_rate(outcomes: list[bool] | np.ndarray) -> str:
    return f"{np.mean(outcomes):.1%}"


def measure_accuracy(model: BrickModel, crack_count: int, draw_noise: NoiseSource) -> dict[str, str]:
    """Return the formatted metrics, by row title, for random cracks, undamaged bars and pairs of cracks."""
    rng, cracks = np.random.default_rng(0), []
    for _ in range(crack_count):
        depth_mm, aspect_ratio = rng.uniform(6, 16), np.exp(rng.uniform(np.log(0.3), np.log(1.3)))
        cracks.append(SemiEllipse(rng.uniform(5, 45), depth_mm, depth_mm / aspect_ratio))
    pair_count = max(crack_count // 4, 1)
    strains = [model.compute_cell_strains(crack) for crack in cracks] + [np.zeros(X_MM.shape)] * crack_count
    for pair in CRACK_PAIRS.values():
        strains += [model.compute_cell_strains(*pair)] * pair_count
    results = run_command(make_fields(strains, draw_noise, seed=1))
    cracked, undamaged = results[:crack_count], results[crack_count : 2 * crack_count]
    pair_flags = np.reshape([result["misfit"] for result in results[2 * crack_count :]], (-1, pair_count))
    true_mm = np.array([crack.depth_mm for crack in cracks])
    estimate_mm, low_mm, high_mm = (
        get_estimates(cracked, "depth_mm", key) for key in ("estimate", "low", "high")
    )
    visible_depths_mm = [result["visible_depth_mm"] or np.inf for result in undamaged]
    return {
        "random cracks: median depth error, mm": f"{np.median(np.abs(estimate_mm - true_mm)):.2f}",
        "  coverage of depth": format_rate((low_mm <= true_mm) & (true_mm <= high_mm)),
        "  detected": format_rate([result["verdict"] == "crack" for result in cracked]),
        "  wrongly flagged as a misfit": format_rate([result["misfit"] for result in cracked]),
        **{title: format_rate(flags) for title, flags in zip(CRACK_PAIRS, pair_flags, strict=True)},
        "undamaged bars: false alarms": format_rate([result["verdict"] == "crack" for result in undamaged]),
        "  visible depth, mm": f"{np.median(visible_depths_mm):.1f}",
    }


def measure_paper_crack(model: BrickModel, field_count: int, draw_noise: NoiseSource) -> dict[str, str]:
    """Return the formatted metrics, by row title, for the crack of Hana et al."""
    from lambwatch.daemon.analysis.hidden_crack.reference_methods import NodalMethods

    fields = make_fields([model.compute_cell_strains(SLIT)] * field_count, draw_noise, seed=2)
    offsets_mm = (0, -PLANE_OFFSET_MM, PLANE_OFFSET_MM)
    results = run_command(
        [replace(field, z_mm=field.z_mm + offset_mm) for offset_mm in offsets_mm for field in fields]
    )
    depths_mm = np.median(get_estimates(results, "depth_mm").reshape(len(offsets_mm), -1), axis=1)
    true_sizes = {
        "area_mm2": SLIT.compute_area_mm2(BAR.width_mm),
        "width_mm": 2 * SLIT.half_width_mm,
        "depth_mm": SLIT.depth_mm,
    }
    errors = [get_estimates(results[:field_count], name) / size - 1 for name, size in true_sizes.items()]
    methods = NodalMethods(BAR)
    front_mm = SLIT.compute_front_mm(compute_strip_centres_mm(methods.model.mesh))
    overlaps = [
        methods.estimate_crack("paper", field, APPLIED_MICROSTRAIN).compute_overlap(front_mm)
        for field in fields
    ]
    return {
        "paper's crack: IoU of the paper's method": f"{np.median(overlaps):.2f}",
        "  area, width, depth: median error": ", ".join(f"{np.median(np.abs(row)):.1%}" for row in errors),
        f"  depth change for a {PLANE_OFFSET_MM} mm plane offset": (
            f"{np.abs(depths_mm / depths_mm[0] - 1).max():.1%}"
        ),
    }


def time_command(fields: list[StrainField]) -> float:
    """Return the CPU seconds of `lambwatch hidden-crack` on `fields`."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_command(fields)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", type=int, default=30, help="bricks through the thickness")
    parser.add_argument("--cracks", type=int, default=32, help="number of random cracks")
    parser.add_argument("--noise", nargs="+", choices=NOISE_SOURCES, default=["white", "2mm", "4mm"])
    parser.add_argument("--paper", action="store_true", help="also measure the crack of Hana et al.")
    options = parser.parse_args()
    model, sources = load_brick_model(options.cells), [NOISE_SOURCES[name] for name in options.noise]
    strains = [model.compute_cell_strains(SLIT)] * 10
    timed_fields = [field for source in sources for field in make_fields(strains, source, seed=3)]
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["CACHE_DIRECTORY"] = cache_directory
        cold_cache_s, warm_cache_s = time_command(timed_fields[:1]), time_command(timed_fields[:1])
        per_field_ms = 1e3 * (time_command(timed_fields) - warm_cache_s) / (len(timed_fields) - 1)
        print(
            f"CPU time: cold cache {cold_cache_s:.1f} s, warm cache {warm_cache_s:.1f} s, "
            f"each additional field {per_field_ms:.0f} ms",
            flush=True,
        )
        columns = [
            measure_accuracy(model, options.cracks, source)
            | (measure_paper_crack(model, max(options.cracks // 8, 1), source) if options.paper else {})
            for source in sources
        ]
    rows = [[title, *(column[title] for column in columns)] for title in columns[0]]
    print(format_text_table([[f"{NOISE_SD_MICROSTRAIN} microstrain of noise", *options.noise], *rows]))


if __name__ == "__main__":
    main()
