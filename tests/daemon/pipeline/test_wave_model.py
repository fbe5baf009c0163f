"""Tests how the wave model is built, stored and used. The accuracy of its sizes is tested with the models."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

from lambwatch.daemon.analysis.planning.layout_file import LayoutFile
from lambwatch.daemon.analysis.planning.prior import write_priors
from lambwatch.daemon.common import plate_response_cache
from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.config.layout import LayoutConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.notebook import replay
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.provenance import reproduce
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.runner import reprocess_store
from lambwatch.daemon.runtime.lifecycle import start_monitor
from lambwatch.daemon.runtime.wave_model_builder import run_wave_model_builder
from lambwatch.daemon.store import Store
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.models.localization import result as localization_result
from support.histories import read_stored_results
from support.monitors import FakeClock
from support.polling import wait_until
from support.simulated_coupon import LAYOUT, create_coupon_record, get_coupon_response

CONFIG = MonitorConfig(layout=LAYOUT, baseline={"inspections": 3})


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Return an empty cache. A simulation in this process reuses the response that generates the scans."""

    def get_response(specimen, settings, *_):
        assert (specimen, settings) == (get_coupon_response().specimen, get_coupon_response().settings)
        return get_coupon_response()

    monkeypatch.setenv("CACHE_DIRECTORY", str(tmp_path / "cache"))
    monkeypatch.setattr(plate_response_cache, "simulate_plate", get_response)
    return tmp_path / "cache"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def store(tmp_path):
    with closing(Store(tmp_path / "data", "run", create=True)) as store:
        yield store


def train_pipeline(store, rng, config=CONFIG):
    pipeline = Pipeline(config, store, FakeClock())
    for _ in range(3):
        assert pipeline.create_wave_model_job() is None
        assert pipeline.process_and_commit(create_coupon_record(rng)[0]).state.cracks == ()
    return pipeline


def write_replay_inputs(directory, records, layout=LAYOUT):
    def format_value(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {format_value(item)}" for key, item in value.items()) + "}"
        return f"[{', '.join(map(format_value, value))}]" if isinstance(value, list) else json.dumps(value)

    for index, record in enumerate(records):
        write_acellent(directory / f"{index}.mat", record.scans[0])
    (directory / "scans.csv").write_text(
        "file\n" + "".join(f"{index}.mat\n" for index in range(len(records)))
    )
    (directory / "layout.toml").write_text(f"layout = {format_value(layout)}")
    return directory / "scans.csv", directory / "layout.toml"


def test_pipeline_wave_model_sizes_crack_once_built_and_is_reproducible(
    store, rng, tmp_path, cache_directory
):
    pipeline = train_pipeline(store, rng)
    record, true_mm = create_coupon_record(rng, 7, site_index=1)
    job, result = pipeline.create_wave_model_job(), pipeline.process_and_commit(record)
    assert (result.state.state, result.state.crack_mm, result.is_wave_model_pending) == (
        "detected",
        None,
        True,
    )
    assert "is being built" in result.state.reason

    pipeline.wave_model.apply_model(job.build_model())
    state = pipeline.process_and_commit(record).state
    (crack,) = state.cracks
    assert (state.state, crack.name, crack.crack_mm) == ("warning", "right", state.crack_mm)
    assert state.crack_mm.low < true_mm < state.crack_mm.high
    assert state.change.location_mm == pytest.approx((70 - true_mm, 85), abs=1)

    pipeline = Pipeline(CONFIG, store, FakeClock())
    result = pipeline.process_and_commit(record)
    assert (result.state.cracks, result.is_wave_model_pending) == (state.cracks, False)
    assert "at site right" in result.alerts[0].reason

    shutil.rmtree(cache_directory)
    assert Pipeline(CONFIG, store, FakeClock()).wave_model.is_pending
    assert [reproduce(store, state.seq + offset).cracks for offset in (-1, 0)] == [None, state.cracks]
    reprocess_store(store.data_directory, tmp_path / "output", ConfigOverrides())
    assert read_stored_results(tmp_path / "output") == read_stored_results(store.data_directory)

    pipeline.model.reset_baseline("repaired")
    for _ in range(3):
        pipeline.process_and_commit(create_coupon_record(rng)[0])
    assert pipeline.create_wave_model_job().key != job.key


