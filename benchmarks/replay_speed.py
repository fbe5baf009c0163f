"""Compares the elapsed time of `lambwatch replay` and `reprocess` with that of only reading their files.

python benchmarks/replay_speed.py [--scans 2000] [--inputs DIRECTORY] [--only PART...]

Each series has one simulated scan of 9 x 8,000 samples a minute, a calibration, and a crack in its last
tenth. It runs at `--scans` and at a tenth of that, or a quarter as many for CSV files. The time of a further
scan is the slope between the two, which excludes start-up. A year is extrapolated from that slope.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from dependencies import require_libraries
from replay_inputs import CALIBRATION_NAME, get_input_path, write_inputs
from scipy.io import loadmat

from lambwatch.daemon.export.store_reader import SourceStore
from lambwatch.drivers.scan_list import read_scan_list

SCANS_PER_YEAR = 525_600
DEFAULT_PARTS = ("mat", "directory", "csv", "store", "workers")
# A child's peak memory includes its parent's at the time of the fork, so a small process starts the command.
LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class CommandCost(NamedTuple):
    elapsed_s: float
    cpu_s: float
    peak_mb: float
    """The peak resident memory of the largest process."""


def run_command(*arguments: object) -> CommandCost:
    """Run `lambwatch` with `arguments`, and exit if it fails."""
    command = [sys.executable, "-c", LAUNCHER, Path(sys.executable).with_name("lambwatch"), *arguments]
    start_s, start_cpu_s = time.perf_counter(), sum(os.times()[2:4])
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"lambwatch exited with status {result.returncode}:\n{result.stderr}")
    cpu_s = sum(os.times()[2:4]) - start_cpu_s
    return CommandCost(time.perf_counter() - start_s, cpu_s, int(result.stdout) / 1e3)


def run_reprocess(data_directories: Sequence[Path], *options: object) -> CommandCost:
    with tempfile.TemporaryDirectory(dir=data_directories[0].parent) as directory:
        return run_command("reprocess", *data_directories, "--out", Path(directory, "output"), *options)


def run_replay(scans: Path) -> CommandCost:
    """Replay a scan list with the calibration, or a directory without it."""
    options = () if scans.is_dir() else ("--calibration", scans.with_name(CALIBRATION_NAME))
    return run_command("replay", scans, *options, "--json")


def time_file_reading(scan_list: Path, read_file: Callable[[Path], object]) -> float:
    """Return the seconds that `read_file` takes for every listed file."""
    files = [inspection.files[0] for inspection in read_scan_list(scan_list)]
    read_file(files[0])
    # This fills the operating system's file cache.
    for file in files:
        file.read_bytes()
    start_s = time.perf_counter()
    for file in files:
        read_file(file)
    return time.perf_counter() - start_s


def time_store_reading(data_directory: Path) -> float:
    """Return the seconds that reading and decoding every stored scan takes."""
    with closing(SourceStore(data_directory)) as source:
        source.read_scans(1)
        start_s = time.perf_counter()
        for _ in source.iterate_scans(1, source.final_seq):
            pass
        return time.perf_counter() - start_s


def compute_scan_s(costs: dict[int, CommandCost]) -> float:
    """Return the elapsed time of one further scan, given the costs of two scan counts."""
    (small_count, small), (large_count, large) = costs.items()
    return (large.elapsed_s - small.elapsed_s) / (large_count - small_count)


def compare_with_reading(
    title: str,
    inputs: dict[int, Path],
    run: Callable[[Path], CommandCost],
    time_reading: Callable[[Path], float],
) -> None:
    """Print the command's cost for each of two `inputs`, by scan count, and the extrapolation to a year."""
    print(title)
    costs = {}
    for count, path in inputs.items():
        reading_s = time_reading(path)
        costs[count] = cost = run(path)
        print(
            f"  {count:7,} scans: {cost.elapsed_s:5.2f} s ({cost.cpu_s:.2f} s CPU, {cost.peak_mb:.0f} MB) "
            f"against {reading_s:.2f} s: {cost.elapsed_s / reading_s:.1f}x"
        )
    scan_s, scan_reading_s = compute_scan_s(costs), reading_s / count
    print(
        f"  a further scan: {1e3 * scan_s:.2f} ms against {1e3 * scan_reading_s:.2f} ms: "
        f"{scan_s / scan_reading_s:.1f}x; a year, extrapolated: {SCANS_PER_YEAR * scan_s / 60:.0f} minutes",
        flush=True,
    )


def compare_worker_counts(title: str, data_directories: Sequence[Path]) -> None:
    one_s, two_s = (run_reprocess(data_directories, "--workers", count).elapsed_s for count in (1, 2))
    print(f"{title}: {one_s:.2f} s with one worker, {two_s:.2f} s with two: {one_s / two_s:.2f}x", flush=True)


def run_comparisons(directory: Path, scan_count: int, parts: Sequence[str]) -> None:
    from pandas import read_csv

    counts = dict.fromkeys(("mat", "directory", "store"), (scan_count // 10, scan_count))
    counts["csv"] = (scan_count // 40, scan_count // 4)
    inputs = {
        kind: {count: get_input_path(directory, kind, count) for count in counts[kind]} for kind in counts
    }
    if not all(path.exists() for paths in inputs.values() for path in paths.values()):
        write_inputs(directory, counts)
    small_store, large_store = inputs["store"].values()
    # This compiles any kernel that is not cached.
    run_reprocess([small_store])
    for kind, title, read_file in (
        ("mat", "replay of MAT files, against scipy.io.loadmat", loadmat),
        ("directory", "replay of a directory of one-path MAT files, against scipy.io.loadmat", loadmat),
        ("csv", "replay of CSV files, against pandas.read_csv", read_csv),
    ):
        if kind in parts:
            time_reading = partial(time_file_reading, read_file=read_file)
            compare_with_reading(title, inputs[kind], run_replay, time_reading)
    if "store" in parts:
        title = "reprocess, against reading and decoding the scans"
        compare_with_reading(title, inputs["store"], lambda path: run_reprocess([path]), time_store_reading)
    if "workers" in parts:
        compare_worker_counts(f"reprocess of {scan_count:,} scans", [large_store])
    if "fleet" in parts:
        require_libraries("distributed")
        with tempfile.TemporaryDirectory(dir=directory) as copy_directory:
            copy = shutil.copytree(large_store, Path(copy_directory, "data"))
            compare_worker_counts("reprocess of two such stores with Dask", [large_store, copy])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=2000, help="the larger size, a multiple of 40")
    parser.add_argument("--inputs", type=Path, help="retain the inputs of one size here (1 MB for each scan)")
    parser.add_argument("--only", nargs="+", choices=[*DEFAULT_PARTS, "fleet"], default=DEFAULT_PARTS)
    arguments = parser.parse_args()
    if arguments.scans <= 0 or arguments.scans % 40:
        parser.error(f"--scans must be a positive multiple of 40, not {arguments.scans}")
    require_libraries("pandas")
    with tempfile.TemporaryDirectory() as directory:
        run_comparisons(arguments.inputs or Path(directory), arguments.scans, arguments.only)


if __name__ == "__main__":
    main()
