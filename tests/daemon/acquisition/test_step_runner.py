"""Load sequences through the real Instron driver, verified from the cycles that the specimen received."""

import asyncio
import sys
from itertools import groupby

import pytest

from lambwatch.daemon import service
from lambwatch.daemon.acquisition import load_sweep
from lambwatch.daemon.alarms.classification import Classification, classify_state
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.messages.core import IntervalEstimate
from lambwatch.daemon.pipeline import processor
from lambwatch.daemon.rig.simulator_config import write_config
from lambwatch.daemon.safety.stop_reason import StopCause
from lambwatch.daemon.store.acquisition_progress import StoredCycleCount
from lambwatch.daemon.store.read_only import ReadOnlyStore
from lambwatch.daemon.store.sequence_position import SequencePosition
from lambwatch.drivers.scan_list import read_scan_list
from lambwatch.models.intervals import Interval
from support.lab import START_BLOCK_COMMAND
from support.polling import wait_until

SELF_TEST_AMPLITUDE_KN = 1.8
OVERLOAD = {"cycles": 1, "amplitude_kn": 10.5}
SEQUENCE = [{"cycles": 250}, OVERLOAD, {"cycles": 150, "mean_kn": 9.0, "amplitude_kn": 4.0}]
ONE_PASS = [(250, 11, 9), (1, 11, 10.5), (150, 9, 4)]


def record_applied_cycles(specimen):
    """Return a function that lists (cycles, mean_kn, amplitude_kn) so far, without the self-tests."""
    calls, apply_cycles = [], specimen.apply_cycles

    def apply_and_record_cycles(cycles, mean_kn, amplitude_kn):
        apply_cycles(cycles, mean_kn, amplitude_kn)
        if cycles and round(amplitude_kn, 3) != SELF_TEST_AMPLITUDE_KN:
            calls.append((cycles, round(mean_kn, 3), round(amplitude_kn, 3)))

    specimen.apply_cycles = apply_and_record_cycles
    return lambda: merge_equal_loads(calls)


def merge_equal_loads(blocks):
    return [(sum(block[0] for block in run), *load) for load, run in groupby(blocks, lambda block: block[1:])]


def read_details(lab, action_name):
    return [action["detail"] for action in lab.read_history("actions") if action["action"] == action_name]


def read_completed_blocks(lab):
    completed_cycles = {
        detail["cycle"]: detail["cycles"] for detail in read_details(lab, "block interrupted")
    }
    return merge_equal_loads(
        (completed_cycles.get(block["cycle"], block["cycles"]), block["mean_kn"], block["amplitude_kn"])
        for block in read_details(lab, "block")
    )


async def test_sequence_stopped_in_mid_block_resumes_and_runs_in_order(lab):
    list_applied_cycles, actuator = record_applied_cycles(lab.specimen), lab.frame.actuator
    start_wave = actuator.cycle

    def start_wave_and_stop_in_step_3(amplitude_kn, frequency_hz, max_cycles):
        is_stalled = round(amplitude_kn) == 4
        # In step 3, the wave stays in its 61st cycle however late the stop arrives.
        start_wave(amplitude_kn, 1e-9 if is_stalled else frequency_hz, max_cycles)
        if is_stalled:
            actuator._motion_start_s -= 60.1 / 1e-9 / actuator.speed
            lab.daemon_task.cancel()

    actuator.cycle = start_wave_and_stop_in_step_3
    await lab.start_daemon(fatigue={"sequence": SEQUENCE, "passes": 2})
    assert list_applied_cycles() == [*ONE_PASS[:2], (60, 9, 4)]
    actuator.cycle = start_wave

    with pytest.raises(InputError, match=r"has changed since the test stopped at step 3 of pass 1"):
        await lab.start_daemon(fatigue={"sequence": SEQUENCE[1:]})
    stop = await lab.start_daemon(fatigue={"sequence": SEQUENCE})
    assert (stop.cause, lab.specimen.load_kn) == (StopCause.SEQUENCE_COMPLETE, 0)
    assert list_applied_cycles() == read_completed_blocks(lab) == 2 * ONE_PASS
    lab.assert_safe()
    with pytest.raises(InputError, match="its sequence is complete"):
        await lab.start_daemon()


