"""Tests that reading ahead changes no result of `replay` or `reprocess`."""

import logging
import pickle
from concurrent.futures import Future
from dataclasses import replace

import pytest

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.reprocess import read_ahead, recording_replay
from lambwatch.daemon.reprocess.config_overrides import ConfigOverrides
from lambwatch.daemon.reprocess.demodulator import DemodulationWorker, Demodulator
from lambwatch.daemon.reprocess.replay import Recordings, replay_recordings
from lambwatch.daemon.reprocess.runner import reprocess_store
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.errors import FormatError
from support.histories import create_eventful_store, read_stored_results
from support.plate import SimulatedPlate

HISTORY_NAMES = ("state", "indices", "alerts", "forecast")
SCAN_COUNT = 24


class DeferredBatch(Future):
    """A batch that is pending until its result is requested, so that the caller demodulates meanwhile."""

    def __init__(self, compute_results):
        super().__init__()
        self._compute_results = compute_results

    def result(self):
        if not self.done():
            self.set_result(self._compute_results())
        return super().result()


class InProcessWorker:
    """Replaces a child process, with one pending batch at a time."""

    def __init__(self, demodulator, _first_key):
        self._demodulator, self._batch = pickle.loads(pickle.dumps(demodulator)), None

    @property
    def has_capacity(self):
        return self._batch is None or self._batch.done()

    def submit_batch(self, keys, formats):
        self._batch = DeferredBatch(
            lambda: [self._demodulator.demodulate_inspection(key, formats) for key in keys]
        )
        return self._batch

    def close(self):
        if source := getattr(self._demodulator.read_scans, "__self__", None):
            source.close()


@pytest.fixture
def used_results(monkeypatch):
    """Enable reading ahead in any run, and return the list of the results that the pipeline used."""
    results, get_demodulated_scans = [], read_ahead.ReadAhead.get_demodulated_scans

    def record_result(*arguments):
        if result := get_demodulated_scans(*arguments):
            results.append(result)
        return result

    monkeypatch.setattr(read_ahead, "MIN_PARALLEL_DURATION_S", 0)
    monkeypatch.setattr(read_ahead.ReadAhead, "get_demodulated_scans", record_result)
    return results


@pytest.fixture
def scan_list(tmp_path):
    """Two specimens at different frequencies, each with a label, a wrong burst and a wrong frequency."""
    rows = ["file,specimen,crack_mm,time"]
    for specimen, frequency_hz in (("a", 250e3), ("b", 200e3)):
        plate = SimulatedPlate(frequency_hz=frequency_hz)
        for index in range(SCAN_COUNT // 2):
            source = SimulatedPlate(frequency_hz=frequency_hz, cycles=8) if index == 6 else plate
            (scan,) = source.create_inspection(max(index - 4, 0), celsius=20 + index / 10).scans
            name = f"{specimen}{index}.mat"
            write_acellent(tmp_path / name, replace(scan, frequency_hz=300e3) if index == 7 else scan)
            label = {0: 0, 1: 0, 2: 0, 9: 5}.get(index, "")
            rows.append(f"{name},{specimen},{label},2026-01-{index + 1:02}T00:00:00Z")
    (tmp_path / "scans.csv").write_text("\n".join(rows))
    return tmp_path / "scans.csv"


async def replay_scan_list(scan_list, data_directory, process_count, monkeypatch):
    """Return the stored states, indices and raw scans."""
    monkeypatch.setattr(recording_replay, "get_default_process_count", lambda: process_count)
    recordings = Recordings.from_scan_list(scan_list, MonitorConfig())
    async for _ in replay_recordings(recordings, MonitorConfig(), data_directory):
        pass
    return [
        *(read_stored_results(data_directory, name) for name in ("state", "indices")),
        ReadOnlyStore(data_directory).query("SELECT seq, kind, data FROM raws"),
    ]


async def test_replay_with_read_ahead_stores_sequential_results(
    scan_list, tmp_path, used_results, monkeypatch
):
    monkeypatch.setattr(read_ahead, "_Worker", InProcessWorker)
    expected = await replay_scan_list(scan_list, tmp_path / "sequential", 1, monkeypatch)
    assert not used_results
    assert await replay_scan_list(scan_list, tmp_path / "parallel", 2, monkeypatch) == expected
    assert len(used_results) >= 6
    assert "cycles, but the baseline's has" in expected[0][6]["reason"]
    assert "frequency_hz is 300000" in expected[0][7]["reason"]


async def test_replay_corrupt_later_file_stores_earlier_results(
    scan_list, tmp_path, used_results, monkeypatch
):
    monkeypatch.setattr(read_ahead, "_Worker", InProcessWorker)
    (tmp_path / "a8.mat").write_bytes((tmp_path / "a8.mat").read_bytes()[:5000])
    with pytest.raises(FormatError, match=r"a8\.mat.* truncated"):
        await replay_scan_list(scan_list, tmp_path / "data", 2, monkeypatch)
    assert used_results
    assert len(read_stored_results(tmp_path / "data")) == 8


def test_reprocess_with_read_ahead_gives_stored_results(tmp_path, used_results, monkeypatch):
    monkeypatch.setattr(read_ahead, "_Worker", InProcessWorker)
    source = create_eventful_store(tmp_path / "old")
    reprocess_store(source, tmp_path / "new", ConfigOverrides(), process_count=2)
    assert used_results
    for name in HISTORY_NAMES:
        assert read_stored_results(tmp_path / "new", name) == read_stored_results(source, name)


@pytest.mark.parametrize("is_killed", [pytest.param(False, marks=pytest.mark.slow), True])
async def test_replay_with_child_process_stores_sequential_results(
    scan_list, tmp_path, used_results, monkeypatch, is_killed
):
    workers = []

    class StartedWorker(read_ahead._Worker):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            workers.append(self)
            if is_killed:
                self._process.kill()
            self._warm_up.result()

    monkeypatch.setattr(read_ahead, "_Worker", StartedWorker)
    expected = await replay_scan_list(scan_list, tmp_path / "sequential", 1, monkeypatch)
    assert await replay_scan_list(scan_list, tmp_path / "parallel", 2, monkeypatch) == expected
    assert bool(used_results) != is_killed
    assert [worker._process._process.returncode is not None for worker in workers] == [True]


def test_worker_scan_with_warning_is_left_to_parent(monkeypatch):
    scans = SimulatedPlate().create_inspection().scans

    def read_scans(has_warning):
        if has_warning:
            logging.getLogger("lambwatch.drivers").warning("an assumption")
        return scans

    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    results = DemodulationWorker(Demodulator(read_scans)).handle_request(([False, True, False], ()))
    assert [result is None for result in results] == [False, True, False]
