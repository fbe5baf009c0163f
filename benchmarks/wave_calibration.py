"""Compares sizing accuracy with a prior from the low-fidelity wave model, before and after its calibration.

python benchmarks/wave_calibration.py [--plates 8]
"""

import argparse
import os
import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np

from lambwatch.daemon.analysis.calibration.wave_model import build_wave_dataset, create_fidelity
from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.assessment.labels import Label
from lambwatch.models.calibration import calibrate
from lambwatch.simulators.propagation import LOW_FIDELITY
from support.plate import SimulatedPlate

LABELLED_SIZES_MM = (0, 0, 0, 2, 8, 14)
TEST_SIZES_MM = (1, 3, 4, 5, 6, 7, 10, 12, 16, 18)
SIMULATED_SIZES_MM = range(0, 21, 2)


def measure_sizing_errors(plate: SimulatedPlate, labels: list[Label], prior: list[Label]) -> list[tuple]:
    """Return `(error, is_covered, width)`, in mm, for each of `TEST_SIZES_MM`."""
    assessor, rows = Assessor(AssessorSettings(), [*prior, *labels]), []
    for true_mm in TEST_SIZES_MM:
        size = assessor.assess_scan(*plate.acquire_envelopes(true_mm)).estimate.size
        rows.append((size.estimate - true_mm, size.low <= true_mm <= size.high, size.high - size.low))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plates", type=int, default=8)
    rows_by_title, parameters = defaultdict(list), []
    for seed in range(parser.parse_args().plates):
        labels = SimulatedPlate(seed).create_labels(LABELLED_SIZES_MM)
        dataset, model = build_wave_dataset(labels)
        result = calibrate(
            list(dataset.priors.values()),
            dataset.low_fidelity_runs,
            dataset.high_fidelity_runs,
            dataset.measurements,
        )
        parameters.append([interval.estimate for interval in result.preferred_posterior.intervals])
        for name, fidelity in (
            ("uncalibrated", LOW_FIDELITY),
            ("calibrated", create_fidelity(parameters[-1])),
        ):
            prior = [
                replace(label, source=name) for label in model.simulate_labels(fidelity, SIMULATED_SIZES_MM)
            ]
            rows_by_title[f"labelled plate, {name}"] += measure_sizing_errors(
                SimulatedPlate(seed), labels, prior
            )
            unlabelled_plate = SimulatedPlate(1000 + seed)
            baseline_labels = unlabelled_plate.create_labels([0, 0, 0])
            rows = measure_sizing_errors(unlabelled_plate, baseline_labels, prior)
            rows_by_title[f"unlabelled plate, {name}"] += rows
    print("Speed and scattering:", np.mean(parameters, 0).round(3), "+-", np.std(parameters, 0).round(3))
    for title, rows in sorted(rows_by_title.items()):
        errors_mm, is_covered, widths_mm = np.transpose(rows)
        print(
            f"{title:32} RMSE {np.sqrt(np.mean(errors_mm**2)):.2f} mm, "
            f"coverage {is_covered.mean():.0%}, mean width {widths_mm.mean():.2f} mm"
        )


if __name__ == "__main__":
    main()
