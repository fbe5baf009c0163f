"""Verifies the full-wave solver, and times `lambwatch simulate-prior`. Every result is simulated.

python benchmarks/wave_solver.py [verify] [compare] [time] [time-large] [--data DIRECTORY]

`compare` needs the reference plates. `time-large` takes about ten minutes, and runs only if it is named.
"""

import argparse
import math
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np

from lambwatch.models.fullwave import PlateTheory, SolverSettings, simulate_plate
from lambwatch.models.fullwave.planning import Burst
from lambwatch.models.fullwave.plate_theory import Part
from lambwatch.models.fullwave.rayleigh_lamb import find_guided_modes
from lambwatch.models.specimen import Polygon, Pzt
from support import fullwave
from support.commands import LAMBWATCH_EXECUTABLE

JOBS = ("verify", "compare", "time", "time-large")
# The reference plates' responses are to a pulse at this delay, at this sample rate.
REFERENCE_DELAY_S, REFERENCE_RATE_HZ = 2.5e-6, 2.4e6
COMPARED_DURATION_S = 55e-6


def verify_solver() -> None:
    print("Phase velocity in 2.36 mm aluminium, m/s: solver, its plate theory, Rayleigh-Lamb")
    theory = PlateTheory(fullwave.ALUMINIUM, 2.36)
    for frequency_hz in (100e3, 250e3, 400e3):
        waves = fullwave.measure_direct_waves(2.36, 2.0, frequency_hz)
        for exact in find_guided_modes(fullwave.ALUMINIUM, 2.36, 2.0, frequency_hz)[:2]:
            print(
                f"  {frequency_hz / 1e3:.0f} kHz {exact.mode}: {waves[exact.mode][0]:.1f}, "
                f"{theory.compute_phase_velocity(exact.mode, frequency_hz):.1f}, "
                f"{exact.phase_velocity_m_s:.1f}"
            )
    plate = replace(fullwave.COUPON, outline=Polygon.from_size(20, 16), pzts=(Pzt("1", (8, 7), 6.35),))
    for part in Part:
        ratio, error = fullwave.measure_energy_balance(plate, part)
        print(f"Work over modal energy, {part.name.lower()}: {ratio:.4f}; error of the record {error:.1%}")

    burst = Burst(250e3)
    settings = SolverSettings.from_bursts([burst.frequency_hz], 120e-6, max_crack_mm=10)
    default, refined = (simulate_plate(fullwave.COUPON, replace(settings, resolution=r)) for r in (1, 2))

    def synthesize(response, pairs=fullwave.PAIRS):
        spectra = response.compute_crack_change(0, pairs)
        spectra[0] = response.compute_undamaged(pairs)
        return fullwave.synthesize_records(response, spectra.sum(axis=1), burst)

    records, expected = synthesize(default), synthesize(refined)
    reciprocal = synthesize(default, fullwave.PAIRS[:, ::-1])
    print(f"Reciprocity error: {fullwave.compute_relative_error(reciprocal, records).max():.0e}")
    undamaged_error, *change_errors = fullwave.compute_relative_error(records, expected)
    slopes = np.gradient(expected[1:], axis=0)
    biases_mm = ((records - expected)[1:] * slopes).sum(axis=(1, 2)) / (slopes**2).sum(axis=(1, 2))
    print(
        f"Against twice the resolution: undamaged {undamaged_error:.1%}, crack echoes up to "
        f"{max(change_errors):.1%}, effective crack length within {np.abs(biases_mm).max():.3f} mm"
    )


