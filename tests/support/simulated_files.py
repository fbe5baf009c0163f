"""Writes typical user input files from simulated data."""

import asyncio

import numpy as np
from PIL import Image

from lambwatch.daemon.analysis.hidden_crack.method_comparison import (
    BAR,
    add_strain_noise,
    compute_cell_strains,
)
from lambwatch.daemon.common.output_files import write_csv
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.models.calibration.priors import transform_normal_columns
from lambwatch.models.hidden_crack.bar import Mesh
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.ellipse import SemiEllipse
from lambwatch.simulators import Microscope, SimulatedCamera, Specimen, WaveSimulator
from support.calibration_problems import INPUT

MEAN_AND_AMPLITUDE_KN = 11, 9


def write_table(path, column_names, *columns):
    """Write numeric `columns` as a CSV file with the header `column_names`."""
    numbers = np.column_stack([np.ravel(column) for column in columns])
    np.savetxt(path, numbers, "%.9g", ",", header=",".join(column_names), comments="")


def write_scan_list(path, seed, values, attribute="crack_mm", labelled=True):
    """Write one scan for each of the `values` of the specimen's `attribute`, and a scan list at `path`."""
    specimen, rows = Specimen(), []
    column_count = 3 if labelled else 2
    simulator = WaveSimulator(specimen, seed)
    for index, value in enumerate(values):
        setattr(specimen, attribute, value)
        simulator.new_inspection()
        write_acellent(scan_path := path.with_name(f"{path.stem}-{index}.mat"), simulator.scan())
        rows.append([scan_path.name, 100 * index, value][:column_count])
    write_csv(path, ["file", "cycle", attribute][:column_count], rows)


def write_strain_fields(depths_mm):
    """Write a surface strain field for each entry of `depths_mm`, which maps file paths to crack depths."""
    model, rng = condense_bar(Mesh.from_bar(BAR, 16)), np.random.default_rng(0)
    for path, depth_mm in depths_mm.items():
        field = add_strain_noise(
            compute_cell_strains(model, SemiEllipse(25, depth_mm, 1.2 * depth_mm)), 0, rng
        )
        write_table(path, ["x_mm", "z_mm", "microstrain"], field.x_mm, field.z_mm, field.microstrain)


def write_images(reference_path, sizes_mm, shape=None, mm_per_px=0.05):
    """Write an image of the unloaded, undamaged specimen to `reference_path`, and images at 15 kN.

    `sizes_mm` maps the path of each loaded image to its crack length.
    """

    async def capture_images():
        specimen = Specimen()
        camera = SimulatedCamera(specimen, shape=shape, mm_per_px=mm_per_px)
        await camera.connect()
        Image.fromarray((await camera.capture()).pixels).save(reference_path)
        specimen.load_kn = 15
        for path, crack_mm in sizes_mm.items():
            specimen.crack_mm = crack_mm
            path.parent.mkdir(exist_ok=True)
            Image.fromarray((await camera.capture()).pixels).save(path)

    asyncio.run(capture_images())


def write_growth_curves(path, seeds, reading_count, final_mm):
    """Write `reading_count` microscope readings per seed, as the crack grows from 1 mm to `final_mm`."""
    rows = []
    for seed in seeds:
        specimen = Specimen(seed)
        microscope = Microscope(specimen, seed, sd_mm=0.02)
        final_cycle = specimen.cycles_to(final_mm, *MEAN_AND_AMPLITUDE_KN)
        first_cycle = specimen.cycles_to(1, *MEAN_AND_AMPLITUDE_KN)
        specimen.apply_cycles(first_cycle, *MEAN_AND_AMPLITUDE_KN)
        for _ in range(reading_count):
            specimen.apply_cycles((final_cycle - first_cycle) // reading_count, *MEAN_AND_AMPLITUDE_KN)
            rows.append([f"s{seed}", specimen.cycle, microscope.read()])
    write_csv(path, ["specimen", "cycle", "crack_mm"], rows)


def write_pod_responses(path, specimen_count):
    """Write a probability-of-detection study with 15 linear responses per specimen."""
    rng, specimen = np.random.default_rng(0), np.repeat(np.arange(specimen_count), 15)
    size_mm = rng.uniform(0.2, 6, len(specimen))
    response = (
        0.1 * size_mm + rng.normal(0, 0.03, specimen_count)[specimen] + rng.normal(0, 0.03, len(specimen))
    )
    write_table(path, ["specimen", "crack_mm", "response"], specimen, size_mm, response)


def write_calibration_data(
    output_directory, problem, column_names, true_parameters, scale=1, measurement_names=("tests",)
):
    """Write low- and high-fidelity runs of a calibration `problem`, and measurements at `true_parameters`.

    `column_names` names the two parameters, the input and the output. `scale` multiplies the row counts.
    """
    rng = np.random.default_rng(0)
    for name, model, run_count in (
        ("cheap", problem.low_fidelity_model, 70 * scale),
        ("costly", problem.high_fidelity_model, 12 * scale),
    ):
        variables = transform_normal_columns([*problem.priors, INPUT], rng.standard_normal((run_count, 3))).T
        write_table(output_directory / f"{name}.csv", column_names, *variables, model(*variables))
    x = np.repeat(np.linspace(0.05, 0.95, 8 * scale), 2)
    for name in measurement_names:
        y = problem.high_fidelity_model(*true_parameters, x) + rng.normal(0, problem.noise_sd, len(x))
        write_table(output_directory / f"{name}.csv", column_names[2:], x, y)
