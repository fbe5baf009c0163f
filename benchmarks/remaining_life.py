"""Measures the accuracy of the remaining-life forecast, and the CPU time of an update.

python benchmarks/remaining_life.py [--virkler GROWTH.csv] [--plates 200] [--demos 5]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from dataclasses import astuple
from pathlib import Path
from tempfile import TemporaryDirectory

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from lambwatch.daemon.store import queries
from lambwatch.drivers.table import read_table
from lambwatch.models.growth import (
    CrackHistory,
    Geometry,
    LifeForecast,
    ParisLaw,
    Population,
    fit_population,
    forecast_remaining_life,
)
from lambwatch.models.growth.bounded_history import BoundedHistory
from lambwatch.models.intervals import Interval
from lambwatch.simulators import Specimen

type CrackCurve = tuple[np.ndarray, np.ndarray]
"""Cycle counts, and the crack sizes in mm at those counts."""

HOLE_LAW = ParisLaw(Geometry("hole", 152.4, 12.7))
VIRKLER_LIMIT_MM = 49.8
PLATE_LIMIT_MM = 20
DEMO_LIMIT_MM = 10
MEAN_LOAD_KN, LOAD_AMPLITUDE_KN = 11, 9
REFERENCE_SPECIMEN_COUNT = 12
# Near the limit, the relative error is dominated by its small denominator.
MIN_REMAINING_CYCLES = 2000
TIMED_FORECAST_COUNT = 200


def print_metrics(title: str, cases: list[tuple[LifeForecast, float]]) -> None:
    """Print the accuracy over pairs of a forecast and the true remaining cycles."""
    rows = [
        (*astuple(forecast.remaining_cycles), true_cycles)
        for forecast, true_cycles in cases
        if forecast.remaining_cycles
    ]
    estimate, lower, upper, true_cycles = np.transpose(rows)
    print(
        f"{title:76} error {np.mean(np.abs(estimate / true_cycles - 1)):6.1%}  "
        f"coverage {np.mean((lower <= true_cycles) & (true_cycles <= upper)):6.1%}  "
        f"width {np.mean((upper - lower) / true_cycles):6.1%}  forecasts {len(rows)}/{len(cases)}"
    )


def forecast_truncated_curves(
    curves: list[CrackCurve], populations: list[Population], observed_mm: float, limit_mm: float
) -> list[tuple[LifeForecast, float]]:
    """Forecast each curve from its readings up to `observed_mm`, and pair it with the true remaining life."""
    cases = []
    for (cycles, sizes_mm), population in zip(curves, populations, strict=True):
        is_observed = sizes_mm <= observed_mm
        crack_history = CrackHistory.from_readings(cycles[is_observed], sizes_mm[is_observed])
        true_cycles = np.interp(limit_mm, sizes_mm, cycles) - cycles[is_observed][-1]
        cases.append((forecast_remaining_life(crack_history, limit_mm, population), true_cycles))
    return cases


def compute_paris_line_error(curve: CrackCurve, observed_mm: float, limit_mm: float) -> float:
    """Return the relative error of a forecast from a least-squares line through the curve's log rates."""
    all_cycles, all_sizes_mm = curve
    is_observed = all_sizes_mm <= observed_mm
    cycles, sizes_mm = all_cycles[is_observed], all_sizes_mm[is_observed]
    midpoints_mm, rates = (sizes_mm[1:] + sizes_mm[:-1]) / 2, np.diff(sizes_mm) / np.diff(cycles)
    slope, intercept = np.polyfit(np.log(midpoints_mm), np.log(rates), 1)
    exponent = 1 - slope
    predicted_cycles = (limit_mm**exponent - sizes_mm[-1] ** exponent) / exponent / np.exp(intercept)
    true_cycles = np.interp(limit_mm, all_sizes_mm, all_cycles) - cycles[-1]
    return abs(predicted_cycles / true_cycles - 1)


def report_virkler_panels(path: Path) -> None:
    table = read_table(path)
    names = np.array(table.get_cells("specimen"))
    cycles, sizes_mm = table.parse_numbers("cycle"), table.parse_numbers("crack_mm")
    curves = [(cycles[names == name], sizes_mm[names == name]) for name in dict.fromkeys(names)]
    histories, panel_count = [CrackHistory.from_readings(*curve) for curve in curves], len(curves)

    def fit_priors(reference_count: int) -> list[Population]:
        """Return each panel's prior, fitted to the `reference_count` panels that follow it cyclically."""
        repeated_histories = histories * 2
        return [
            fit_population(repeated_histories[index + 1 : index + 1 + reference_count], ParisLaw())
            for index in range(panel_count)
        ]

    def report_prior(prior_name: str, priors: list[Population], observed_mm: float, limit_mm: float) -> None:
        cases = forecast_truncated_curves(curves, priors, observed_mm, limit_mm)
        print_metrics(f"Virkler, {observed_mm} to {limit_mm} mm, {prior_name}", cases)

    leave_one_out_priors = fit_priors(panel_count - 1)
    for observed_mm in (20, 12, 30, 40):
        report_prior("all other panels", leave_one_out_priors, observed_mm, VIRKLER_LIMIT_MM)
    report_prior("all other panels", leave_one_out_priors, 15, 30)
    for reference_count in (10, 3, 1):
        report_prior(f"{reference_count} reference panels", fit_priors(reference_count), 20, VIRKLER_LIMIT_MM)
    for prior_name, law in (("no prior", ParisLaw()), ("geometry only", ParisLaw(Geometry("centre", 152.4)))):
        for observed_mm in (12, 20, 30):
            report_prior(prior_name, [Population(law)] * panel_count, observed_mm, VIRKLER_LIMIT_MM)
    errors = [compute_paris_line_error(curve, 20, VIRKLER_LIMIT_MM) for curve in curves]
    print(f"Least-squares Paris line: error {np.mean(errors):.1%}")


