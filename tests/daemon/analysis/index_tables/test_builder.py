"""Tables of indices from recorded scan lists."""

from dataclasses import replace

import numpy as np

from lambwatch.daemon.analysis.index_tables.builder import IndexTableBuilder, read_inspections_by_load
from lambwatch.daemon.analysis.index_tables.fit_options import FitOptions
from lambwatch.daemon.analysis.index_tables.index_rows import IndexMethod
from lambwatch.daemon.analysis.index_tables.model import TableModel
from lambwatch.daemon.analysis.index_tables.prediction import estimate_states
from lambwatch.models.sizing.metrics import AccuracyMetrics


def test_build_table_full_wave_plate_gives_accurate_sizes(data):
    builder, plate_directory = IndexTableBuilder(IndexMethod()), data / "plate"
    calibration = read_inspections_by_load(plate_directory / "calibration.csv")
    measured_table = builder.build_table("calibration", calibration)
    simulated_table = builder.build_table(
        "simulated", read_inspections_by_load(plate_directory / "simulated.csv")
    )
    growth_table = builder.build_table(
        "growth", read_inspections_by_load(plate_directory / "growth.csv"), calibration
    )
    # The baseline's own scans must have the scatter of new undamaged scans.
    baseline_values = measured_table.values[measured_table.crack_mm == 0]
    assert 0.5 < np.median(baseline_values) / np.median(growth_table.values[:4]) < 2
    true_mm = np.loadtxt(plate_directory / "growth_truth.csv", delimiter=",", skiprows=1)[:, 1]
    model = TableModel.fit(measured_table.with_low_fidelity_rows(simulated_table), FitOptions())
    predictions = estimate_states(model, replace(growth_table, crack_mm=np.full(len(true_mm), np.nan)))
    metrics = AccuracyMetrics.from_estimates(
        [(true_mm[prediction.first_row], prediction.state) for prediction in predictions]
    )
    assert metrics.rmse < 0.5
    assert metrics.coverage > 0.85


def test_build_table_specimen_without_usable_baseline_is_skipped(data, caplog):
    table = IndexTableBuilder(IndexMethod(("janapati",))).build_table(
        "all", read_inspections_by_load(data / "lap_joints" / "all.csv")
    )
    assert sorted(set(table.specimen)) == ["T2", "T3", "T4", "T5", "T6"]
    assert "specimen T1 is skipped: the baseline is refused" in caplog.text
    undamaged_values, cracked_values = table.values[table.crack_mm == 0], table.values[table.crack_mm > 3]
    assert np.nanmedian(undamaged_values) < np.nanmedian(cracked_values) / 2
