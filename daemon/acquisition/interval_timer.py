"""Schedules inspections at a fixed interval, which may be shorter than the event loop's resolution."""

import math

from lambwatch.daemon.common.clock import Clock

MAX_LAG_S = 0.005
"""The longest delay that later intervals make up, and the longest time without yielding to the event loop."""


class IntervalTimer:
    """A schedule that does not drift, although a sleep may end a few milliseconds late.

    After a delay of more than `MAX_LAG_S` the schedule restarts, so missed inspections are not repeated.
    """

    def __init__(self, clock: Clock, interval_s: float) -> None:
        self._clock, self._interval_s = clock, interval_s
        self._deadline_s = self._last_sleep_s = -math.inf

    def start_interval(self) -> None:
        """Call this at the start of each inspection."""
        now_s = self._clock.monotonic()
        is_on_schedule = 0 <= now_s - self._deadline_s <= MAX_LAG_S
        self._deadline_s = (self._deadline_s if is_on_schedule else now_s) + self._interval_s

    async def wait_for_interval_end(self) -> None:
        """Sleep until the next inspection is due."""
        now_s = self._clock.monotonic()
        # Even a sleep of 0 s releases the GIL, and then waits for the pipeline thread to return it.
        if now_s < self._deadline_s or now_s - self._last_sleep_s >= MAX_LAG_S:
            await self._clock.sleep(self._deadline_s - now_s)
            self._last_sleep_s = self._clock.monotonic()
