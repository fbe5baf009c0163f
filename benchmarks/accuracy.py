"""Measures the default monitor's interval coverage, detection rate and false alarms on the simulator.

    python benchmarks/accuracy.py [PART...]     20 seeds and 50,000 undamaged scans
    python benchmarks/accuracy.py --full        200 seeds and 500,000 undamaged scans

The parts are coverage, detection and false-alarms. All run by default.
"""

import argparse
import itertools
import math
import os
from collections import Counter
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import replace
from functools import partial

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from lambwatch.daemon.alarms.classification import Classification, classify_state
from lambwatch.daemon.config.pipeline import AlarmConfig
from lambwatch.daemon.pipeline.inspection import InspectionRecord, demodulate_scans
from lambwatch.models.assessment.assessor import Assessor, AssessorSettings
from lambwatch.models.assessment.labels import Label
from lambwatch.models.sizing.metrics import AccuracyMetrics
from lambwatch.simulators import Faults, Microscope, Specimen, WaveSimulator, Weather
from lambwatch.simulators.ambient_temperature import DAY_S, YEAR_S

PART_NAMES = ("coverage", "detection", "false-alarms")
BASELINE_INSPECTION_COUNT = 5
BASELINE_INTERVAL_S = 900.0
CALIBRATION_SIZES_MM = (2, 8, 14, 20)
LOW_FIDELITY_SIZES_MM = range(0, 15, 2)
NOMINAL_LOAD_KN = 10.0
PZT_COUNT = 6


class OutdoorStructure:
    """A specimen at ambient temperature, with a baseline acquired within an hour at one load."""

    def __init__(self, seed: int, *, is_calibrated: bool) -> None:
        self.rng = np.random.default_rng(seed)
        self.specimen = Specimen(seed)
        self.environment = Weather(seed)
        # Half of the rigs have no thermometer.
        self.simulator = WaveSimulator(self.specimen, seed, thermometer=seed % 2 == 0)
        self.assessor = Assessor(AssessorSettings())
        for index in range(BASELINE_INSPECTION_COUNT):
            inspection = self.acquire_inspection(0.0, BASELINE_INTERVAL_S * index)
            self.assessor.add_label(Label(f"undamaged {index}", *inspection, 0.0))
        if is_calibrated:
            self._add_calibration(seed)

    def acquire_inspection(
        self,
        crack_mm: float,
        time_s: float,
        load_kn: float = NOMINAL_LOAD_KN,
        repeat_count: int = 1,
        gain: float = 1.0,
    ):
        """Return the envelopes and conditions of `repeat_count` scans, at the temperature at `time_s`."""
        self.specimen.crack_mm = crack_mm
        self.specimen.load_kn = load_kn
        self.specimen.temperature_c = self.environment.temperature_c(time_s)
        self.simulator.new_inspection()
        scans = [self.simulator.scan() for _ in range(repeat_count)]
        scaled_scans = tuple(replace(scan, signals=scan.signals * np.float32(gain)) for scan in scans)
        record = InspectionRecord(scaled_scans, load_kn=load_kn)
        return demodulate_scans(record.scans, self.assessor.monitored_specimen.baseline), record.conditions

    def classify_crack(self, crack_mm: float, repeat_count: int = 1) -> Classification:
        """Inspect a crack at a random time of the year, and classify the result."""
        inspection = self.acquire_inspection(crack_mm, self.rng.uniform(0, YEAR_S), repeat_count=repeat_count)
        return classify_state(self.assessor.assess_scan(*inspection), "healthy", AlarmConfig())

    def _add_calibration(self, seed: int) -> None:
        """Add the paper's training data: measured states, and low-fidelity simulations up to 14 mm."""
        microscope = Microscope(self.specimen, seed)
        for crack_mm in CALIBRATION_SIZES_MM:
            inspection = self.acquire_inspection(crack_mm, self.rng.uniform(0, DAY_S), repeat_count=3)
            self.assessor.add_label(Label(f"{crack_mm}", *inspection, microscope.read(), microscope.sd_mm))
        low_fidelity_simulator = WaveSimulator(self.specimen, cheap=True)
        self.specimen.temperature_c = 20.0
        for crack_mm in LOW_FIDELITY_SIZES_MM:
            self.specimen.crack_mm = crack_mm
            record = InspectionRecord((low_fidelity_simulator.scan(),), load_kn=NOMINAL_LOAD_KN)
            scan = demodulate_scans(record.scans, None)
            self.assessor.add_label(
                Label(f"simulated {crack_mm}", scan, record.conditions, crack_mm, source="low-fidelity")
            )


