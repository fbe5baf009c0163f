"""Measures the sizing accuracy of `lambwatch replay` on the reference recordings.

python benchmarks/recordings.py DATA_DIRECTORY
"""

import argparse
import csv
import json
import subprocess
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from lambwatch.models.intervals import Interval
from lambwatch.models.sizing.metrics import AccuracyMetrics


def run_replay(*arguments: str | Path) -> list[dict]:
    """Return the state messages that `lambwatch replay` prints."""
    command = [Path(sys.executable).with_name("lambwatch"), "replay", *arguments, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        sys.exit(f"lambwatch replay exited with status {result.returncode}:\n{result.stderr}")
    return [json.loads(line) for line in result.stdout.splitlines()]


def read_ground_truth(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def print_metrics(title: str, pairs: Iterable[tuple[dict, dict]]) -> None:
    """Print the accuracy over pairs of a ground-truth row and a state message with a size."""
    metrics = AccuracyMetrics.from_estimates(
        [(float(row["crack_mm"]), Interval(**state["crack_mm"])) for row, state in pairs]
    )
    print(
        f"{title:22} {metrics.count:3} sized, RMSE {metrics.rmse:.3f} mm, coverage {metrics.coverage:.0%}, "
        f"mean width {metrics.mean_width:.2f} mm",
        flush=True,
    )


def report_concrete_gaps(directory: Path) -> None:
    for series_name in ("fresh", "1_hour", "4_hours", "5_days"):
        series_directory = directory / series_name
        rows = read_ground_truth(series_directory / "blind_truth.csv")
        states = run_replay(
            series_directory / "blind.csv", "--calibration", series_directory / "calibration.csv"
        )
        print_metrics(f"acellent {series_name}", zip(rows, states, strict=True))


def report_lap_joints(directory: Path) -> None:
    """Size each joint's cracks with the other joints as the prior."""
    cracked_rows = {
        (row["specimen"], int(row["cycle"])): row
        for row in read_ground_truth(directory / "all.csv")
        if float(row["crack_mm"] or 0)
    }
    pairs = [
        (row, state)
        for name in ("T2", "T3", "T4", "T5", "T6")
        for state in run_replay(directory / f"{name}.csv", "--prior", directory / f"without_{name}.csv")
        if (row := cracked_rows.get((name, state["cycle"])))
    ]
    print_metrics("lap joints", pairs)


def report_plate(directory: Path) -> None:
    training_options = [
        "--calibration",
        directory / "calibration.csv",
        "--prior",
        directory / "simulated.csv",
    ]
    rows = read_ground_truth(directory / "growth_truth.csv")
    for model_kind in ("joint", "paper"):
        states = run_replay(directory / "growth.csv", *training_options, "--model", model_kind)
        sized_pairs = [(row, state) for row, state in zip(rows, states, strict=True) if state["crack_mm"]]
        print_metrics(f"plate, {model_kind} model", sized_pairs)
    states = run_replay(directory / "weather.csv", *training_options)
    print("undamaged plate, environmental variation:", dict(Counter(state["state"] for state in states)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    data_directory = parser.parse_args().data_directory
    report_concrete_gaps(data_directory / "acellent")
    report_lap_joints(data_directory / "lap_joints")
    report_plate(data_directory / "plate")


if __name__ == "__main__":
    main()