async def test_hold_and_sweep_run_at_their_loads_and_save_scan_list(lab):
    hold_loads_kn = []

    def skip_hold(phase):
        if phase == "holding":
            hold_loads_kn.append(lab.specimen.load_kn)
            asyncio.get_running_loop().call_soon(setattr, lab.clock, "offset_s", 5.0)

    lab.on_phase = skip_hold
    sequence = [{"hold_s": 5.0, "load_kn": 15.0}, {"scan_at_kn": [0.0, 10.0, 20.0], "scans": 2}]
    assert (await lab.start_daemon(fatigue={"sequence": sequence, "passes": 1})).is_planned
    assert hold_loads_kn == [pytest.approx(15)]
    (sweep,) = read_details(lab, "load sweep")
    assert (sweep["loads_kn"], sweep["opening_load_kn"], sweep["error"]) == ([0, 10, 20], None, None)
    assert [entry.load_kn for entry in read_scan_list(sweep["scan_list"])] == [0, 0, 10, 10, 20, 20]
    assert all(state.load_kn == pytest.approx(11) for state in lab.states)
    assert not lab.read_raised_alarms()


async def test_k_control_without_length_holds_frame_and_then_unloads(lab, monkeypatch):
    monkeypatch.setattr(service, "synchronize_label_lists", lambda *_: None)
    monkeypatch.setattr(service.LabelList, "from_file", lambda *_, **__: None)
    monkeypatch.setattr(processor, classify_state.__name__, lambda *_: Classification("healthy"))
    list_applied_cycles = record_applied_cycles(lab.specimen)
    lab.start_daemon(
        fatigue={"sequence": [{"delta_k_mpa_sqrt_m": 8.0, "cycles": 100}]},
        forecast={"geometry": "centre", "width_mm": 150.0},
        layout={"thickness_mm": 2.0},
        model={"prior": __file__},
    )
    await lab.wait_until(lambda: sum(state.state == "healthy" for state in lab.states) > 3)
    assert lab.specimen.load_kn == pytest.approx(11)
    lab.clock.offset_s += lab.config.limits.blind_s
    stop = await lab.daemon_task
    assert "(item 1) needs a valid crack length" in stop.detail
    assert (list_applied_cycles(), lab.specimen.load_kn) == ([], 0)


@pytest.mark.parametrize(
    ("opening_load_kn", "expected_cause"), [(10, StopCause.SEQUENCE_COMPLETE), (12, StopCause.CRACK_UNKNOWN)]
)
async def test_k_control_after_sweep_runs_only_if_crack_is_open_at_inspection_load(
    lab, monkeypatch, opening_load_kn, expected_cause
):
    length = IntervalEstimate(estimate=2, low=2, high=2)
    opening_load = Interval(opening_load_kn, opening_load_kn - 1, opening_load_kn + 1)
    monkeypatch.setattr(service, "synchronize_label_lists", lambda *_: None)
    monkeypatch.setattr(service.LabelList, "from_file", lambda *_, **__: None)
    monkeypatch.setattr(
        processor, classify_state.__name__, lambda *_: Classification("detected", None, length)
    )
    monkeypatch.setattr(load_sweep, "estimate_opening_load", lambda *_: opening_load)
    list_applied_cycles = record_applied_cycles(lab.specimen)
    sequence = [{"scan_at_kn": [0.0, 10.0]}, {"delta_k_mpa_sqrt_m": 8.0, "cycles": 10}]
    stop = await lab.start_daemon(
        fatigue={"sequence": sequence, "passes": 1},
        forecast={"geometry": "centre", "width_mm": 150.0},
        layout={"thickness_mm": 2.0},
        model={"prior": __file__},
    )
    assert (stop.cause, lab.specimen.load_kn) == (expected_cause, 0)
    assert bool(list_applied_cycles()) == stop.is_planned


