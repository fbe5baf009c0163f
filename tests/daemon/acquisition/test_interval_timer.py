"""Tests the schedule of periodic inspections."""

import numpy as np
import pytest

from lambwatch.daemon.acquisition.interval_timer import MAX_LAG_S, IntervalTimer
from support.monitors import FakeClock


class LateClock(FakeClock):
    """Each sleep ends 1.5 ms late."""

    def __init__(self):
        super().__init__()
        self.sleep_times_s = []

    async def sleep(self, seconds):
        self.sleep_times_s.append(self.now_s)
        await super().sleep(seconds)
        self.now_s += 0.0015


async def record_start_times(clock, interval_s, scan_durations_s):
    timer, start_times_s = IntervalTimer(clock, interval_s), []
    for duration_s in scan_durations_s:
        timer.start_interval()
        start_times_s.append(clock.now_s)
        clock.now_s += duration_s
        await timer.wait_for_interval_end()
    return start_times_s


async def test_interval_timer_late_sleeps_keep_the_mean_rate():
    start_times_s = await record_start_times(LateClock(), 0.001, [0.0001] * 1001)
    assert start_times_s[-1] == pytest.approx(1.0, abs=0.002)


async def test_interval_timer_overrun_restarts_the_schedule():
    assert await record_start_times(FakeClock(), 60, [1, 200, 1, 1]) == [0, 60, 260, 320]


async def test_interval_timer_scans_longer_than_interval_still_yield():
    clock = LateClock()
    await record_start_times(clock, 0.0001, [0.001] * 100)
    assert len(clock.sleep_times_s) > 10
    assert np.diff(clock.sleep_times_s).max() < 2 * MAX_LAG_S
