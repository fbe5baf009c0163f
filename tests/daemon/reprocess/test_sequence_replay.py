"""Tests that the forecasts of a reprocessed armed test follow its load sequence."""

import asyncio

import pytest

from lambwatch.daemon.config.fatigue import FatigueConfig
from lambwatch.daemon.pipeline import forecast_state
from lambwatch.daemon.pipeline.config_snapshot import serialize_config
from lambwatch.daemon.pipeline.forecaster import Forecaster
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.runner import reprocess_store
from lambwatch.daemon.reprocess.sequence_replay import SequenceReplay
from lambwatch.daemon.rig.simulator_config import write_prior
from lambwatch.daemon.store.sequence_position import SequencePosition
from support.histories import read_stored_results
from support.lab import open_lab

SEQUENCE = [
    {"cycles": 1000, "amplitude_kn": 4.0},
    {"cycles": 1, "amplitude_kn": 10.5},
    {"hold_s": 0.001},
    {"cycles": 200, "amplitude_kn": 4.0},
]


@pytest.fixture(autouse=True)
def forecast_every_inspection(monkeypatch):
    """Remove the rate limit, which depends on the machine's speed, and forecast from a little growth."""
    monkeypatch.setattr(forecast_state, "compute_size_sd_mm", lambda size: 0.05)
    monkeypatch.setattr(Forecaster, "_acquire_token", lambda *_: True)


@pytest.mark.slow
async def test_reprocess_after_overload_repeats_forecasts_without_life_alarm(tmp_path):
    async with open_lab(tmp_path, speed=20_000) as lab:

        def grow_crack(phase):
            if phase == "cycling":
                lab.specimen.crack_mm = 1.5 + lab.specimen.cycle / 1000

        lab.on_phase = grow_crack
        stop = await lab.start_daemon(
            fatigue={"sequence": SEQUENCE, "passes": 3, "block_cycles": 500, "least_block_cycles": 500},
            model={"prior": write_prior(tmp_path / "rig.toml", 0)},
            forecast={"alert_cycles": 20},
        )
    assert stop.is_planned
    for source, output in (("data", "first"), ("first", "second")):
        await asyncio.to_thread(reprocess_store, tmp_path / source, tmp_path / output, ConfigOverrides())
    stored, *reprocessed = (
        [(item["seq"], item["cycles_left"]) for item in read_stored_results(tmp_path / name, "forecast")]
        for name in ("data", "first", "second")
    )
    assert sum(cycles_left is not None for _, cycles_left in stored) >= 5
    for name in ("data", "first"):
        assert "forecast" not in {alert["kind"] for alert in read_stored_results(tmp_path / name, "alerts")}
    assert reprocessed == [stored, stored]


def test_sequence_replay_counts_cycles_of_interrupted_block_after_hold():
    fatigue = FatigueConfig(mean_kn=11, amplitude_kn=9, frequency_hz=5, sequence=SEQUENCE)
    replay, loads = SequenceReplay(), {"mean_kn": 11, "amplitude_kn": 4, "frequency_hz": 5}
    for action, detail in [
        ("arm", {}),
        ("hold", {"step": 3, "pass_number": 2}),
        ("block", {"step": 4, "pass_number": 2, "cycle": 0, "cycles": 100, **loads}),
        ("block", {"step": 4, "pass_number": 2, "cycle": 100, "cycles": 100, **loads}),
        ("block interrupted", {"cycle": 100, "cycles": 30}),
    ]:
        replay.add_action(action, detail, fatigue)
    record = replay.add_to_record(InspectionRecord(()), fatigue)
    position = SequencePosition.from_settings(record.settings)
    assert (position.pass_index, position.step_index, position.completed_cycles) == (1, 3, 130)
    assert record.peaks_kn == (15, 7)
    replay.add_action("test ended", {}, fatigue)
    assert not replay.add_to_record(InspectionRecord(()), fatigue).settings


async def test_overrides_with_deleted_sequence_table_warn(tmp_path, caplog):
    (table := tmp_path / "steps.csv").write_text("cycles,amplitude_kn\n100,4\n")
    async with open_lab(tmp_path) as lab:
        lab.update_config(fatigue={"sequence": [{"table": table}]})
        snapshot = serialize_config(lab.config)
    assert len(ConfigOverrides().apply_to_snapshot(snapshot)[1].fatigue.steps) == 1
    table.unlink()
    assert not hasattr(ConfigOverrides().apply_to_snapshot(snapshot)[1], "fatigue")
    assert "steps.csv" in caplog.text
