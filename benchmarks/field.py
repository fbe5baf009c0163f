"""Measures false alarms and detection of `lambwatch replay` on real series and independent simulations.

python benchmarks/field.py DATA_DIRECTORY [--parts PART...] [--seed 0]

The default parts are series, echoes, plates and year. The others are baselines, subsets, main-echo and small.

In `series` and `echoes`, two published detectors run on the same records. Each has the same labelled
baseline, and a threshold at the mean plus three standard deviations of its leave-one-out statistic on it.
"""

import argparse
import csv
import json
import os
import runpy
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
from scipy.interpolate import CubicSpline
from typer.testing import CliRunner

from lambwatch.daemon.cli import app
from lambwatch.simulators import FIELD_IMPERFECTIONS, FieldConditions, Specimen, WaveSimulator

type Statistic = Callable[[np.ndarray, np.ndarray], float]

CRACK_STATES = ("detected", "warning", "critical")
STRETCHES = np.linspace(-6e-3, 6e-3, 121)
PCA_EXPLAINED_VARIANCE = 0.95
BASELINE_COUNT = 20
TUBE_PATHS = ["1-2", "1-3", "1-4", "1-5"]
ECHO_START_INDEX, ECHO_SAMPLE_INDEX, ECHO_GROWTH_COUNT = 60, 700, 120
# For more records than the tube has.
_ELAPSED_COUNTS = np.arange(2 * ECHO_GROWTH_COUNT)
ECHO_AMPLITUDES = {
    "step of 10%": np.full(len(_ELAPSED_COUNTS), 0.1),
    "step of 20%": np.full(len(_ELAPSED_COUNTS), 0.2),
    "growth to 30%": 0.3 * np.minimum(_ELAPSED_COUNTS / ECHO_GROWTH_COUNT, 1),
}
PLATE_FREQUENCIES_HZ = (150e3, 250e3, 350e3)
PLATE_GROUPS = {
    "temperature, gradient and load": ("temperature", "gradient", "load"),
    "droplets": ("droplets",),
    "cracks of 2 mm and more": ("growth", "growth_weather", "site_1", "site_2", "two_cracks"),
}
HOURS_PER_YEAR = 8760
PIPE_BASELINE_COUNT = 10
PIPE_CHANNEL_SUBSETS = (range(1, 16), range(1, 9), range(1, 5), range(5, 9), range(9, 13), range(2, 17, 4))


def replay_states(*arguments: str | Path) -> list[str]:
    """Return each inspection's state, with all crack states as `crack`. The command runs in this process."""
    result = CliRunner().invoke(app, ["replay", *map(str, arguments), "--json"])
    if result.exit_code:
        raise SystemExit(f"lambwatch replay exited with status {result.exit_code}:\n{result.stderr}")
    states = [json.loads(line)["state"] for line in result.stdout.splitlines()]
    return ["crack" if state in CRACK_STATES else state for state in states]


def normalize_paths(records: np.ndarray) -> np.ndarray:
    centred = records - records.mean(axis=-1, keepdims=True)
    return centred / np.linalg.norm(centred, axis=-1, keepdims=True)


def compute_stretch_residual(record: np.ndarray, baseline: np.ndarray) -> float:
    """Optimal baseline selection with baseline signal stretch: the smallest rms residual over both."""
    samples = np.arange(record.shape[1])
    stretched = CubicSpline(samples, record, axis=1)(
        np.minimum(np.outer(1 + STRETCHES, samples), samples[-1])
    )
    stretched = normalize_paths(stretched.transpose(1, 0, 2)).reshape(len(STRETCHES), -1)
    correlation = (stretched @ baseline.reshape(len(baseline), -1).T).max() / len(record)
    return float(np.sqrt(max(2 - 2 * correlation, 0)))


def compute_pca_residual(record: np.ndarray, baseline: np.ndarray) -> float:
    """The norm of the part of `record` outside the baseline's principal components: the root of Q."""
    rows = baseline.reshape(len(baseline), -1)
    centred, difference = rows - rows.mean(axis=0), record.ravel() - rows.mean(axis=0)
    variances, vectors = (part[..., ::-1] for part in np.linalg.eigh(centred @ centred.T))
    count = np.searchsorted(np.cumsum(variances) / variances.sum(), PCA_EXPLAINED_VARIANCE) + 1
    components = (vectors[:, :count] / np.sqrt(variances[:count])).T @ centred
    return float(np.linalg.norm(difference - components.T @ (components @ difference)))


