"""Measures how often a90/95 is at least the true a90 in simulated studies. The nominal rate is 95%.

python benchmarks/detection.py [--studies 100]
"""

import argparse
import os
from collections.abc import Callable

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from scipy.special import ndtri

from lambwatch.models.errors import DataError
from lambwatch.models.pod import Trials, fit_hits, fit_responses
from lambwatch.models.pod.curve import PodCurve

type FitMethod = Callable[[np.ndarray, np.ndarray, np.ndarray], PodCurve]

# Standard deviations of the log response.
BETWEEN_SPECIMEN_SD, WITHIN_SPECIMEN_SD, REPEAT_SD = 0.3, 0.15, 0.05
TRUE_A90_MM = 2 * np.exp(ndtri(0.9) * np.sqrt(BETWEEN_SPECIMEN_SD**2 + WITHIN_SPECIMEN_SD**2 + REPEAT_SD**2))
SPECIMEN_COUNTS = (3, 6, 20)
SIZE_COUNT = 12
REPEAT_COUNT = 3
THRESHOLD = 1.0

FIT_METHODS: dict[str, FitMethod] = {
    "responses": lambda sizes, responses, specimens: fit_responses(sizes, responses, THRESHOLD, specimens),
    "hits": lambda sizes, responses, specimens: fit_hits(
        Trials.from_inspections(sizes, responses >= THRESHOLD, specimens)
    ),
    "responses, as if independent": lambda sizes, responses, _: fit_responses(sizes, responses, THRESHOLD),
}


def simulate_study(seed: int, specimen_count: int) -> list[np.ndarray]:
    """Return flat arrays of crack size, response and specimen index. The median response is 1 at 2 mm."""
    rng = np.random.default_rng(seed)
    crack_mm = np.exp(rng.uniform(np.log(0.6), np.log(12), (specimen_count, SIZE_COUNT, 1)))
    specimen_errors = rng.normal(0, BETWEEN_SPECIMEN_SD, (specimen_count, 1, 1))
    size_errors = rng.normal(0, WITHIN_SPECIMEN_SD, crack_mm.shape)
    repeat_errors = rng.normal(0, REPEAT_SD, (specimen_count, SIZE_COUNT, REPEAT_COUNT))
    responses = crack_mm / 2 * np.exp(specimen_errors + size_errors + repeat_errors)
    specimen_indices = np.arange(specimen_count)[:, None, None]
    return [column.ravel() for column in np.broadcast_arrays(crack_mm, responses, specimen_indices)]


def report_method(name: str, fit_curve: FitMethod, specimen_count: int, study_count: int) -> None:
    """Print the median a90 and a90/95 of the studies that can be fitted."""
    a90s_mm, upper_bounds_mm = [], []
    for seed in range(study_count):
        try:
            curve = fit_curve(*simulate_study(seed, specimen_count))
        except DataError:
            continue
        a90s_mm.append(curve.find_size_mm(0.9) or np.inf)
        upper_bounds_mm.append(curve.find_size_mm(0.9, use_lower_bound=True) or np.inf)
    coverage = np.mean(np.array(upper_bounds_mm) >= TRUE_A90_MM)
    print(
        f"{specimen_count:2} specimens x {SIZE_COUNT} sizes, {name:29} median a90 {np.median(a90s_mm):.2f}, "
        f"a90/95 {np.median(upper_bounds_mm):.2f} mm, coverage {coverage:.1%} of {len(a90s_mm)} studies"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=100)
    study_count = parser.parse_args().studies
    print(f"The true a90 is {TRUE_A90_MM:.2f} mm")
    for specimen_count in SPECIMEN_COUNTS:
        for name, fit_curve in FIT_METHODS.items():
            report_method(name, fit_curve, specimen_count, study_count)


if __name__ == "__main__":
    main()