async def test_each_block_starts_with_its_position_and_zeroed_counter_on_disk(lab):
    handle_line, stored_values = lab.frame.handle_line, []

    def read_store_and_handle_line(line):
        if line == START_BLOCK_COMMAND and lab.monitor.status.phase == "cycling":
            store = ReadOnlyStore(lab.data_directory)
            count, block = (
                StoredCycleCount.from_store(store),
                SequencePosition.from_store(store).pending_block,
            )
            stored_values.append((count.quarters, count.cycle - block.cycle, block.pass_number))
        return handle_line(line)

    lab.frame.handle_line = read_store_and_handle_line
    await lab.start_daemon(fatigue={"sequence": [OVERLOAD], "passes": 2})
    assert stored_values == [(0, 0, 1), (0, 0, 2)]


async def test_overload_with_unstored_position_is_not_started(lab):
    def fail_commits_after_inspection(phase):
        if phase == "inspecting":
            failure = asyncio.get_running_loop().create_future()
            failure.set_result(False)
            lab.monitor.jobs.commit_job = lambda job: failure

    lab.on_phase, list_applied_cycles = fail_commits_after_inspection, record_applied_cycles(lab.specimen)
    assert "could not be stored" in (await lab.start_daemon(fatigue={"sequence": [OVERLOAD]})).detail
    assert list_applied_cycles() == []


async def test_motion_outside_limits_is_refused_before_any_command(lab):
    def lower_limit(phase):
        if phase == "inspecting":
            lab.override_running_limits(max_load_kn=21.0)

    lab.on_phase, list_applied_cycles = lower_limit, record_applied_cycles(lab.specimen)
    stop = await lab.start_daemon(fatigue={"sequence": [OVERLOAD]})
    assert "0.5 to 21.5 kN was not commanded" in stop.detail
    assert list_applied_cycles() == []


@pytest.mark.slow
@pytest.mark.parametrize("killed_block_number", [2, 3])
async def test_sequence_killed_at_block_start_resumes_without_repeating_or_skipping(
    lab, tmp_path, killed_block_number
):
    config_path = tmp_path / "rig.toml"
    write_config(config_path, lab.wire.addresses, None, 1000)
    entries = "".join(
        "\n[[fatigue.sequence]]\n" + "".join(f"{key} = {value}\n" for key, value in step.items())
        for step in SEQUENCE
    )
    text = config_path.read_text().replace("rig-data", lab.data_directory.name)
    config_path.write_text(text.replace("[fatigue]\n", "[fatigue]\npasses = 2\n") + entries)
    list_applied_cycles, handle_line, block_count = (
        record_applied_cycles(lab.specimen),
        lab.frame.handle_line,
        0,
    )

    def handle_line_and_kill(line):
        nonlocal block_count
        reply = handle_line(line)
        if line == START_BLOCK_COMMAND and lab.frame.actuator.motion.amplitude_kn > 2:
            block_count += 1
            if block_count == killed_block_number:
                process.kill()
        return reply

    lab.frame.handle_line = handle_line_and_kill
    command = [
        sys.executable,
        "-c",
        "from lambwatch.daemon.cli import main; main()",
        "run",
        config_path,
        "--arm",
    ]
    process = await asyncio.create_subprocess_exec(*command)
    assert await process.wait() < 0
    await wait_until(lambda: not lab.is_cycling)
    process = await asyncio.create_subprocess_exec(*command)
    assert await process.wait() == 0
    assert list_applied_cycles() == read_completed_blocks(lab) == 2 * ONE_PASS
    assert "at cycle 0" not in str(lab.read_history("alerts"))
