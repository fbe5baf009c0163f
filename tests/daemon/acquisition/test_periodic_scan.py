import asyncio
import itertools
import os
import socket

import pytest

from lambwatch.daemon.errors import InputError
from lambwatch.daemon.safety import load_stability
from lambwatch.drivers.acellent_writer import write_acellent
from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.frame import Block
from lambwatch.drivers.instron import InstronFrame
from lambwatch.simulators.wire.server import serve_on_loopback


async def wait_for_states(lab, count=3):
    """Wait for `count` more states and return the last. By default, its inspection starts after this call."""
    expected_count = len(lab.states) + count
    await lab.wait_until(lambda: len(lab.states) >= expected_count)
    return lab.states[-1]


def use_file_backed_array(lab, directory):
    lab.rig_overrides = {}
    lab.config_sections["array"] = {
        "backend": "acellent",
        "folder": directory,
        "settle_s": 0.01,
        "patience_s": 0.05,
    }


async def test_observed_cycling_frame_gives_cycle_without_load_and_receives_no_writes(lab):
    other_client = InstronFrame(lab.config.frame.link, pace_s=0.002, counter_wait_s=0)
    await other_client.connect()
    await other_client.arm()
    await other_client.ramp(5, 0.001)
    lab.start_daemon(arm=False, limits={"max_load_kn": 20.5})
    assert (await wait_for_states(lab)).load_kn == pytest.approx(5)
    await other_client.cycle(Block(10**8, 1, 5))
    await other_client.close()
    write_commands = lab.get_write_commands()
    first_state = await wait_for_states(lab)
    assert first_state.load_kn is None
    assert (await wait_for_states(lab)).cycle > first_state.cycle
    lab.frame.actuator.motion.amplitude_kn = 7
    await lab.wait_until(lambda: "equipment:limits" in lab.read_raised_alarms())
    with pytest.raises(InputError, match="nothing was sent"):
        await lab.send_command("stop")
    await lab.stop_daemon()
    assert lab.get_write_commands() == write_commands
    assert lab.is_cycling


async def test_scans_with_unreachable_frame_continue_until_it_connects(lab):
    with socket.socket() as reserved_socket:
        reserved_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved_socket.bind(("127.0.0.1", 0))
        port = reserved_socket.getsockname()[1]
        lab.start_daemon(arm=False, frame={"address": f"127.0.0.1:{port}"})
        assert (await wait_for_states(lab)).cycle is None
        await lab.wait_until(lambda: "equipment:frame" in lab.read_raised_alarms())
        async with serve_on_loopback(lab.frame, port):
            await lab.wait_until(lambda: lab.states[-1].cycle == 0)
            await lab.stop_daemon()
    events = [alert["event"] for alert in lab.read_history("alerts") if alert["alarm"] == "equipment:frame"]
    assert events == ["raised", "cleared"]


async def test_export_gives_load_only_while_rows_are_constant(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(load_stability, "_EXPORT_LAG_S", 0.3)
    export_path, amplitude_kn = tmp_path / "test.csv", 3
    export_path.write_text("Total Time (s),Total Cycles,Load (kN)\n")

    async def append_rows():
        for time_s in itertools.count(step=2):
            with export_path.open("a") as file:
                file.write(f"{time_s}.0,70,{8 + amplitude_kn}.0\n{time_s + 1}.0,70,{8 - amplitude_kn}.0\n")
            await asyncio.sleep(0.005)

    writer_task = asyncio.create_task(append_rows())
    lab.config_sections["frame"] = {"backend": "export", "file": export_path}
    lab.start_daemon(arm=False)
    await lab.wait_until(lambda: sum(state.cycle == 70 for state in lab.states) > 5)
    assert {state.load_kn for state in lab.states} == {None}
    amplitude_kn = 0
    await lab.wait_until(lambda: lab.states[-1].load_kn == 8)
    writer_task.cancel()


async def test_export_with_ambiguous_load_column_is_rejected_at_start(lab, tmp_path):
    export_path = tmp_path / "test.csv"
    export_path.write_text("Time (s),Load (kN),Force (kN)\n0.0,1.0,2.0\n0.1,1.0,2.0\n")
    lab.config_sections["frame"] = {"backend": "export", "file": export_path}
    with pytest.raises(FormatError, match="Force"):
        await lab.start_daemon(arm=False)


async def test_scan_files_across_restarts_are_read_once_and_old_file_has_no_cycle(lab, tmp_path):
    use_file_backed_array(lab, tmp_path)
    write_acellent(tmp_path / "1.mat", lab.array.simulator.scan())
    os.utime(tmp_path / "1.mat", (1e9, 1e9))
    (tmp_path / "2.mat").write_bytes(b"not a scan")
    lab.start_daemon(arm=False, programme={"interval_s": 3600.0})
    await wait_for_states(lab, 2)
    await lab.stop_daemon()
    write_acellent(tmp_path / "3.mat", lab.array.simulator.scan())
    lab.start_daemon(arm=False)
    await wait_for_states(lab, 1)
    await lab.stop_daemon()
    states_and_cycles = [(state["state"], state["cycle"]) for state in lab.read_history("state")]
    assert states_and_cycles == [("learning", None), ("unknown", 0), ("learning", 0)]
    old_time, *new_times = [state["time"] for state in lab.read_history("state")]
    assert old_time == "2001-09-09T01:46:40.000Z" < min(new_times)


async def test_armed_inspection_skips_files_saved_before_load_hold(lab, tmp_path, caplog):
    caplog.set_level("INFO", "lambwatch")
    use_file_backed_array(lab, tmp_path)
    lab.specimen.temperature_c = 50
    write_acellent(tmp_path / "early.mat", lab.array.simulator.scan())
    lab.specimen.temperature_c = 20
    lab.start_daemon()
    await lab.wait_until(lambda: "saved before the load had settled" in caplog.text)
    write_acellent(tmp_path / "late.mat", lab.array.simulator.scan())
    state = await wait_for_states(lab, 1)
    assert (state.temperature_c, state.load_kn) == pytest.approx((20, 11), abs=1)
