"""A monotonic cycle total from the controller's quarter-cycle counter, which can wrap or be reset."""

from lambwatch.drivers.frame import CounterGap

_MAX_INCREMENT_QUARTERS = 2**30
"""An increase of this size between two readings is a counter error: it would take 31 days at 100 Hz."""


class CycleCounter:
    """Accumulates readings. The total is `start_cycle` at `start_reading`, or at the first reading."""

    def __init__(self, start_cycle: int, start_reading: int | None) -> None:
        self.reading = start_reading
        self.gap_count = 0
        self.last_gap: CounterGap | None = None
        self.is_resetting = False
        """True while the driver zeroes the counter of a frame at rest, which is not a gap."""
        self._total_quarters = 4 * start_cycle + (start_reading or 0) % 4

    @property
    def cycle(self) -> int:
        return self._total_quarters // 4

    def is_discontinuous(self, reading: int) -> bool:
        """Return whether the change from the previous reading to `reading` may not be due to cycling.

        That is a decrease, an impossible increase, or a change of sign. A signed counter is negative after
        it wraps, so its reset is an increase.
        """
        if self.reading is None:
            return False
        return self.reading < 0 <= reading or not 0 <= reading - self.reading < _MAX_INCREMENT_QUARTERS

    def add_reading(self, reading: int) -> None:
        """Add the quarter cycles since the previous reading, or record a gap if it is discontinuous."""
        is_discontinuous = self.is_discontinuous(reading)
        previous_reading, self.reading = self.reading, reading
        if previous_reading is None:
            return
        if not is_discontinuous:
            self._total_quarters += reading - previous_reading
        elif self.is_resetting and reading == 0:
            self._total_quarters, self.is_resetting = 4 * self.cycle, False
        else:
            self.gap_count += 1
            self.last_gap = CounterGap(self.cycle, previous_reading, reading)
            # The wrap value is unknown, so a wrap is treated as a reset: only cycles since 0 are certain.
            if 0 <= reading < _MAX_INCREMENT_QUARTERS:
                self._total_quarters += reading
