"""Tests the blocking API for notebooks."""

import asyncio
import signal
import threading

import numpy as np
import pandas as pd
import pytest

from lambwatch.daemon import notebook
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.export.exporter import ExportOptions, export_store
from lambwatch.daemon.reprocess import recording_replay, replay
from lambwatch.drivers.errors import FormatError
from support.commands import run_lambwatch_json
from support.histories import create_eventful_store, read_stored_results
from support.plate import SimulatedPlate
from support.waveform_files import DRIVE, RATE_HZ, SENSOR


@pytest.fixture(scope="module")
def scan_lists(tmp_path_factory):
    directory, plate = tmp_path_factory.mktemp("lists"), SimulatedPlate()
    calibration = plate.write_scan_list(directory / "calibration.csv", [0, 4, 8])
    return plate.write_scan_list(directory / "new.csv", [0, 6]), calibration


def test_replay_inside_running_loop_matches_command_output(scan_lists, tmp_path):
    async def run_cell():
        return notebook.replay(str(scan_lists[0]), calibration=str(scan_lists[1]), warning_mm=7)

    table = pd.DataFrame(asyncio.run(run_cell()))
    assert table[["file", "state", "label_mm"]].to_numpy().tolist() == [
        ["new0.csv", "healthy", 0],
        ["new1.csv", "detected", 6],
    ]
    output_path = tmp_path / "results.csv"
    states = run_lambwatch_json(
        "replay", scan_lists[0], "--calibration", scan_lists[1], "--warning-mm", 7, "--out", output_path
    )
    assert list(table.crack_high_mm) == [state["crack_mm"]["high"] for state in states]
    saved_table = pd.read_csv(output_path)
    assert list(saved_table) == list(table)
    for name in ("file", "state", "crack_mm", "crack_low_mm", "beyond_calibration", "label_mm"):
        assert list(saved_table[name]) == list(table[name])


def test_replay_export_gives_stored_states(tmp_path):
    directory = create_eventful_store(tmp_path / "data")
    export_store(directory, tmp_path / "out", ExportOptions("csv", ("state",), True, False, 0, None))
    stored_states = {state["seq"]: state["state"] for state in read_stored_results(directory)}
    rows = notebook.replay(tmp_path / "out" / "scans.csv")
    assert len(rows) > 10
    for row in rows:
        assert (row["file"], row["state"]) == (f"scans/{row['seq']:08}-1.mat", stored_states[row["seq"]])


@pytest.mark.parametrize("paths", ["1-4", ["1-4"]])
def test_replay_waveform_options_supply_what_file_lacks(tmp_path, paths):
    np.save(path := tmp_path / "scan.npy", np.c_[SENSOR, DRIVE])
    with pytest.raises(FormatError, match="--drive"):
        notebook.replay(path)
    rows = notebook.replay(path, drive=2, channels=[1], paths=paths, sample_rate_hz=RATE_HZ)
    assert [row["file"] for row in rows] == [path.name]


def test_replay_invalid_option_is_named(scan_lists):
    with pytest.raises(InputError, match="warning_mm"):
        notebook.replay(scan_lists[0], warning_mm=-1)


def test_replay_keyboard_interrupt_stops_reading(scan_lists, monkeypatch):
    read_inspections, interrupt_handled = [], threading.Event()
    read_inspection = recording_replay.read_inspection

    def interrupt_first_read(inspection):
        if not read_inspections:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            interrupt_handled.wait(60)
        read_inspections.append(inspection)
        return read_inspection(inspection)

    class SignallingExecutor(notebook.ThreadPoolExecutor):
        def shutdown(self, *arguments, **options):
            interrupt_handled.set()
            super().shutdown(*arguments, **options)

    monkeypatch.setattr(recording_replay, "read_inspection", interrupt_first_read)
    monkeypatch.setattr(replay, "_BATCH_DURATION_S", 0)
    monkeypatch.setattr(notebook, "ThreadPoolExecutor", SignallingExecutor)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            notebook.replay(scan_lists[1])
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert len(read_inspections) == 1
