"""Tests the accuracy of the default settings on the reference recordings."""

import csv

import pytest

from lambwatch.daemon.config import build_monitor_config
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.reprocess.replay import Recordings, replay_recordings
from lambwatch.models.sizing.metrics import AccuracyMetrics


async def replay_states(scans, **model):
    config = build_monitor_config(model=model)
    return [
        result.state
        async for result in replay_recordings(Recordings.from_scan_list(scans, config), config, None)
    ]


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def pair_with_truth(truth_path, states):
    return [
        (float(row["crack_mm"]), state.crack_mm)
        for row, state in zip(read_rows(truth_path), states, strict=True)
    ]


async def test_replay_acellent_series_meets_accuracy_targets(data):
    size_pairs = {}
    for name in ("fresh", "1_hour", "4_hours", "5_days"):
        directory = data / "acellent" / name
        states = await replay_states(directory / "blind.csv", calibration=directory / "calibration.csv")
        size_pairs[name] = pair_with_truth(directory / "blind_truth.csv", states)
        if name == "fresh":
            assert [state.state == "healthy" for state in states] == [
                size == 0 for size, _ in size_pairs[name]
            ]
    assert AccuracyMetrics.from_estimates(size_pairs["fresh"]).rmse <= 0.07
    assert (
        AccuracyMetrics.from_estimates([pair for series in size_pairs.values() for pair in series]).coverage
        >= 0.8
    )
    assert AccuracyMetrics.from_estimates(size_pairs["5_days"]).mean_width > 0.3


async def test_replay_growing_notch_meets_accuracy_targets(data):
    plate_directory = data / "plate"
    states = await replay_states(
        plate_directory / "growth.csv",
        calibration=plate_directory / "calibration.csv",
        prior=plate_directory / "simulated.csv",
    )
    scores = AccuracyMetrics.from_estimates(pair_with_truth(plate_directory / "growth_truth.csv", states))
    assert scores.rmse <= 0.4
    assert scores.coverage >= 0.88
    assert scores.mean_width <= 1.8
    assert not any(state.faults for state in states)


async def test_replay_sparse_calibration_keeps_interval_coverage(data, tmp_path):
    plate_directory, sparse_calibration = data / "plate", tmp_path / "sparse.csv"
    sparse_rows = [
        row for row in read_rows(plate_directory / "calibration.csv") if float(row["crack_mm"]) not in (2, 8)
    ]
    lines = [f"{plate_directory / row['file']},{row['cycle']},{row['crack_mm']}" for row in sparse_rows]
    sparse_calibration.write_text("\n".join(["file,cycle,crack_mm", *lines]))
    states = await replay_states(
        plate_directory / "growth.csv",
        calibration=sparse_calibration,
        prior=plate_directory / "simulated.csv",
    )
    assert (
        AccuracyMetrics.from_estimates(pair_with_truth(plate_directory / "growth_truth.csv", states)).coverage
        >= 0.92
    )


async def test_replay_environmental_variation_stays_healthy(data):
    plate_directory = data / "plate"
    states = await replay_states(
        plate_directory / "weather.csv",
        calibration=plate_directory / "calibration.csv",
        prior=plate_directory / "simulated.csv",
    )
    assert {(state.state, state.crack_mm.low) for state in states} == {("healthy", 0)}
    uncalibrated_states = await replay_states(plate_directory / "weather.csv")
    assert [state.state for state in uncalibrated_states] == ["learning"] + ["healthy"] * 15


async def test_replay_lap_joints_leave_one_out_meets_accuracy_targets(data, caplog):
    joint_directory, size_pairs = data / "lap_joints", []
    truth = {
        (row["specimen"], int(row["cycle"])): float(row["crack_mm"] or 0)
        for row in read_rows(joint_directory / "all.csv")
    }
    for name in ("T2", "T3", "T4", "T5", "T6"):
        states = await replay_states(
            joint_directory / f"{name}.csv", prior=joint_directory / f"without_{name}.csv"
        )
        cracked_states = [state for state in states if truth[name, state.cycle]]
        assert "healthy" not in {state.state for state in cracked_states}
        size_pairs += [(truth[name, state.cycle], state.crack_mm) for state in cracked_states]
    assert AccuracyMetrics.from_estimates(size_pairs).rmse <= 1.0
    assert AccuracyMetrics.from_estimates(size_pairs).coverage >= 0.85
    assert "specimen T1 is skipped: the baseline is refused: no arrival" in caplog.text
    with pytest.raises(InputError, match="T1: the baseline is refused: no arrival"):
        await replay_states(joint_directory / "T1.csv")