def test_pipeline_lasting_surface_change_raises_change_alarm_and_no_crack_alarm(store, rng, monkeypatch):
    pipeline = train_pipeline(store, rng)
    pipeline.wave_model.apply_model(pipeline.create_wave_model_job().build_model())
    monkeypatch.setattr(localization_result, "_select_explanation", lambda *_: "surface")

    states = [pipeline.process_and_commit(create_coupon_record(rng, 7)[0]).state for _ in range(12)]

    assert {(state.state, state.alarm) for state in states} == {("unknown", None)}
    assert pipeline.alarms.is_active("data:change")


def test_prepare_inspection_unchanged_baseline_does_not_serialize_layout(store, rng, monkeypatch):
    pipeline = train_pipeline(store, rng)
    key = pipeline.create_wave_model_job().key
    monkeypatch.setattr(LayoutConfig, "model_dump_json", None)
    assert pipeline.process_and_commit(create_coupon_record(rng)[0]).is_wave_model_pending
    assert pipeline.create_wave_model_job().key == key


def test_create_job_rig_config_gives_solver_settings_of_daemon_and_prior_up_to_20_mm(store, rng, tmp_path):
    _, config_path = write_replay_inputs(tmp_path, [])
    # The record length differs from the scans' 200 us only after the third digit.
    config_path.write_text(
        f'{config_path.read_text()}\ndata_dir = "data"\n[array]\nbackend = "plugin"\nname = "example"\n'
        "actuators = [1]\nsensors = [3]\nfrequency_hz = 100e3\nsample_rate_hz = 24e6\npoints = 4801\n"
    )
    job = LayoutFile.read(config_path).create_job(100e3)
    response = train_pipeline(store, rng).create_wave_model_job().build_model().response
    assert (job.specimen, job.settings) == (response.specimen, response.settings)
    assert [prior.max_crack_mm for prior in write_priors(tmp_path, job, response)] == [20, 20]


def test_replay_layout_sizes_first_inspection_after_baseline(rng, tmp_path):
    records, sizes_mm = zip(*(create_coupon_record(rng, crack_mm) for crack_mm in (0, 12)), strict=True)
    scan_list, layout_path = write_replay_inputs(tmp_path, records)
    rows = replay(scan_list, layout=layout_path)
    assert [row["state"] for row in rows] == ["learning", "critical"]
    assert rows[1]["crack_mm"] == pytest.approx(sizes_mm[1], abs=0.5)


def test_replay_layout_without_a_scanned_pzt_is_an_input_error(rng, tmp_path):
    layout = LAYOUT | {"pzt_mm": {name: LAYOUT["pzt_mm"][name] for name in "123"}}
    scan_list, layout_path = write_replay_inputs(tmp_path, [create_coupon_record(rng)[0]] * 2, layout)
    with pytest.raises(InputError, match=r"path 1-4 does not join PZTs of layout\.pzt_mm \(1, 2, 3\)"):
        replay(scan_list, layout=layout_path)


@pytest.mark.parametrize(
    ("thickness_mm", "expected_alarms"),
    [pytest.param(3.0, [], marks=pytest.mark.slow), (30.0, ["equipment:wave-model"])],
)
async def test_wave_model_builder_child_process_ends_pending_state(store, rng, thickness_mm, expected_alarms):
    config = MonitorConfig(layout=LAYOUT | {"thickness_mm": thickness_mm}, baseline={"inspections": 3})
    pipeline = train_pipeline(store, rng, config)
    async with start_monitor(pipeline, publish=False) as monitor, run_wave_model_builder(monitor):
        await wait_until(lambda: not pipeline.wave_model.is_pending)
        result = await monitor.inspections.process_inspection(create_coupon_record(rng, 7)[0])
        assert [alarm.alarm for alarm in monitor.status.active_alarms] == expected_alarms
    assert [crack.name for crack in result.state.cracks] == ([] if expected_alarms else ["left"])
