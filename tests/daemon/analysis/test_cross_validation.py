from support.commands import run_lambwatch, run_lambwatch_expecting_error, run_lambwatch_json
from support.plate import SimulatedPlate


def test_evaluate_one_specimen_holds_out_states(tmp_path):
    scans = SimulatedPlate().write_scan_list(tmp_path / "scans.csv", [0, 0, 2, 4, 4, 6, 8, 10])
    (scores,) = run_lambwatch_json("evaluate", scans)
    assert (scores["count"], scores["unsized"]) == (6, 0)
    # The RMSE would be near 0 if a held-out state or its repeat stayed in the training data.
    assert 0.02 < scores["rmse"] < 1
    assert scores["r2"] > 0.9


def test_evaluate_several_specimens_holds_out_specimens(data):
    result = run_lambwatch("evaluate", data / "lap_joints" / "all.csv")
    specimens = [line.split()[0] for line in result.stdout.splitlines()[1:]]
    assert specimens == ["T2", "T3", "T4", "T5", "T6", "all"]
    assert "T1 is skipped" in result.stderr


def test_evaluate_index_table_holds_out_interior_states(tmp_path):
    rows = [f"{size},{0.1 * size + 0.002 * (index % 3)}" for index, size in enumerate([*range(8)] * 3)]
    (tmp_path / "t.csv").write_text("\n".join(["crack_mm,rmsd", *rows]))
    assert run_lambwatch_json("evaluate", tmp_path / "t.csv")[0]["r2"] > 0.9
    states = [
        line.split()[0] for line in run_lambwatch("evaluate", tmp_path / "t.csv").stdout.splitlines()[1:]
    ]
    assert states == ["1", "2", "3", "4", "5", "6", "all"]


def test_evaluate_one_cracked_state_exits_2(tmp_path):
    assert "two cracked states" in run_lambwatch_expecting_error(
        "evaluate", SimulatedPlate().write_scan_list(tmp_path / "s.csv", [0, 3])
    )
