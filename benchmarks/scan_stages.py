"""Measures the CPU time of each numerical stage of an inspection, inside the pipeline, on simulated scans.

python benchmarks/scan_stages.py [--samples 4000 8000]

A stage takes about twice as long here as in a loop of its own, because the others evict it from the caches.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, closing
from statistics import median
from unittest.mock import patch

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline import processor
from lambwatch.daemon.pipeline.acquisition_settings import AcquisitionGuard
from lambwatch.daemon.pipeline.inspection import InspectionRecord, Measurement
from lambwatch.daemon.store import Store
from lambwatch.models.assessment.curve_sizer import CurveSizer
from lambwatch.models.detection.detector import ChangeDetector
from lambwatch.models.waves.baseline import Baseline
from lambwatch.simulators import Specimen, WaveSimulator

STAGES = {
    "demodulation and encoding": (processor, "preprocess_record"),
    "burst check": (AcquisitionGuard, "check_burst"),
    "compensation and sensor checks": (Baseline, "compare_scan"),
    "features and sizing": (CurveSizer, "estimate_size"),
    "change detection": (ChangeDetector, "classify_scan"),
    "damage indices": (processor, "compute_index_fields"),
    "whole inspection, without the commit": (processor.Pipeline, "process_inspection"),
}
BASELINE_INSPECTION_COUNT = 6
LABELLED_SIZES_MM = (2, 6, 12)
TIMED_SIZES_MM = (0,) * 50 + tuple(size_mm for size_mm in range(1, 11) for _ in range(5))


def create_timed_function(function: Callable, times_s: list[float]) -> Callable:
    """Return a wrapper of `function` that appends the CPU time of each call to `times_s`."""

    def call_and_time(*arguments, **options):
        start_s = time.thread_time()
        result = function(*arguments, **options)
        times_s.append(time.thread_time() - start_s)
        return result

    return call_and_time


def measure_stages(sample_count: int) -> dict[str, float]:
    """Return the median CPU time in s of each of `STAGES`, for nine paths of `sample_count` samples."""
    specimen = Specimen()
    simulator = WaveSimulator(specimen, samples=sample_count)

    def create_record(crack_mm: float, label: Measurement | None = None) -> InspectionRecord:
        specimen.crack_mm = crack_mm
        simulator.new_inspection()
        return InspectionRecord((simulator.scan(),), label=label)

    times_s = defaultdict(list)
    with closing(Store(None, "replay", create=True)) as store, ExitStack() as patches:
        pipeline = processor.Pipeline(MonitorConfig(), store, SystemClock())
        for _ in range(BASELINE_INSPECTION_COUNT):
            pipeline.process_inspection(create_record(0))
        for crack_mm in LABELLED_SIZES_MM:
            pipeline.process_inspection(create_record(crack_mm, Measurement(crack_mm)))
        records = list(map(create_record, TIMED_SIZES_MM))
        for stage, (owner, name) in STAGES.items():
            patches.enter_context(
                patch.object(owner, name, create_timed_function(getattr(owner, name), times_s[stage]))
            )
        for record in records:
            pipeline.process_inspection(record)
    return {stage: median(values) for stage, values in times_s.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", nargs="+", type=int, default=[8000], help="per path")
    for sample_count in parser.parse_args().samples:
        print(f"9 paths of {sample_count:,} samples")
        for stage, time_s in measure_stages(sample_count).items():
            print(f"  {stage:38} {1e3 * time_s:6.2f} ms", flush=True)


if __name__ == "__main__":
    main()
