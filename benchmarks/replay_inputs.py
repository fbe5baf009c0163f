"""Writes the inputs of `replay_speed.py`: one simulated series as MAT files, CSV files and stores."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from lambwatch.daemon.common.output_files import write_csv
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.pipeline.label_import import LabelList, synchronize_label_lists
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.reprocess.stubs import ReplayClock
from lambwatch.daemon.store import Store
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.pzt import Scan
from lambwatch.simulators import Specimen, WaveSimulator

SAMPLE_COUNT = 8000
CALIBRATION_NAME = "calibration.csv"
_CALIBRATION_SIZES_MM = (0, 0, 0, 0, 0, 2, 4, 6, 9, 12)
_LISTED_KINDS = ("mat", "csv")
_CRACKED_FRACTION = 0.1
_START_TIME = datetime(2026, 1, 1, tzinfo=UTC)
_SCAN_INTERVAL_S = 60
_SCANS_PER_COMMIT = 50


def get_input_path(directory: Path, kind: str, scan_count: int) -> Path:
    """Return the scan list of a series of the `kind` "mat" or "csv", or else its directory."""
    return directory / f"{kind}-{scan_count}{'.csv' if kind in _LISTED_KINDS else ''}"


def write_inputs(directory: Path, scan_counts: dict[str, tuple[int, ...]]) -> None:
    """Write a series for each of the `scan_counts` of "mat", "csv", "store" and "directory".

    A directory has MAT files of the first path only, as Acellent's software saves a single path.

    Each count must divide the largest one, because a shorter series is a subsample of the longest.
    """
    logging.getLogger("lambwatch").setLevel("ERROR")
    (directory / "scans").mkdir(parents=True, exist_ok=True)
    simulator = WaveSimulator(Specimen(), samples=SAMPLE_COUNT)
    _write_calibration(directory, simulator)
    total_count = max(map(max, scan_counts.values()))
    with ExitStack() as stack:
        pipelines = {count: _open_pipeline(directory, count, stack) for count in scan_counts["store"]}
        for index, scan in enumerate(_simulate_series(simulator, total_count)):
            write_acellent(directory / f"scans/{index}.mat", scan)
            if any(index % (total_count // count) == 0 for count in scan_counts["csv"]):
                _write_waveform_csv(directory / f"scans/{index}.csv", scan)
            for count in scan_counts["directory"]:
                if index % (total_count // count) == 0:
                    _write_first_path(get_input_path(directory, "directory", count) / f"{index}.mat", scan)
            for count, pipeline in pipelines.items():
                if index % (total_count // count) == 0:
                    _store_scan(pipeline, scan)
    for kind in _LISTED_KINDS:
        for count in scan_counts[kind]:
            rows = [
                (f"scans/{row * total_count // count}.{kind}", _get_scan_time(row).isoformat())
                for row in range(count)
            ]
            write_csv(get_input_path(directory, kind, count), ("file", "time"), rows)


def _get_scan_time(index: int) -> datetime:
    return _START_TIME + timedelta(seconds=_SCAN_INTERVAL_S * index)


def _simulate_scan(simulator: WaveSimulator, crack_mm: float) -> Scan:
    simulator.specimen.crack_mm = crack_mm
    simulator.new_inspection()
    return simulator.scan()


def _simulate_series(simulator: WaveSimulator, scan_count: int) -> Iterator[Scan]:
    """Yield undamaged scans, and then those of a crack that grows from 1 to 9 mm."""
    cracked_count = round(_CRACKED_FRACTION * scan_count)
    for crack_mm in [0.0] * (scan_count - cracked_count) + np.geomspace(1, 9, cracked_count).tolist():
        yield _simulate_scan(simulator, crack_mm)


def _write_calibration(directory: Path, simulator: WaveSimulator) -> None:
    rows = [(f"scans/label-{index}.mat", size_mm) for index, size_mm in enumerate(_CALIBRATION_SIZES_MM)]
    for name, size_mm in rows:
        write_acellent(directory / name, _simulate_scan(simulator, size_mm))
    write_csv(directory / CALIBRATION_NAME, ("file", "crack_mm"), rows)


def _write_waveform_csv(path: Path, scan: Scan) -> None:
    columns = [np.arange(SAMPLE_COUNT) / scan.sample_rate_hz, *scan.drive, *scan.signals]
    pyarrow.csv.write_csv(pa.table(columns, ["time", "drive", *scan.paths]), path)


def _write_first_path(path: Path, scan: Scan) -> None:
    path.parent.mkdir(exist_ok=True)
    write_acellent(path, scan.reorder_paths(scan.paths[:1]))


def _open_pipeline(directory: Path, scan_count: int, stack: ExitStack) -> Pipeline:
    """Return a calibrated pipeline on a daemon's store, which `stack` commits and closes."""
    store = Store(get_input_path(directory, "store", scan_count), "run", create=True)
    stack.enter_context(closing(store))
    pipeline = Pipeline(MonitorConfig(), store, ReplayClock(), simulated=True)
    synchronize_label_lists(pipeline, [LabelList.from_file(directory / CALIBRATION_NAME, is_prior=False)])
    stack.callback(pipeline.finish_run)
    return pipeline


def _store_scan(pipeline: Pipeline, scan: Scan) -> None:
    index, record = pipeline.store.write_buffer.seq, InspectionRecord((scan,))
    pipeline.clock.age_s, pipeline.clock.time = _SCAN_INTERVAL_S * index, _get_scan_time(index)
    pipeline.stage_raw_data(pipeline.process_inspection(record).state.seq, record.pack_raw_data())
    if index % _SCANS_PER_COMMIT == 0:
        pipeline.unit_of_work.commit()