def classify_with_peer(statistic: Statistic, records: np.ndarray, baseline_count: int) -> list[str]:
    """Return the state of each record after the baseline."""
    baseline, monitored = np.split(normalize_paths(records), [baseline_count])
    held_out = [
        statistic(record, np.delete(baseline, index, axis=0)) for index, record in enumerate(baseline)
    ]
    threshold = np.mean(held_out) + 3 * np.std(held_out, ddof=1)
    return ["crack" if statistic(record, baseline) > threshold else "healthy" for record in monitored]


def classify_series(scan_list: Path) -> dict[str, list[str]]:
    """Return each detector's states for the unlabelled rows of `scan_list`."""
    rows = [line.split(",") for line in scan_list.read_text().splitlines()[1:]]
    baseline_count = sum(row[1] == "0" for row in rows)
    records = np.array(
        [np.loadtxt(scan_list.parent / row[0], delimiter=",", skiprows=1).T[1:] for row in rows]
    )
    return {
        "lambwatch": replay_states(scan_list)[baseline_count:],
        "baseline selection + stretch": classify_with_peer(compute_stretch_residual, records, baseline_count),
        "PCA residual": classify_with_peer(compute_pca_residual, records, baseline_count),
    }


def format_counts(states: Sequence[str]) -> str:
    counts = Counter(states)
    parts = ", ".join(f"{counts[state]:3} {state}" for state in ("crack", "unknown", "healthy"))
    return f"{parts} of {len(states):3}"


def print_split_counts(title: str, states: Sequence[str], damaged_count: int) -> None:
    """Print the counts of `states`, of which the last `damaged_count` are damaged."""
    undamaged, damaged = np.split(states, [len(states) - damaged_count])
    print(f"{title:44} undamaged {format_counts(undamaged)}; damaged {format_counts(damaged)}", flush=True)


def write_scan_list(path: Path, rows: Iterable[dict[str, str]], baseline_count: int) -> Path:
    """Write the `file` and `temperature_c` of `rows`, and label the first `baseline_count` of them 0."""
    lines = [
        f"{row['file']},{0 if index < baseline_count else ''},{row.get('temperature_c', '')}"
        for index, row in enumerate(rows)
    ]
    path.write_text("\n".join(["file,crack_mm,temperature_c", *lines]))
    return path


def read_rows(scan_list: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(scan_list.read_text().splitlines()))


def write_real_series(data_directory: Path, work_directory: Path, name: str) -> tuple[Path, np.ndarray]:
    """Write the records of `tube` or `pipe`. Returns the scan list, and whether each record is damaged."""
    write_records = runpy.run_path(str(data_directory / "field/make_recordings.py"))[f"write_{name}"]
    return write_records(data_directory / f"field/{name}.npz", work_directory)


def report_series(data_directory: Path, work_directory: Path, _seed: int) -> None:
    tube_list, is_tube_damaged = write_real_series(data_directory, work_directory, "tube")
    pipe_list, is_pipe_damaged = write_real_series(data_directory, work_directory, "pipe")
    short_list = write_scan_list(work_directory / "tube_baseline_5.csv", read_rows(tube_list), 5)
    for scan_list, is_damaged in (
        (tube_list, is_tube_damaged),
        (short_list, is_tube_damaged),
        (pipe_list, is_pipe_damaged),
        (pipe_list.with_stem("pipe_whole"), is_pipe_damaged),
    ):
        for name, states in classify_series(scan_list).items():
            print_split_counts(f"{scan_list.stem:15} {name}", states, is_damaged.sum())


def report_baselines(data_directory: Path, work_directory: Path, _seed: int) -> None:
    """Replay the tube with other records as its baseline."""
    tube_list, is_damaged = write_real_series(data_directory, work_directory, "tube")
    rows, undamaged_count = read_rows(tube_list), np.count_nonzero(~is_damaged)
    indices = np.arange(len(rows))
    cases = {f"from record {start}": indices[start:] for start in range(20, 161, 20)} | {
        "reversed": indices[:undamaged_count][::-1],
        "every third record": indices[is_damaged | (indices % 3 == 0)],
    }
    for case, selected in cases.items():
        scan_list = write_scan_list(work_directory / "case.csv", [rows[i] for i in selected], BASELINE_COUNT)
        states = replay_states(scan_list)[BASELINE_COUNT:]
        print_split_counts(f"tube, {case}", states, is_damaged[selected].sum())


