"""Measures how the time and the peak memory of `replay` and `run` grow with the number of paths.

    python benchmarks/large_array.py [replay] [run] [--actuators 2 15] [--labels 200] [--samples 2000]

Each actuator has a path to each of 16 sensors (12 if there are two actuators), so the defaults are 24 and
240 paths. The scans are simulated records of 333 us at 250 kHz. `--samples 8000` gives them the default
sample rate of 24 MHz, and needs 1.6 GB of temporary files.

`replay` gets the labels one by one, each after its inspection, and has a temporary store. `run` gets them
as a calibration, stores raw scans, and is then restarted on its store. Both end with unlabelled scans, whose
sizes are scored. Times are the CPU times of the whole process, and memory is its peak resident size.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

LAMBWATCH_EXECUTABLE = Path(sys.executable).with_name("lambwatch")
PART_NAMES = ("replay", "run")
RECORD_DURATION_S = 8000 / 24e6
BASELINE_LABEL_COUNT = 10
MAX_CRACK_MM = 20.0
UNLABELLED_SIZES_MM = [1.05 + 1.9 * index for index in range(10)]
VOLTS_PER_COUNT = 2.0 / 32767


class Measurement(NamedTuple):
    cpu_s: float
    peak_mb: float
    rmse_mm: float


def write_recordings(directory: Path, actuator_count: int, label_count: int, sample_count: int) -> int:
    """Write the waveform files, `labelled.csv`, `unlabelled.csv` and `all.csv`. Return the path count."""
    import numpy as np

    from lambwatch.simulators import Specimen, WaveSimulator
    from lambwatch.simulators.plate import Plate

    actuators_mm, sensors_mm = (
        tuple((x_mm, y_mm) for x_mm in np.linspace(16, 136, count).tolist())
        for count, y_mm in ((actuator_count, 51.0), (12 if actuator_count == 2 else 16, 203.0))
    )
    specimen = Specimen(plate=Plate(actuators_mm=actuators_mm, sensors_mm=sensors_mm))
    sample_rate_hz = sample_count / RECORD_DURATION_S
    simulator = WaveSimulator(specimen, sample_rate_hz=sample_rate_hz, samples=sample_count)
    cracked_sizes_mm = np.linspace(0, MAX_CRACK_MM, label_count - BASELINE_LABEL_COUNT + 1)[1:].tolist()
    rows = []
    for index, crack_mm in enumerate([0.0] * BASELINE_LABEL_COUNT + cracked_sizes_mm + UNLABELLED_SIZES_MM):
        specimen.crack_mm = crack_mm
        simulator.new_inspection()
        scan = simulator.scan()
        signals = np.round(scan.signals / VOLTS_PER_COUNT).astype(np.int16)
        channels = dict(zip(scan.paths, signals, strict=True))
        np.savez(directory / f"{index}.npz", sample_rate_hz=sample_rate_hz, drive=scan.drive[0], **channels)
        rows.append(f"{index}.npz,{crack_mm if index < label_count else ''}\n")
    for name, selected_rows in (
        ("labelled", rows[:label_count]),
        ("unlabelled", rows[label_count:]),
        ("all", rows),
    ):
        (directory / f"{name}.csv").write_text("file,crack_mm\n" + "".join(selected_rows))
    return len(simulator.paths)


def run_command(directory: Path, *arguments: str) -> tuple[float, float, str]:
    """Run `lambwatch`, and return its CPU seconds, its peak resident size in MB and its output."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        command = [LAMBWATCH_EXECUTABLE, *arguments]
        with subprocess.Popen(command, cwd=directory, stdout=output, stderr=errors) as process:
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"lambwatch {arguments[0]} exited with status {process.returncode}:\n{errors.read()}")
        return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, output.read()


def compute_rmse(state_lines: str) -> float:
    """Return the RMSE in mm of the last states, which are the unlabelled scans'. It is NaN without a size."""
    states = [json.loads(line) for line in state_lines.splitlines()[-len(UNLABELLED_SIZES_MM) :]]
    squared_errors = [
        (state["crack_mm"]["estimate"] - crack_mm) ** 2 if state["crack_mm"] else float("nan")
        for state, crack_mm in zip(states, UNLABELLED_SIZES_MM, strict=True)
    ]
    return (sum(squared_errors) / len(squared_errors)) ** 0.5


def measure_commands(directory: Path, part_names: list[str]) -> Iterator[tuple[str, Measurement]]:
    if "replay" in part_names:
        cpu_s, peak_mb, output = run_command(directory, "replay", "all.csv", "--json")
        yield "replay", Measurement(cpu_s, peak_mb, compute_rmse(output))
    if "run" in part_names:
        (directory / "rig.toml").write_text("""
data_dir = "data"
model.calibration = "labelled.csv"
mqtt.embedded_port = 0
programme.interval_s = 0.1
array = { backend = "replay", scans = "unlabelled.csv" }
""")
        for title in ("run", "restart"):
            cpu_s, peak_mb, _ = run_command(directory, "run", "rig.toml")
            history = run_command(directory, "history", "data", "state")[2]
            yield title, Measurement(cpu_s, peak_mb, compute_rmse(history))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=PART_NAMES, help="default: all")
    parser.add_argument("--actuators", type=int, nargs="+", default=[2, 15])
    parser.add_argument("--labels", type=int, default=200)
    parser.add_argument("--samples", type=int, default=2000)
    options = parser.parse_args()
    if options.labels <= BASELINE_LABEL_COUNT:
        parser.error(f"--labels must exceed {BASELINE_LABEL_COUNT}, got {options.labels}")
    references: dict[str, tuple[int, Measurement]] = {}
    for actuator_count in options.actuators:
        with tempfile.TemporaryDirectory() as name:
            # A child's peak resident size starts from its parent's, so this process must stay small.
            with ProcessPoolExecutor(1) as pool:
                arguments = Path(name), actuator_count, options.labels, options.samples
                path_count = pool.submit(write_recordings, *arguments).result()
            for title, result in measure_commands(Path(name), options.parts or list(PART_NAMES)):
                reference_count, reference = references.setdefault(title, (path_count, result))
                print(
                    f"{title:8}{path_count:4} paths ({path_count / reference_count:4.1f}x):"
                    f"{result.cpu_s:6.1f} s ({result.cpu_s / reference.cpu_s:4.1f}x),"
                    f"{result.peak_mb:5.0f} MB ({result.peak_mb / reference.peak_mb:4.1f}x),"
                    f" RMSE {result.rmse_mm:.3f} mm",
                    flush=True,
                )


if __name__ == "__main__":
    main()
