"""Measures K control and the crack-opening load on simulated specimens.

Run `python benchmarks/load_control.py delta-k --seeds 5` or `python benchmarks/load_control.py opening-load`.
"""

import argparse
import asyncio
import json
import math
import tempfile
from pathlib import Path

import numpy as np

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config import load_config
from lambwatch.daemon.pipeline.inspection import demodulate_scans
from lambwatch.daemon.rig.simulator_config import write_config, write_prior
from lambwatch.daemon.runtime.control_socket import send_command
from lambwatch.daemon.service import run_daemon
from lambwatch.daemon.store.actions import iterate_actions
from lambwatch.daemon.store.inspections import find_state
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.sequence_position import BLOCK_ACTION
from lambwatch.models.crack_closure import estimate_opening_load
from lambwatch.simulators import Specimen, WaveSimulator
from lambwatch.simulators.growth import compute_unit_intensity
from lambwatch.simulators.microscope import Microscope
from lambwatch.simulators.wire import serve_rig

SPEED = 2000
POLL_INTERVAL_S = 0.2
PRECRACK_DELTA_K, TARGET_DELTA_K = 8.0, 7.5
START_MM, END_MM = 3.5, 14.5
SEQUENCE = f"""
[[fatigue.sequence]]
delta_k_mpa_sqrt_m = {PRECRACK_DELTA_K}
final_delta_k_mpa_sqrt_m = {TARGET_DELTA_K}
until_crack_mm = {START_MM}
[[fatigue.sequence]]
delta_k_mpa_sqrt_m = {TARGET_DELTA_K}
until_crack_mm = {END_MM}
"""
CONSTANT_K_STEP_NUMBER = 2
# With the default blocks, the precrack would pass 3.5 mm before its load could be shed.
CONFIG_CHANGES = {
    "critical_mm = 10.0": "critical_mm = 16.0",
    "block_cycles = 8000": "block_cycles = 4000",
    "least_block_cycles = 2500": "least_block_cycles = 1000",
}
LOADS_KN = ((11.0, 9.0), (8.0, 6.5), (13.0, 7.0))
SWEEP_LOAD_COUNT = 11


async def label_periodically(specimen: Specimen, data_directory: Path, label_step_mm: float) -> None:
    """Label a detected crack with a microscope reading, whenever it has grown by `label_step_mm`."""
    microscope, readings_mm, labelled_mm = Microscope(specimen), {}, -math.inf
    store = ReadOnlyStore(data_directory, missing_ok=True)
    while True:
        await asyncio.sleep(POLL_INTERVAL_S)
        readings_mm[specimen.cycle] = microscope.read()
        state = find_state(store)
        if state and state.state in ("detected", "warning") and state.cycle in readings_mm:
            reading_mm = readings_mm[state.cycle]
            if reading_mm >= labelled_mm + label_step_mm:
                labelled_mm = reading_mm
                arguments = {"crack_mm": reading_mm, "sd_mm": microscope.sd_mm, "seq": state.seq}
                await asyncio.to_thread(send_command, data_directory, "label", **arguments)


async def measure_delta_k(directory: Path, seed: int, label_step_mm: float | None) -> dict[str, object]:
    """Precrack with load shedding, hold delta-K constant, and return the errors of that second step."""
    specimen, samples = Specimen(seed), []
    plate, apply_cycles = specimen.as_built_plate, specimen.apply_cycles

    def apply_and_record_cycles(cycles: int, mean_kn: float, amplitude_kn: float) -> None:
        start_cycle, start_mm = specimen.cycle, specimen.crack_mm
        apply_cycles(cycles, mean_kn, amplitude_kn)
        if cycles and start_mm:
            for crack_mm in (start_mm, specimen.crack_mm):
                unit_intensity = compute_unit_intensity(plate, np.array(crack_mm))
                delta_k = plate.compute_stress_mpa(2 * amplitude_kn) * unit_intensity
                samples.append((start_cycle, crack_mm, delta_k))

    specimen.apply_cycles = apply_and_record_cycles  # type: ignore[method-assign]
    config_path = directory / "rig.toml"
    prior_path = write_prior(config_path, seed)
    async with serve_rig(specimen, speed=SPEED, seed=seed) as rig:
        write_config(config_path, rig.addresses, prior_path, SPEED)
        text = config_path.read_text()
        for default_line, line in CONFIG_CHANGES.items():
            text = text.replace(default_line, line)
        config_path.write_text(text + SEQUENCE)
        config = load_config(config_path)
        async with asyncio.TaskGroup() as tasks:
            operator = label_step_mm and tasks.create_task(
                label_periodically(specimen, config.data_dir, label_step_mm)
            )
            stop = await run_daemon(config, SystemClock(), arm=True)
            if operator:
                operator.cancel()
    blocks = iterate_actions(ReadOnlyStore(config.data_dir), BLOCK_ACTION)
    first_cycle = next(
        block.detail["cycle"] for block in blocks if block.detail["step"] == CONSTANT_K_STEP_NUMBER
    )
    _, sizes_mm, delta_k = np.transpose([sample for sample in samples if sample[0] >= first_cycle])
    ratios = delta_k / TARGET_DELTA_K
    return {
        "seed": seed,
        "stop": str(stop),
        "growth_mm": round(np.ptp(sizes_mm), 2),
        "initial_error": round(ratios[0] - 1, 4),
        "min_error": round(ratios.min() - 1, 4),
        "max_error": round(ratios.max() - 1, 4),
    }


def measure_opening_load(
    crack_mm: float, seed_count: int, scan_count: int, *, has_closure: bool
) -> dict[str, float]:
    """Return how often a sweep gives an opening load, and how often its interval holds the true one."""
    errors_kn, covered_count = [], 0
    for seed in range(100, 100 + seed_count):
        mean_kn, amplitude_kn = LOADS_KN[seed % len(LOADS_KN)]
        specimen = Specimen(seed)
        specimen.crack_mm = crack_mm
        # A crack whose length is assigned stays open until it is cycled.
        specimen.apply_cycles(300 * has_closure, mean_kn, amplitude_kn)
        simulator, scans = WaveSimulator(specimen, seed), []
        loads_kn = np.linspace(0, mean_kn + amplitude_kn, SWEEP_LOAD_COUNT).tolist()
        for specimen.load_kn in loads_kn:
            scans.append(demodulate_scans([simulator.scan() for _ in range(scan_count)], None))
        if interval := estimate_opening_load(loads_kn, scans):
            errors_kn.append(abs(interval.estimate - specimen.opening_load_kn))
            covered_count += interval.low <= specimen.opening_load_kn <= interval.high
    return {
        "crack_mm": crack_mm,
        "has_closure": has_closure,
        "sweeps": seed_count,
        "estimates": len(errors_kn),
        "covered": covered_count,
        "max_error_kn": round(max(errors_kn, default=0), 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["delta-k", "opening-load"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--scans", type=int, default=4, help="the number of scans at each load of a sweep")
    parser.add_argument("--label-step-mm", type=float, help="the growth between two microscope labels")
    options = parser.parse_args()
    if options.job == "delta-k":
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as directory:
                print(
                    json.dumps(asyncio.run(measure_delta_k(Path(directory), seed, options.label_step_mm))),
                    flush=True,
                )
        return
    for has_closure in (True, False):
        for crack_mm in (2, 5, 10):
            result = measure_opening_load(crack_mm, options.seeds, options.scans, has_closure=has_closure)
            print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