def report_subsets(data_directory: Path, work_directory: Path, _seed: int) -> None:
    """Replay each path of the tube alone, and some channels of the pipe without channel 16."""
    for name, baseline_count, subsets in (
        ("tube", BASELINE_COUNT, [[column] for column in range(1, 1 + len(TUBE_PATHS))]),
        ("pipe", PIPE_BASELINE_COUNT, PIPE_CHANNEL_SUBSETS),
    ):
        scan_list, is_damaged = write_real_series(data_directory, work_directory, name)
        files = [work_directory / row["file"] for row in read_rows(scan_list)]
        tables = [np.loadtxt(file, str, delimiter=",") for file in files]
        for columns in subsets:
            for file, table in zip(files, tables, strict=True):
                file.write_text("\n".join(map(",".join, table[:, [0, *columns]].tolist())))
            paths = tables[0][0, list(columns)]
            title = paths[0] if len(paths) == 1 else f"{len(paths)} of {paths[0]} to {paths[-1]}"
            print_split_counts(
                f"{name}, {title}", replay_states(scan_list)[baseline_count:], is_damaged.sum()
            )


def report_small_baselines(data_directory: Path, work_directory: Path, _seed: int) -> None:
    """Replay the real series with only their first inspection labelled."""
    for name in ("tube", "pipe"):
        scan_list, is_damaged = write_real_series(data_directory, work_directory, name)
        states = replay_states(write_scan_list(scan_list, read_rows(scan_list), 1))
        print_split_counts(f"{name}, baseline of 1", states[1:], is_damaged.sum())
    for directory in sorted((data_directory / "acellent").iterdir()):
        rows = read_rows(directory / "calibration.csv") + read_rows(directory / "blind_truth.csv")
        rows.sort(key=lambda row: float(row["crack_mm"]))
        files = [{"file": str((directory / row["file"]).absolute())} for row in rows]
        states = replay_states(write_scan_list(work_directory / "case.csv", files, 1))
        damaged_count = sum(float(row["crack_mm"]) > 0 for row in rows)
        print_split_counts(f"acellent {directory.name}, baseline of 1", states[1:], damaged_count)


def write_echo_series(
    data_directory: Path,
    work_directory: Path,
    amplitudes: np.ndarray,
    path_mask: Sequence[int],
    start_index: int | None,
) -> Path:
    """Write the tube's undamaged records with a five-cycle echo, and return the scan list.

    `amplitudes` are relative to each path's peak, for the records from `ECHO_START_INDEX`. The echo begins at
    sample `start_index`, or is centred on the peak if that is None.
    """
    write_series = runpy.run_path(str(data_directory / "field/make_recordings.py"))["write_series"]
    tube = np.load(data_directory / "field/tube.npz")
    records = tube["signals"][~tube["damaged"]].astype(float)
    magnitudes, period = np.abs(records[0]), tube["sample_rate_hz"] / tube["frequency_hz"]
    start = magnitudes.argmax(axis=1, keepdims=True) - 2.5 * period if start_index is None else start_index
    cycles = (np.arange(records.shape[2]) - start) / period
    burst = np.sin(2 * np.pi * cycles) * np.sin(np.pi * cycles / 5) ** 2 * (np.abs(cycles - 2.5) < 2.5)
    echo = magnitudes.max(axis=1, keepdims=True) * burst * np.c_[path_mask]
    records[ECHO_START_INDEX:] += amplitudes[: len(records) - ECHO_START_INDEX, None, None] * echo
    return write_series(work_directory, "echo", records, tube["sample_rate_hz"], TUBE_PATHS, BASELINE_COUNT)


def print_echo_counts(title: str, monitored_states: list[str]) -> None:
    states = monitored_states[ECHO_START_INDEX - BASELINE_COUNT :]
    first = states.index("crack") + 1 if "crack" in states else "none"
    print(f"{title} first crack at scan {first:>4}; {format_counts(states)}", flush=True)