def compare_reference_plates(data_directory: Path) -> None:
    """Print the correlation with an independent solver's first arrivals, with nothing fitted.

    That solver has damping and the numerical dispersion of a 1 mm mesh, so later echoes drift out of phase.
    """
    print(f"Correlation with the reference plates as drawn, first {1e6 * COMPARED_DURATION_S:.0f} us")
    times_s = np.arange(round(COMPARED_DURATION_S * REFERENCE_RATE_HZ)) / REFERENCE_RATE_HZ
    for name in ("hole", "edge"):
        specimen, pairs, responses = fullwave.read_reference_plate(data_directory / "plates" / f"{name}.npz")
        specimen = replace(specimen, crack_sites=specimen.crack_sites[:1])
        response = simulate_plate(
            specimen, SolverSettings.from_bursts([150e3, 250e3], 2 * COMPARED_DURATION_S)
        )
        spectra = response.compute_crack_change(0, pairs)
        spectra[0] = response.compute_undamaged(pairs)
        for burst in (Burst(150e3), Burst(250e3)):
            drive = burst.sample(times_s - REFERENCE_DELAY_S)
            records = response.grid.convolve(spectra.sum(axis=1), drive, REFERENCE_RATE_HZ)
            texts = []
            for size_mm in (0, 4, 10, 20):
                pulses = responses[size_mm] - (responses[0] if size_mm else 0)
                expected = np.array(
                    [np.convolve(row, burst.sample(times_s))[: len(times_s)] for row in pulses]
                )
                texts.append(
                    f"{size_mm} mm {np.corrcoef(records[size_mm].ravel(), expected.ravel())[0, 1]:.3f}"
                )
            print(f"  {name}, {burst.frequency_hz / 1e3:.0f} kHz: {', '.join(texts)}")


def time_command(area_factor: float, *options: str) -> None:
    """Time the command, with an empty cache, for six PZTs and three sites on a plate with a hole."""
    width_mm, length_mm = (round(size_mm * math.sqrt(area_factor)) for size_mm in (152, 254))
    x_mm, y_mm = width_mm / 2, length_mm / 2
    positions = [[x_mm + dx, y_mm + dy] for dy in (-76, 76) for dx in (-38, 0, 38)]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "layout.toml").write_text(f"""[layout]
plate_mm = [{width_mm}, {length_mm}]
thickness_mm = 2.36
material = "aluminium-6061"
pzt_mm = {{ {", ".join(f"{number} = {point}" for number, point in enumerate(positions, 1))} }}
holes = [{{ centre_mm = [{x_mm}, {y_mm}], diameter_mm = 12.7 }}]
crack_sites = [
    {{ name = "right", start_mm = [{x_mm + 6.35}, {y_mm}], direction_deg = 0 }},
    {{ name = "left", start_mm = [{x_mm - 6.35}, {y_mm}], direction_deg = 180 }},
    {{ name = "edge", start_mm = [0, {y_mm - 17}], direction_deg = 0 }},
]
""")
        command = [
            LAMBWATCH_EXECUTABLE,
            "simulate-prior",
            "layout.toml",
            "--frequency-hz",
            "250e3",
            "--out",
            "out",
        ]
        for title in ("simulated", "cached"):
            with subprocess.Popen(
                [*command, *options],
                cwd=directory,
                env=os.environ | {"CACHE_DIRECTORY": directory},
                stdout=subprocess.DEVNULL,
            ) as process:
                _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("simulate-prior failed")
            print(
                f"simulate-prior, {width_mm} x {length_mm} mm, {title}: "
                f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU time, {usage.ru_maxrss / 1024:.0f} MB"
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("jobs", nargs="*", choices=JOBS)
    parser.add_argument("--data", type=Path, default=os.environ.get("LAMBWATCH_TEST_DATA"))
    arguments = parser.parse_args()
    jobs = arguments.jobs or [job for job in JOBS[:-1] if job != "compare" or arguments.data]
    if "compare" in jobs and not arguments.data:
        parser.error("compare needs --data or LAMBWATCH_TEST_DATA")
    if "verify" in jobs:
        verify_solver()
    if "compare" in jobs:
        compare_reference_plates(arguments.data)
    if "time" in jobs:
        time_command(1)
    if "time-large" in jobs:
        # The record length is that of the small plate, so that only the area differs.
        time_command(10, "--duration-us", "200")


if __name__ == "__main__":
    main()
