"""The commands `indices`, `fit`, `predict` and `advise`."""

import json
import re

import pytest
from typer.testing import CliRunner

from lambwatch.daemon.analysis.index_tables.csv_io import read_index_table, write_index_table
from lambwatch.daemon.analysis.index_tables.table import IndexTable
from lambwatch.daemon.cli import app
from lambwatch.daemon.errors import DaemonError
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.errors import DriverError
from lambwatch.simulators import Specimen, WaveSimulator
from support.commands import run_lambwatch_expecting_error
from support.index_families import TableFamily, generate_tables


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a command in this process, which avoids repeating the imports."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)

    def run_command(command_line):
        result = CliRunner().invoke(app, command_line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        if "--json" in command_line:
            return [json.loads(line) for line in result.stdout.splitlines()]
        return result.stdout

    return run_command


@pytest.fixture
def new_table(tmp_path):
    """Write high.csv, low.csv and new.csv, with mathtext and CJK index names. Return the last table."""
    training_table, new_table = generate_tables(TableFamily(index_count=2), 0, test_row_count=3)
    is_simulated = training_table.is_low_fidelity
    tables = {
        "high": training_table.take(~is_simulated),
        "low": training_table.take(is_simulated),
        "new": new_table,
    }
    for name, table in tables.items():
        renamed_table = IndexTable.from_columns(
            name, (r"$\oops{$", "指数"), table.values, crack_mm=table.crack_mm
        )
        write_index_table(tmp_path / f"{name}.csv", renamed_table)
    return new_table


def test_fit_saved_model_supports_predict_and_advise(run_command, new_table, tmp_path):
    summary = run_command("fit high.csv --low low.csv --out m.json --plot fit.png")
    assert "low-fidelity data: 11 rows" in summary
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")

    predictions = run_command("predict m.json new.csv --json --plot new.svg")
    sizes_mm = [prediction["crack_mm"]["estimate"] for prediction in predictions]
    assert sizes_mm == pytest.approx(new_table.crack_mm, abs=1.5)
    assert r"$\oops{$" in (tmp_path / "new.svg").read_text()

    inside_result, outside_result = run_command(f"predict m.json --at {new_table.crack_mm[0]},30 --json")
    interval = inside_result["indices"]["指数"]
    assert interval["low"] < new_table.values[0, 1] < interval["high"]
    assert (inside_result["outside"], outside_result["outside"]) == (False, True)

    assert [result["action"] for result in run_command("advise m.json --json")] == ["simulate", "measure"]

    (tmp_path / "outliers.csv").write_text("$\\oops{$,指数\n2,2\n-5,-5\n")
    above_range_line, unexplained_line = run_command("predict m.json outliers.csv").splitlines()
    assert "at least" in above_range_line
    assert "no state fits" in unexplained_line


@pytest.mark.usefixtures("new_table")
def test_commands_invalid_options_raise_and_write_nothing(run_command, tmp_path):
    run_command("fit high.csv --out m.json --model paper")
    for command_line, expected_message in {
        "fit high.csv --out high.csv": "would be overwritten",
        "fit high.csv --out x.json --plot x.bmp": "must end in",
        "fit high.csv --out x.json --noise-floor-factor 2": "belongs to --model paper",
        "fit high.csv --out x.json --target load_kn": "no high-fidelity row has both a load_kn",
        "predict m.json": "either a table",
        "predict m.json --at nan": "numbers with commas",
        "predict m.json --at 2:10": "takes CRACK_MM",
        "predict m.json --at 900": "crack_mm must be from 0 to",
        "advise m.json --criterion l2": "--reference",
        "indices s.csv --out t.csv --reconstruct 1": "needs --raw",
    }.items():
        with pytest.raises((DaemonError, DriverError), match=expected_message):
            run_command(command_line)
    assert not (tmp_path / "x.json").exists()
    assert "not a model" in run_lambwatch_expecting_error("predict", tmp_path / "high.csv", "--at", "1")


def test_indices_load_sweep_gives_table_that_estimates_load(run_command, tmp_path):
    specimen = Specimen(3)
    simulator = WaveSimulator(specimen, 3)
    # The calibration sweeps the load within one cycle, and its unloaded scans are not the first.
    for name, loads_kn in (("calibration", [10, 10, 0, 0, 20, 20]), ("unlabelled", [4, 16])):
        lines = ["file,cycle,load_kn"]
        for number, load_kn in enumerate(loads_kn):
            specimen.load_kn = load_kn
            write_acellent(tmp_path / f"{name}{number}.mat", simulator.scan())
            lines.append(f"{name}{number}.mat," + (f"0,{load_kn}" if name == "calibration" else ","))
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    header = "path,actuator_microstrain_per_kn,sensor_microstrain_per_kn,path_microstrain_per_kn,length_mm\n"
    (tmp_path / "strains.csv").write_text(
        header + "".join(f"{path},38,38,38,160\n" for path in simulator.paths)
    )
    output = run_command(
        "indices calibration.csv --raw --reconstruct 2 --strains strains.csv --out training.csv"
    )
    # The simulator delays S0 by three times the strain, at about 5.3 mm/us.
    assert float(re.search(r"A \+ B = \S+ K_phase = (\S+)", output)[1]) == pytest.approx(3 / 5.3, rel=0.3)

    run_command("indices calibration.csv --raw --reconstruct 2 --out training.csv")
    table = read_index_table(tmp_path / "training.csv")
    assert table.load_kn[table.is_low_fidelity].tolist() == list(range(0, 21, 2))

    run_command("indices unlabelled.csv --raw --first-arrival --baseline calibration.csv --out new.csv")
    run_command("fit training.csv --out m.json")
    predictions = run_command("predict m.json new.csv --json")
    assert [prediction["load_kn"]["estimate"] for prediction in predictions] == pytest.approx([4, 16], abs=1)
