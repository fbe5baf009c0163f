import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.drivers.instron.cycle_counter import CycleCounter


@given(st.lists(st.tuples(st.integers(-(2**31), 2**31) | st.just(0), st.booleans())))
def test_cycle_counter_any_readings_keep_total_monotonic(readings):
    counter = CycleCounter(7, None)
    for reading, counter.is_resetting in readings:
        previous_cycle = counter.cycle
        counter.add_reading(reading)
        assert counter.cycle >= previous_cycle


@pytest.mark.parametrize(
    ("readings", "expected_cycle", "expected_gap_count"),
    [
        pytest.param([400, 2**31 - 1], 100, 1, id="impossible increase"),
        pytest.param([400, 2**31 - 1, 40], 110, 2, id="impossible increase, then wrap"),
        pytest.param([32_764, -32_768, -32_728, 40], 8211, 2, id="signed wrap, then reset"),
        pytest.param([400, 4 * 10**8], 10**8, 0, id="long block"),
    ],
)
def test_cycle_counter_jump_adds_only_possible_cycles(readings, expected_cycle, expected_gap_count):
    counter = CycleCounter(0, 0)
    for reading in readings:
        counter.add_reading(reading)
    assert (counter.cycle, counter.gap_count) == (expected_cycle, expected_gap_count)


def test_cycle_counter_driver_reset_from_negative_reading_adds_no_cycles():
    counter = CycleCounter(9000, -30_000)
    counter.is_resetting = True
    counter.add_reading(0)
    assert (counter.cycle, counter.gap_count) == (9000, 0)