def report_echoes(data_directory: Path, work_directory: Path, _seed: int) -> None:
    for case in ("step of 10%", "growth to 30%"):
        for extent, path_mask in (("all paths", [1, 1, 1, 1]), ("path 1-2", [1, 0, 0, 0])):
            scan_list = write_echo_series(
                data_directory, work_directory, ECHO_AMPLITUDES[case], path_mask, ECHO_SAMPLE_INDEX
            )
            for name, states in classify_series(scan_list).items():
                print_echo_counts(f"{case:13} {extent:9} {name:28}", states)


def report_main_echo(data_directory: Path, work_directory: Path, _seed: int) -> None:
    """Add the echo on top of the strongest echo of path 1-2 or 1-5."""
    for case, amplitudes in ECHO_AMPLITUDES.items():
        for path in ("1-2", "1-5"):
            path_mask = [name == path for name in TUBE_PATHS]
            scan_list = write_echo_series(data_directory, work_directory, amplitudes, path_mask, None)
            print_echo_counts(
                f"{case:13} on the peak of path {path}", replay_states(scan_list)[BASELINE_COUNT:]
            )


def report_plates(data_directory: Path, work_directory: Path, seed: int) -> None:
    write_recordings = runpy.run_path(str(data_directory / "plates/make_recordings.py"))["write_recordings"]
    group_states = defaultdict(list)
    for plate in ("hole", "edge"):
        for frequency_hz in PLATE_FREQUENCIES_HZ:
            truth = write_recordings(
                data_directory / f"plates/{plate}.npz", work_directory, frequency_hz, seed
            )
            for group, list_names in PLATE_GROUPS.items():
                for name in list_names:
                    states = replay_states(
                        work_directory / f"{name}.csv", "--calibration", work_directory / "baseline.csv"
                    )
                    group_states[group] += [
                        state
                        for state, row in zip(states, truth[name], strict=True)
                        if all(size_mm >= 2 for _, size_mm in row.get("cracks", ()))
                    ]
    for group, states in group_states.items():
        print(f"simulated plates, {group:31} {format_counts(states)}")


def report_year(_data_directory: Path, work_directory: Path, seed: int) -> None:
    """Replay the first half of a year of hourly scans, in which a simulated crack grows from 0 to 2 mm."""
    specimen = Specimen(seed)
    simulator = WaveSimulator(
        specimen, seed, sample_rate_hz=2e6, samples=334, imperfections=FIELD_IMPERFECTIONS
    )
    conditions = FieldConditions(seed, temperature_swing_k=20, stress_mpa=50, gradient_k=8)
    sizes_mm, rows = (
        4 * np.arange(-BASELINE_COUNT, HOURS_PER_YEAR // 2).clip(0) / HOURS_PER_YEAR,
        ["file,crack_mm"],
    )
    for hour, size_mm in enumerate(sizes_mm):
        conditions.update_specimen(specimen, 3600 * hour)
        specimen.crack_mm = size_mm
        simulator.new_inspection()
        scan = simulator.scan()
        columns = [np.arange(scan.signals.shape[1]) / scan.sample_rate_hz, scan.drive[0], *scan.signals]
        header = ",".join(["time", "drive", *scan.paths])
        np.savetxt(
            work_directory / f"{hour}.csv", np.transpose(columns), "%.5g", ",", header=header, comments=""
        )
        rows.append(f"{hour}.csv,{0 if hour < BASELINE_COUNT else ''}")
    (work_directory / "year.csv").write_text("\n".join(rows))
    is_crack = np.array(replay_states(work_directory / "year.csv")) == "crack"
    sustained = np.flatnonzero(np.convolve(is_crack, np.ones(24), "valid") == 24)
    result = f"from {sizes_mm[sustained[0]]:.2f} mm" if len(sustained) else "not before 2 mm"
    print(f"simulated crack that grows to 4 mm in a year: a crack state for 24 scans in a row {result}")


DEFAULT_REPORTS = {
    "series": report_series,
    "echoes": report_echoes,
    "plates": report_plates,
    "year": report_year,
}
REPORTS = DEFAULT_REPORTS | {
    "baselines": report_baselines,
    "subsets": report_subsets,
    "main-echo": report_main_echo,
    "small": report_small_baselines,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--parts", nargs="+", choices=REPORTS, default=list(DEFAULT_REPORTS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as work_directory:
            REPORTS[part](arguments.data_directory, Path(work_directory), arguments.seed)


if __name__ == "__main__":
    main()