def estimate_crack_sizes(seed: int, repeat_count: int):
    """Return `(true size, estimate or None)` for ten increasing crack sizes between 0 and 20 mm."""
    structure = OutdoorStructure(seed, is_calibrated=True)
    return [
        (crack_mm, structure.classify_crack(crack_mm, repeat_count).crack_mm)
        for crack_mm in np.sort(structure.rng.uniform(0, 20, 10))
    ]


def classify_undamaged_scans(seed: int, scan_count: int) -> tuple[Counter[str], float]:
    """Return the count of each state and the maximum evidence over a year of undamaged scans.

    Load (0 to 20 kN) and gain (0.7 to 1.4) have daily and seasonal cycles that the baseline does not cover.
    """
    structure = OutdoorStructure(seed, is_calibrated=seed % 4 < 2)
    state_counts, max_evidence = Counter(), 0.0
    for time_s in np.sort(structure.rng.uniform(0, YEAR_S, scan_count)):
        daily_term, seasonal_term = (math.sin(math.tau * time_s / period_s) for period_s in (DAY_S, YEAR_S))
        load_kn = NOMINAL_LOAD_KN + 5 * daily_term + 2 * seasonal_term + structure.rng.uniform(-3, 3)
        gain = 1.18 ** (daily_term + seasonal_term)
        assessment = structure.assessor.assess_scan(
            *structure.acquire_inspection(0.0, time_s, load_kn, gain=gain)
        )
        state_counts[classify_state(assessment, "healthy", AlarmConfig()).state] += 1
        max_evidence = max(max_evidence, assessment.evidence)
    return state_counts, max_evidence


def is_crack_detected(seed: int, is_calibrated: bool, has_failed_pzt: bool) -> bool:
    """Return whether one scan of a 2 mm crack is classified as `detected`."""
    structure = OutdoorStructure(seed, is_calibrated=is_calibrated)
    structure.simulator.faults = Faults(dead={seed % PZT_COUNT + 1} if has_failed_pzt else ())
    return structure.classify_crack(2.0).state == "detected"


def report_coverage(executor: Executor, seeds: range) -> None:
    for repeat_count in (1, 100):
        results_by_seed = executor.map(partial(estimate_crack_sizes, repeat_count=repeat_count), seeds)
        results = list(itertools.chain.from_iterable(results_by_seed))
        metrics = AccuracyMetrics.from_estimates(
            [(true_mm, estimate) for true_mm, estimate in results if estimate]
        )
        # A crack with no estimate counts as not covered.
        coverage = metrics.coverage * metrics.count / len(results)
        print(
            f"{repeat_count:3} repeats: coverage {coverage:.1%}, RMSE {metrics.rmse:.3f} mm, "
            f"mean width {metrics.mean_width:.2f} mm, {metrics.count} of {len(results)} sized",
            flush=True,
        )


def report_detection(executor: Executor, seeds: range) -> None:
    for is_calibrated, has_failed_pzt in itertools.product((True, False), (False, True)):
        run_trial = partial(is_crack_detected, is_calibrated=is_calibrated, has_failed_pzt=has_failed_pzt)
        print(
            f"2 mm crack, {is_calibrated=}, {has_failed_pzt=}: "
            f"detected in {sum(executor.map(run_trial, seeds))} of {len(seeds)}",
            flush=True,
        )


def report_false_alarms(executor: Executor, seeds: range, scan_count: int) -> None:
    results = executor.map(partial(classify_undamaged_scans, scan_count=scan_count), seeds)
    state_counts, evidence_maxima = zip(*results, strict=True)
    print(
        f"undamaged scans: {dict(sum(state_counts, Counter()))}; "
        f"maximum evidence {max(evidence_maxima):.2f} (the detection threshold is 1)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PART_NAMES, metavar="PART")
    parser.add_argument("--full", action="store_true", help="use 200 seeds")
    parser.add_argument("--seeds", type=int, default=20, help="number of seeds without --full")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("--scans", type=int, default=2500, help="undamaged scans per seed")
    options = parser.parse_args()
    part_names = options.parts or PART_NAMES
    seeds = range(options.first_seed, options.first_seed + (200 if options.full else options.seeds))
    with ProcessPoolExecutor(options.workers) as executor:
        if "coverage" in part_names:
            report_coverage(executor, seeds)
        if "detection" in part_names:
            report_detection(executor, seeds)
        if "false-alarms" in part_names:
            report_false_alarms(executor, seeds, options.scans)


if __name__ == "__main__":
    main()
