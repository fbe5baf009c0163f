"""Exclusion of counters, time stamps, identifiers and recorded conditions from the indices."""

import numpy as np
import pytest

from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table
from lambwatch.drivers.errors import FormatError
from support.commands import run_lambwatch, run_lambwatch_json

ROW_NUMBERS = np.arange(18)
CRACK_MM = ROW_NUMBERS // 3 * 2.0
MEASURED = (0.02 * CRACK_MM + np.random.default_rng(0).normal(0, 0.004, 18)).round(5)
ELAPSED = np.random.default_rng(1).uniform(0.1, 3, 18).cumsum().round(4)
DRIFT = (40 + ROW_NUMBERS + np.random.default_rng(2).normal(0, 1.5, 18)).round(2)


def write_table(directory, columns, rows=slice(None)):
    columns = {"crack_mm": CRACK_MM} | columns
    lines = [",".join(map(str, row)) for row in zip(*columns.values(), strict=True)]
    (directory / "table.csv").write_text("\n".join([",".join(columns), *lines[rows]]))
    return directory / "table.csv"


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("seq", ROW_NUMBERS + 1),
        ("inspection", ROW_NUMBERS // 3),
        ("index", ROW_NUMBERS),
        ("Sample", ROW_NUMBERS),
        ("Messung", ROW_NUMBERS[::-1]),
        ("N", CRACK_MM**2 * 1234),
        ("tag", ROW_NUMBERS * 7919 % 101),
        ("Stunden", ROW_NUMBERS * 0.25),
        ("Dauer", ELAPSED),
        ("kN_Lastwechsel", ELAPSED.repeat(3)[:18]),
        ("when", [f"2026-01-{day + 1:02} 10:00" for day in ROW_NUMBERS]),
    ],
)
def test_read_index_table_counter_of_any_name_is_excluded(tmp_path, header, values):
    table = read_index_table(write_table(tmp_path, {header: values, "feature": MEASURED}))
    assert (table.index_names, list(table.excluded_columns)) == (("feature",), [header])


@pytest.mark.parametrize(("header", "offset"), [("elapsed_h", 0), ("Zeitpunkt", 46_000), ("utc", 1.8e9)])
def test_read_index_table_time_without_replicates_is_excluded(tmp_path, header, offset):
    path = write_table(tmp_path, {header: ELAPSED + offset, "feature": MEASURED}, slice(None, None, 3))
    assert read_index_table(path).index_names == ("feature",)


@pytest.mark.parametrize("header", ["index_hits", "rmsd_1-4", "Amplitude (mV)", "time of flight"])
def test_read_index_table_integers_with_index_name_are_kept(tmp_path, header):
    assert read_index_table(write_table(tmp_path, {header: (MEASURED * 1000).round()})).index_names == (
        header,
    )


@pytest.mark.parametrize(
    "header", ["humidity", "Air (%RH)", "T2 (°C)", "supplyVoltage", "wind_rms", "Amplitude setting (V)"]
)
def test_read_index_table_recorded_condition_is_excluded(tmp_path, header):
    table = read_index_table(write_table(tmp_path, {header: DRIFT, "feature": MEASURED}))
    assert table.index_names == ("feature",)
    assert table.excluded_columns == {header: "named as a condition or setting"}


@pytest.mark.parametrize(
    ("columns", "expected_indices"),
    [
        ({"Feuchte": DRIFT, "rmsd": MEASURED}, ("rmsd",)),
        ({"index_voltage": DRIFT, "rmsd": MEASURED}, ("index_voltage", "rmsd")),
        ({"feature": DRIFT, "rmsd_temperature_compensated": MEASURED}, ("rmsd_temperature_compensated",)),
        ({"feature_a": DRIFT, "feature_b": MEASURED}, ("feature_a", "feature_b")),
        ({"feature": MEASURED, "amplitude": np.full(18, 50)}, ("feature", "amplitude")),
    ],
)
def test_read_index_table_unknown_name_is_excluded_only_beside_varying_named_index(
    tmp_path, columns, expected_indices
):
    table = read_index_table(write_table(tmp_path, columns))
    assert table.index_names == expected_indices
    assert set(table.excluded_columns) == columns.keys() - set(expected_indices)


def test_read_index_table_indices_of_saved_model_are_kept(tmp_path):
    columns = {"humidity": DRIFT, "feature": MEASURED, "rmsd": MEASURED}
    assert read_index_table(write_table(tmp_path, columns), index_names=columns).index_names == tuple(columns)


def test_read_index_table_only_counters_raises_with_remedy(tmp_path):
    with pytest.raises(FormatError, match=r"'hits' \(integers.*'index_'"):
        read_index_table(write_table(tmp_path, {"hits": ROW_NUMBERS}))


def test_fit_table_with_counter_reports_it_and_sizes_by_index(tmp_path):
    model_path, new_path = tmp_path / "model.json", tmp_path / "new.csv"
    table_path = write_table(tmp_path, {"seq": ROW_NUMBERS + 1, "feature": MEASURED * 100})
    summary = run_lambwatch("fit", table_path, "--out", model_path).stdout
    assert "indices: feature\n  excluded (named as a counter or identifier): seq" in summary
    new_path.write_text("seq,feature\n1,4\n")
    [prediction] = run_lambwatch_json("predict", model_path, new_path)
    assert prediction["crack_mm"]["estimate"] == pytest.approx(2, abs=0.4)
