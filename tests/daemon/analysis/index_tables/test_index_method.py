"""The `_method` column, which prevents mixing indices that were computed with different options."""

import pytest

from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.simulators import Specimen, WaveSimulator
from support.commands import run_lambwatch, run_lambwatch_expecting_error, run_lambwatch_json


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds `raw.csv`, with reconstructed rows, and `compensated.csv`, both from the same scans."""
    directory, specimen, rows = tmp_path_factory.mktemp("indices"), Specimen(0), ["file,load_kn"]
    simulator = WaveSimulator(specimen, sample_rate_hz=6e6, samples=1000)
    for index, specimen.load_kn in enumerate([0, 0, 0, 5, 5, 10, 10, 15, 15]):
        write_acellent(directory / f"{index}.mat", simulator.scan())
        rows.append(f"{index}.mat,{specimen.load_kn}")
    (directory / "scans.csv").write_text("\n".join(rows))
    for options in ("--out raw.csv --raw --reconstruct 2", "--out compensated.csv"):
        result = run_lambwatch("indices", "scans.csv", *options.split(), cwd=directory)
        assert result.returncode == 0, result.stderr
    return directory


def read_lines(path):
    return path.read_text(encoding="utf-8-sig").splitlines()


def test_predict_table_of_other_method_is_refused(directory):
    run_lambwatch_json("fit", directory / "raw.csv", "--out", directory / "model.json")
    message = run_lambwatch_expecting_error(
        "predict", directory / "model.json", directory / "compensated.csv"
    )
    assert "its indices are 'compensated', but the model was fitted to 'raw first-arrival'" in message


def test_fit_rows_of_two_methods_is_refused(directory):
    *lines, last_line = read_lines(directory / "compensated.csv")
    (directory / "mixed.csv").write_text("\n".join([*lines, last_line.replace("compensated", "raw")]))
    message = run_lambwatch_expecting_error("fit", directory / "mixed.csv", "--out", directory / "mixed.json")
    assert "_method has both 'compensated' and 'raw'" in message


def test_evaluate_reconstructed_rows_do_not_change_scores(directory):
    lines = read_lines(directory / "raw.csv")
    measured_lines = [line for line in lines if "reconstructed" not in line]
    assert len(measured_lines) < len(lines)
    (directory / "measured.csv").write_text("\n".join(measured_lines))
    assert run_lambwatch_json("evaluate", directory / "raw.csv") == run_lambwatch_json(
        "evaluate", directory / "measured.csv"
    )
