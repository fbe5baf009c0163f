"""Measures the accuracy of `lambwatch fit` and `predict` at states that are not in the training data.

    python benchmarks/table_accuracy.py [--data DIRECTORY] [--seeds N]

DIRECTORY contains the reference recordings. Without it, only synthetic and simulated tables are tested.
Band coverage is the fraction of single indices inside the model's 95% band at the true state.
"""

import argparse
import logging
import sys
from dataclasses import replace
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

import numpy as np
from threadpoolctl import threadpool_limits

from lambwatch.daemon.analysis.index_tables.builder import IndexTableBuilder, read_inspections_by_load
from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.index_rows import IndexMethod
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import estimate_states
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.daemon.analysis.paper_reproduction.cases import (
    ExperimentCase,
    simulate_crack_case,
    simulate_load_case,
)
from lambwatch.models.sizing.metrics import AccuracyMetrics
from support.index_families import FAMILIES, generate_tables

INDEX_NAMES = ("rmsd", "janapati")
FIRST_SEED = 2000
TEST_ROW_STRIDE = 10
COLUMN_TITLES = ("Table", "Estimates", "RMSE", "Coverage", "Mean width", "Band coverage", "No fit")


def report_splits(title: str, splits: list[tuple[IndexTable, IndexTable]], model_kind: str = "joint") -> None:
    """Print one Markdown row of metrics, pooled over pairs of a training table and a test table."""
    pairs, is_inside_band, no_fit_count = [], [], 0
    for training_table, test_table in splits:
        fit_options = FitOptions(model_kind, training_table.get_default_target())
        model = TableModel.fit(training_table, fit_options)
        true_states = test_table.get_state_values(fit_options.target)
        covariates = test_table.get_state_values(fit_options.second_input)
        for prediction in estimate_states(model, test_table):
            row_index = prediction.first_row
            if not prediction.state or not np.isfinite(true_states[row_index]):
                continue
            pairs.append((true_states[row_index], prediction.state))
            if prediction.outcome == "no fit":
                no_fit_count += 1
            mean, half_width = model.predict_indices(
                true_states[[row_index]], covariates[row_index], test_table.specimen[row_index]
            )
            errors = np.abs(test_table.values[row_index] - mean)
            is_inside_band += (errors <= half_width)[np.isfinite(errors)].tolist()
    metrics = AccuracyMetrics.from_estimates(pairs)
    print(
        f"| {title} | {metrics.count} | {metrics.rmse:.2f} | {metrics.coverage:.0%} "
        f"| {metrics.mean_width:.2f} | {np.mean(is_inside_band):.0%} | {no_fit_count} |",
        flush=True,
    )


def report_simulated_cases(title: str, cases: list[ExperimentCase], *state_sets: tuple[float, ...]) -> None:
    """Train on each of `state_sets` with the low-fidelity data, and test on the remaining states."""
    for training_states in state_sets:
        splits = []
        for case in cases:
            test_table = case.select_high_fidelity(
                [state for state in case.states if state not in training_states]
            )
            training_table = case.select_high_fidelity(training_states).with_low_fidelity_rows(
                case.get_low_fidelity(training_states)
            )
            splits.append((training_table, test_table.take(np.arange(0, len(test_table), TEST_ROW_STRIDE))))
        report_splits(f"{title}, {len(training_states)} states", splits)


def report_recordings(data_directory: Path, index_name: str) -> None:
    builder, plate_directory = IndexTableBuilder(IndexMethod((index_name,))), data_directory / "plate"
    calibration_states = read_inspections_by_load(plate_directory / "calibration.csv")
    measured_table = builder.build_table("calibration", calibration_states)
    simulated_table = builder.build_table(
        "simulated", read_inspections_by_load(plate_directory / "simulated.csv")
    )
    combined_table = measured_table.with_low_fidelity_rows(simulated_table)
    test_table = builder.build_table(
        "growth", read_inspections_by_load(plate_directory / "growth.csv"), calibration_states
    )
    true_mm = np.loadtxt(plate_directory / "growth_truth.csv", delimiter=",", skiprows=1)[:, 1]
    test_table = replace(test_table, crack_mm=true_mm)
    report_splits(f"Plate, {index_name}", [(combined_table, test_table)])
    report_splits(f"Plate, {index_name}, no simulation", [(measured_table, test_table)])
    report_splits(f"Plate, {index_name}, the paper's model", [(combined_table, test_table)], "paper")

    joints_table = builder.build_table(
        "lap joints", read_inspections_by_load(data_directory / "lap_joints/all.csv")
    )
    test_masks = [joints_table.specimen == name for name in np.unique(joints_table.specimen)]
    splits = [(joints_table.take(~mask), joints_table.take(mask)) for mask in test_masks]
    report_splits(f"Lap joints, {index_name}", splits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, metavar="DIRECTORY")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    print(f"| {' | '.join(COLUMN_TITLES)} |")
    print("|---" * len(COLUMN_TITLES) + "|")
    for name, family in FAMILIES.items():
        report_splits(f"Synthetic: {name}", [generate_tables(family, seed) for seed in seeds])
    for index_name in INDEX_NAMES:
        cases = [simulate_crack_case(seed, IndexMethod((index_name,))) for seed in seeds]
        report_simulated_cases(f"Simulator, {index_name}", cases, (0, 2, 8, 14, 20), (0, 2, 20))
    cases = [simulate_load_case(seed) for seed in seeds]
    report_simulated_cases("Simulator, load (kN)", cases, (0, 5, 10, 15, 20), (0, 20))
    if options.data:
        for index_name in INDEX_NAMES:
            report_recordings(options.data, index_name)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
