"""Measures the crack gauge's errors on the simulated camera.

    python benchmarks/dic_cracks.py [--specimens N] [--first-seed N] [--load-kn KN...] [--mm-per-px MM]

Specimens with an odd seed have their reference image taken under load. Times are CPU times.
"""

import argparse
import asyncio
import time
from typing import NamedTuple

import numpy as np

from lambwatch.models.dic import Crack, CrackGauge, Failed, NoCrack
from lambwatch.simulators import SimulatedCamera, Specimen

SIZE_RANGES_MM = ((0, 0), (0, 1), (1, 2), (2, 8), (8, 25))


class GaugeTrial(NamedTuple):
    true_mm: float
    result: Crack | NoCrack | Failed
    cpu_s: float


async def run_specimen_trials(seed: int, load_kn: float, mm_per_px: float) -> list[GaugeTrial]:
    """Measure one random crack size from each of `SIZE_RANGES_MM`."""
    specimen, rng = Specimen(seed), np.random.default_rng(seed)
    camera = SimulatedCamera(specimen, seed, mm_per_px=mm_per_px)
    await camera.connect()
    specimen.load_kn = load_kn if seed % 2 else 0.0
    gauge = CrackGauge((await camera.capture()).pixels, mm_per_px)
    specimen.load_kn = load_kn
    trials = []
    for size_range_mm in SIZE_RANGES_MM:
        specimen.crack_mm = rng.uniform(*size_range_mm)
        pixels = (await camera.capture()).pixels
        start_time_s = time.process_time()
        result = gauge.measure(pixels, specimen.plate.compute_strain(load_kn)).result
        trials.append(GaugeTrial(specimen.crack_mm, result, time.process_time() - start_time_s))
    return trials


def format_summary(trials: list[GaugeTrial]) -> str:
    crack_rows, no_crack_rows = [], []
    for true_mm, result, _ in trials:
        if isinstance(result, Crack):
            crack_rows.append((abs(result.length_mm - true_mm), result.sd_mm))
        elif isinstance(result, NoCrack):
            no_crack_rows.append((true_mm, result.smallest_mm))
    failure_count = len(trials) - len(crack_rows) - len(no_crack_rows)
    summary = f"{len(crack_rows):3} sized {len(no_crack_rows):3} not detected {failure_count:3} failed"
    summary += f"  {np.median([trial.cpu_s for trial in trials]):.2f} s"
    if crack_rows:
        errors_mm, sds_mm = np.transpose(crack_rows)
        summary += f"  RMSE {np.sqrt(np.mean(errors_mm**2)):.3f} max {errors_mm.max():.3f} mm"
        summary += f"  coverage {np.mean(errors_mm < 1.96 * sds_mm):.0%}"
    if no_crack_rows:
        true_sizes_mm, detection_limits_mm = np.transpose(no_crack_rows)
        summary += f"  detection limit {np.median(detection_limits_mm):.2f} mm"
        summary += f", {np.sum(true_sizes_mm > detection_limits_mm)} missed above it"
    return summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--specimens", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--load-kn", type=float, nargs="+", default=[5, 11, 20])
    parser.add_argument("--mm-per-px", type=float, default=0.05)
    options = parser.parse_args()
    all_trials = []
    for load_index, load_kn in enumerate(options.load_kn):
        first_seed = options.first_seed + load_index * options.specimens
        trials_by_specimen = [
            asyncio.run(run_specimen_trials(seed, load_kn, options.mm_per_px))
            for seed in range(first_seed, first_seed + options.specimens)
        ]
        for range_index, (min_mm, max_mm) in enumerate(SIZE_RANGES_MM):
            trials = [specimen_trials[range_index] for specimen_trials in trials_by_specimen]
            all_trials += trials
            print(f"{load_kn:4g} kN {min_mm:2} to {max_mm:2} mm {format_summary(trials)}", flush=True)
    print(f"{'all':19} {format_summary(all_trials)}")


if __name__ == "__main__":
    main()
