"""Writes simulated input files. Each writer populates a directory at `scale` times the typical size."""

from pathlib import Path

import numpy as np

from lambwatch.simulators import Specimen, WaveSimulator
from support import crack_fields, simulated_files, waveform_files
from support.calibration_problems import PROBLEMS

FIELD_OF_VIEW_MM = 50

_SEQUENCE_CONFIG = """
data_dir = "data"
array.backend = "simulator"
frame.backend = "simulator"
mqtt.embedded_port = 0
limits = { controller_limits_set = true, min_load_kn = -1, max_load_kn = 30, travel_mm = 2 }
fatigue = { mean_kn = 11, amplitude_kn = 9, frequency_hz = 5, sequence = [{ table = "spectrum.csv" }] }
"""


def write_no_files(directory: Path, scale: int) -> None:
    """Leave `directory` empty, for commands that read no file."""


def write_scan_lists(directory: Path, scale: int) -> None:
    test_sizes_mm = np.maximum(np.linspace(-4, 16, 60 * scale), 0).round(3).tolist()
    simulated_files.write_scan_list(directory / "test.csv", 1, test_sizes_mm)
    simulated_files.write_scan_list(directory / "unlabelled-test.csv", 1, test_sizes_mm, labelled=False)
    labelled_sizes_mm = np.linspace(0, 18, 9 * scale + 1)[1:].round(2).tolist()
    simulated_files.write_scan_list(directory / "labelled.csv", 2, [0, 0, 0, *labelled_sizes_mm])


def write_waveform(directory: Path, scale: int) -> None:
    scan = WaveSimulator(Specimen(), samples=4000 * scale).scan()
    time_s = np.arange(scan.signals.shape[1]) / scan.sample_rate_hz
    simulated_files.write_table(directory / "scan.csv", ["time", *scan.paths], time_s, *scan.signals)


def write_lab_files(directory: Path, scale: int) -> None:
    """Write a scan as TDMS and as a workbook, and a load frame's export with decimal commas."""
    scan = WaveSimulator(Specimen(), samples=4000 * scale).scan()
    channels = {path: (signal, "V") for path, signal in zip(scan.paths, scan.signals, strict=True)}
    waveform_files.write_tdms(directory / "scan.tdms", {"scan": channels})
    time_s = np.arange(scan.signals.shape[1]) / scan.sample_rate_hz
    rows = [["time", *scan.paths], *np.column_stack([time_s, *scan.signals]).tolist()]
    waveform_files.write_workbook(directory / "scan.xlsx", {"scan": rows})
    cycles = np.arange(100_000 * scale) / 20
    load_n = 11_000 + 9000 * np.sin(2 * np.pi * cycles) + np.random.default_rng(0).normal(0, 20, len(cycles))
    columns = cycles // 1, cycles / 5, load_n / 1e5, load_n
    lines = map("{:.0f};{:.3f};{:.6f};{:.2f};\n".format, *columns, strict=True)
    header = "Total Cycles;Total Time (s);Position (mm);Load (N);\n"
    (directory / "frame.csv").write_text(header + "".join(lines).replace(".", ","))


def write_displacement_fields(directory: Path, scale: int) -> None:
    """Write a centre crack's noisy displacements, on a grid and at scattered points."""
    rng, side_count = np.random.default_rng(0), round(200 * scale**0.5)
    spacing_mm = FIELD_OF_VIEW_MM / side_count
    grid = crack_fields.make_grid(side_count, spacing_mm)
    offsets = spacing_mm * rng.uniform(-0.3, 0.3, (2, *grid.shape))
    for name, points in (("grid", grid), ("scattered", grid + offsets[0] + 1j * offsets[1])):
        displacement = crack_fields.compute_crack_displacement(points, 24.1 + 26.3j, 9.0, 1.5e-3)
        displacement += 2e-4 * crack_fields.generate_noise(grid.shape, rng)
        simulated_files.write_table(
            directory / f"{name}.csv",
            ["x (mm)", "y (mm)", "u (mm)", "v (mm)"],
            *crack_fields.split_components(points, displacement),
        )


def write_layout(directory: Path, scale: int) -> None:
    (directory / "layout.toml").write_text('layout = { preset = "SE(T)", material = "steel" }')


def write_load_sequence(directory: Path, scale: int) -> None:
    rng, step_count = np.random.default_rng(0), 10_000 * scale
    simulated_files.write_table(
        directory / "spectrum.csv",
        ["cycles", "min_kn", "max_kn"],
        rng.integers(1, 5000, step_count),
        rng.uniform(2, 10, step_count).round(1),
        rng.uniform(12, 26, step_count).round(1),
    )
    (directory / "rig.toml").write_text(_SEQUENCE_CONFIG)


def write_index_tables(directory: Path, scale: int) -> None:
    rng, path_gains = np.random.default_rng(0), np.linspace(0.5, 1.5, 9)
    column_names = ["crack_mm", *(f"path{index}" for index in range(9))]
    for name, sizes_mm, amplitude, noise_sd in (
        ("high", np.repeat(np.linspace(0, 20, 6), 20 * scale), 1.2, 0.02),
        ("low", np.linspace(0, 20, 21), 1.0, 0.0),
        ("new", rng.uniform(0, 20, 100 * scale), 1.2, 0.02),
    ):
        indices = amplitude * np.tanh(np.outer(path_gains, sizes_mm) / 12)
        indices += rng.normal(0, noise_sd, indices.shape)
        simulated_files.write_table(directory / f"{name}.csv", column_names, sizes_mm, *indices)


def write_strain_tables(directory: Path, scale: int) -> None:
    depths_mm = np.tile(np.linspace(2, 12, 6), scale)
    simulated_files.write_strain_fields(
        {directory / f"{index}.csv": depth_mm for index, depth_mm in enumerate(depths_mm)}
    )


def write_image_series(directory: Path, scale: int) -> None:
    _write_crack_images(directory, 2 * scale, None, 0.05)


def write_image_pair(directory: Path, scale: int) -> None:
    side_px = round(1000 * scale**0.5)
    _write_crack_images(directory, 1, (side_px, side_px), FIELD_OF_VIEW_MM / side_px)


def write_growth_tables(directory: Path, scale: int) -> None:
    simulated_files.write_growth_curves(directory / "reference.csv", range(30 * scale), 150, 20)
    simulated_files.write_growth_curves(directory / "growth.csv", range(1000, 1000 + 10 * scale), 50, 8)


def write_pod_table(directory: Path, scale: int) -> None:
    simulated_files.write_pod_responses(directory / "pod.csv", 20 * scale)


def write_model_runs(directory: Path, scale: int) -> None:
    simulated_files.write_calibration_data(directory, PROBLEMS["decay"], ["a", "b", "x", "y"], (2, 1), scale)


def _write_crack_images(
    directory: Path, image_count: int, shape: tuple[int, int] | None, mm_per_px: float
) -> None:
    sizes_mm_by_path = {
        directory / "deformed" / f"{index}.tif": size_mm
        for index, size_mm in enumerate(np.linspace(5, 12, image_count).tolist())
    }
    simulated_files.write_images(directory / "reference.tif", sizes_mm_by_path, shape, mm_per_px)
