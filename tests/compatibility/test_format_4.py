"""What format 4 added is loaded and continued: detectors, wave model, receipts, cursors, sequence."""

import asyncio
import json
import tomllib
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

from lambwatch.daemon.common.plate_response_cache import load_plate_response
from lambwatch.daemon.config import Config
from lambwatch.daemon.notify.channel import Cursor
from lambwatch.daemon.pipeline.config_snapshot import parse_stored_config
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.pipeline.wave_model_job import WaveModelParameters
from lambwatch.daemon.pipeline.wave_model_manager import decode_stored_model
from lambwatch.daemon.provenance import reproduce
from lambwatch.daemon.safety.stop_reason import StopCause
from lambwatch.daemon.store import Store
from lambwatch.daemon.store.sequence_position import SequencePosition
from lambwatch.drivers.scan_list import read_scan_list
from lambwatch.drivers.waveforms import read_scan
from lambwatch.simulators import SimulatedArray, WaveSimulator
from support.edge import run_test_daemon
from support.lab import open_lab
from support.monitors import FakeClock
from support.mosquitto import find_free_port
from support.notifications import serve_webhook, write_urls
from support.polling import wait_until
from support.releases import (
    STORE_FORMATS,
    find_lost_fields,
    query_column,
    read_settings,
    read_states,
    reload_json,
)

pytestmark = pytest.mark.parametrize(
    "original", [name for name, version in STORE_FORMATS.items() if version >= 4], indirect=True
)


@pytest.fixture
def network_sections(original, workspace, releases_directory, monkeypatch):
    """Return the config of the `network` store, whose simulation is then in the cache."""
    monkeypatch.setenv("CACHE_DIRECTORY", str(releases_directory / "cache"))
    sections = tomllib.loads(Path("network.toml").read_text())
    parameters_json = read_settings(original / "network")["wave-model"]
    specimen, parameters = decode_stored_model(Config.model_validate(sections), parameters_json)
    load_plate_response(specimen, parameters.settings)
    return sections


@pytest.mark.parametrize(
    ("name", "key", "value_type"),
    [
        ("network", "wave-model", WaveModelParameters),
        ("network", "notify-cursors", dict[str, Cursor]),
        ("sequence", "sequence-position", SequencePosition),
    ],
)
def test_stored_setting_loading_keeps_every_field(original, name, key, value_type):
    text = read_settings(original / name)[key]
    assert find_lost_fields(json.loads(text), reload_json(value_type, text)) == []


@pytest.mark.parametrize("name", ["run", "network", "sequence"])
def test_pipeline_old_detector_records_are_loaded_and_not_replaced(original, workspace, name):
    assert query_column(original / name, "SELECT key FROM detector_records WHERE key GLOB '*/confirmation'")
    config = parse_stored_config(read_settings(original / name)["config"])
    with closing(Store(workspace / name, "run")) as store:
        assessor = Pipeline(config, store, FakeClock()).model.assessor
        assert assessor.summarize_baselines()
        assert assessor.take_detector_records() == {}


def test_reproduce_old_wave_model_gives_stored_site_and_size(original, workspace, network_sections):
    expected = read_states(original / "network")[-1]
    with closing(Store(workspace / "network", "run")) as store:
        (crack,) = reproduce(store, expected["seq"]).cracks
    assert crack.name == expected["cracks"][0]["name"]
    assert crack.crack_mm.estimate == pytest.approx(expected["crack_mm"]["estimate"], abs=0.1)


async def test_run_old_network_store_keeps_receipts_wave_model_and_notification_backlog(
    original, workspace, network_sections
):
    address = network_sections["array"]["address"] = f"127.0.0.1:{find_free_port()}"
    headers = {"Authorization": f"Bearer {(workspace / 'scan-token').read_text()}"}

    def post_file(name):
        request = urllib.request.Request(f"http://{address}/scans", Path(name).read_bytes(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    async with serve_webhook() as webhook:
        write_urls(workspace, webhook.url)
        async with run_test_daemon(
            workspace / network_sections.pop("data_dir"), **network_sections
        ) as daemon:
            repeated, new = [await asyncio.to_thread(post_file, f"uploads/{n}.mat") for n in ("last", "next")]
            await wait_until(lambda: webhook.titles)

    last_seq = read_states(original / "network")[-1]["seq"]
    assert (repeated["repeat"], repeated["detail"]) == (True, f"stored as inspection {last_seq}")
    assert not new["repeat"]
    state = daemon.read_inspections()[-1]
    assert (state["state"], [crack["name"] for crack in state["cracks"]]) == ("critical", ["right"])
    assert state["crack_mm"]["estimate"] == pytest.approx(12, abs=0.5)
    sql = "SELECT content FROM editions WHERE kind = 'wave-model'"
    assert query_column(workspace / "network", sql) == query_column(original / "network", sql)
    # The warning was delivered before the webhook failed, and the critical alert was not.
    assert "crack critical" in webhook.titles[0]
    assert "crack warning" not in webhook.payloads[0]["message"]


async def test_run_old_sequence_store_finishes_its_step_and_keeps_its_sweep(original, workspace):
    fatigue = tomllib.loads((workspace / "sequence.toml").read_text())["fatigue"]
    async with open_lab(workspace) as lab:
        lab.data_directory = workspace / "sequence"
        waves = WaveSimulator(lab.specimen, sample_rate_hz=6e6, samples=1000)
        lab.rig_overrides["array"] = SimulatedArray(waves)
        assert (await lab.start_daemon(fatigue=fatigue)).cause is StopCause.SEQUENCE_COMPLETE

    assert {state.state for state in lab.states} == {"healthy"}
    cycle_counts = dict.fromkeys((1, 2, 4), 0)
    for action in lab.read_history("actions"):
        if action["action"] == "block":
            cycle_counts[action["detail"]["step"]] += action["detail"]["cycles"]
    assert cycle_counts == {1: 250, 2: 1, 4: 500}
    sweeps = [read_scan_list(path) for path in sorted(lab.data_directory.glob("sweeps/*/scans.csv"))]
    assert [[entry.load_kn for entry in sweep] for sweep in sweeps] == [[0, 10, 20], [5, 15]]
    assert all(read_scan(entry.files[0]).paths for entry in sweeps[0])


def test_restore_backup_of_old_store_has_its_sweep_files(original, workspace, run_cli):
    def read_sweep_files(data_directory):
        paths = (data_directory / "sweeps").glob("*/*")
        return {path.relative_to(data_directory): path.read_bytes() for path in paths}

    run_cli("backup", "sequence", "--out", "backup.sqlite")
    (workspace / "restored").mkdir()
    run_cli("restore", "restored", "backup.sqlite")
    assert read_sweep_files(workspace / "restored") == read_sweep_files(original / "sequence") != {}
