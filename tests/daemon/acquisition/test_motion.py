import math
import time

from lambwatch.daemon.safety.stop_reason import StopCause

READ_COUNTER_QUERY = "Q210"
FINISH_BLOCK_COMMAND = "C200,4"
CYCLES_PER_READING = 100
RESET_CYCLE = 500


async def test_block_after_counter_reset_is_finished_by_daemon_and_records_gap(lab):
    actuator, handle_line = lab.frame.actuator, lab.frame.handle_line
    # During the block, simulated time advances only when the counter is read, so the readings are fixed.
    simulator_time_s, is_counter_reset = time.monotonic(), False

    def select_simulator_clock(phase):
        actuator._now = (lambda: simulator_time_s) if phase == "cycling" else time.monotonic

    def advance_and_handle_line(line):
        nonlocal simulator_time_s, is_counter_reset
        if line == READ_COUNTER_QUERY and lab.monitor.status.phase == "cycling" and lab.is_cycling:
            if actuator.elapsed_cycles >= RESET_CYCLE and not is_counter_reset:
                is_counter_reset = True
                lab.frame.reset_counter()
                actuator.motion.max_cycles = math.inf
            simulator_time_s += CYCLES_PER_READING / actuator.speed
        return handle_line(line)

    lab.on_phase = select_simulator_clock
    lab.frame.handle_line = advance_and_handle_line
    stop = await lab.start_daemon(fatigue={"block_cycles": 3000, "last_cycle": 3000, "frequency_hz": 1.0})
    assert stop.cause is StopCause.LAST_CYCLE
    assert FINISH_BLOCK_COMMAND in lab.frame.lines
    cycles = [state["cycle"] for state in lab.read_history("state")]
    assert cycles == sorted(cycles)
    assert 3000 <= cycles[-1] <= lab.specimen.cycle
    assert lab.read_action_names().count("counter gap") == 1