def simulate_history(
    seed: int, observed_mm: float, reading_count: int, noise_sd_mm: float, persistent_sd_mm: float = 0.0
) -> tuple[CrackHistory, float]:
    """Return readings at equal cycle intervals from 1 mm to `observed_mm`, and the true remaining cycles."""
    specimen, rng = Specimen(seed), np.random.default_rng(seed)
    sizes_mm = np.linspace(1, PLATE_LIMIT_MM, 100)
    cycles = np.array([specimen.cycles_to(size_mm, MEAN_LOAD_KN, LOAD_AMPLITUDE_KN) for size_mm in sizes_mm])
    reading_cycles = np.linspace(cycles[0], np.interp(observed_mm, sizes_mm, cycles), reading_count)
    true_mm = np.interp(reading_cycles, cycles, sizes_mm)
    bias_mm = persistent_sd_mm * np.sqrt(2) * np.sin(true_mm / rng.uniform(1, 4) + rng.uniform(0, 7))
    readings_mm = np.maximum(true_mm + bias_mm + rng.normal(0, noise_sd_mm, reading_count), 0)
    stated_sd_mm = np.hypot(persistent_sd_mm, noise_sd_mm) if persistent_sd_mm > 0 else 0.0
    remaining_cycles = cycles[-1] - reading_cycles[-1]
    return CrackHistory.from_readings(reading_cycles, readings_mm, stated_sd_mm), remaining_cycles


def fit_reference_population() -> Population:
    seeds = range(1000, 1000 + REFERENCE_SPECIMEN_COUNT)
    return fit_population([simulate_history(seed, PLATE_LIMIT_MM, 40, 0.05)[0] for seed in seeds], ParisLaw())


def report_simulated_plates(plate_count: int, reference_population: Population) -> None:
    populations = {
        f"{REFERENCE_SPECIMEN_COUNT} reference specimens": reference_population,
        "no prior": Population(),
        "geometry only": Population(HOLE_LAW),
    }
    reading_options_by_name = {
        "6 accurate sizes": (6, 0.05),
        "30 noisy sizes": (30, 0.3),
        "300 biased sizes": (300, 0.05, 0.3),
    }
    for readings_name, reading_options in reading_options_by_name.items():
        for observed_mm in (4, 12):
            plates = [simulate_history(seed, observed_mm, *reading_options) for seed in range(plate_count)]
            for prior_name, population in populations.items():
                cases = [
                    (forecast_remaining_life(crack_history, PLATE_LIMIT_MM, population), true_cycles)
                    for crack_history, true_cycles in plates
                ]
                title = f"Simulated, {observed_mm} to {PLATE_LIMIT_MM} mm, {readings_name}, {prior_name}"
                print_metrics(title, cases)


def report_demos(demo_count: int) -> None:
    """Compare the daemon's forecasts with the cycle at which the simulated crack reaches the limit."""
    cases = []
    for seed in range(demo_count):
        with TemporaryDirectory() as directory:
            command = [Path(sys.executable).with_name("lambwatch"), "demo", "--duration=1", f"--seed={seed}"]
            subprocess.run([*command, "--data-dir", directory], check=True, capture_output=True)
            messages = [json.loads(line) for line in queries.read_history(Path(directory), "forecast")]
        limit_cycle = Specimen(seed).cycles_to(DEMO_LIMIT_MM, MEAN_LOAD_KN, LOAD_AMPLITUDE_KN)
        cases += [
            (LifeForecast(Interval(**message["cycles_left"])), limit_cycle - message["cycle"])
            for message in messages
            if message["cycles_left"] and message["cycle"] < limit_cycle - MIN_REMAINING_CYCLES
        ]
    print_metrics(f"The daemon's sizes in {demo_count} demos, to {DEMO_LIMIT_MM} mm, geometry only", cases)


def report_speed(population: Population) -> None:
    for reading_count in (100, 100_000):
        crack_history, _ = simulate_history(0, 12, reading_count, 0.05, 0.3)
        sizes_mm, sds_mm = crack_history.take(slice(1, None)).columns[2:]
        bounded_history = BoundedHistory()
        start_time_s = time.process_time()
        for cycles, size_mm, sd_mm in zip(np.diff(crack_history.exposure), sizes_mm, sds_mm, strict=True):
            bounded_history.add_cycles(cycles, 1.0, 3.0)
            bounded_history.add_size(size_mm, sd_mm)
        add_s = (time.process_time() - start_time_s) / reading_count
        start_time_s = time.process_time()
        for _ in range(TIMED_FORECAST_COUNT):
            forecast_remaining_life(bounded_history.to_history(), PLATE_LIMIT_MM, population)
        forecast_s = (time.process_time() - start_time_s) / TIMED_FORECAST_COUNT
        print(
            f"{reading_count:,} sizes: {1e6 * add_s:.0f} us per size, {1e3 * forecast_s:.2f} ms per forecast"
        )


def main() -> None:
    data_directory = os.environ.get("LAMBWATCH_TEST_DATA")
    default_path = Path(data_directory, "virkler", "growth.csv") if data_directory else None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--virkler", type=Path, default=default_path)
    parser.add_argument("--plates", type=int, default=200)
    parser.add_argument("--demos", type=int, default=5)
    options = parser.parse_args()
    if options.virkler:
        report_virkler_panels(options.virkler)
    reference_population = fit_reference_population()
    report_simulated_plates(options.plates, reference_population)
    report_speed(reference_population)
    if options.demos:
        report_demos(options.demos)


if __name__ == "__main__":
    main()
