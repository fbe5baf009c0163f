"""Measures the CPU time of a call in this process."""

import statistics
import time
from collections.abc import Callable


def measure_cpu_time[T](function: Callable[[], T], repeat_count: int = 1) -> tuple[float, T]:
    """Return the median CPU seconds of `repeat_count` calls of `function`, and the last call's result."""
    durations_s = []
    for _ in range(repeat_count):
        start_time_s = time.process_time()
        result = function()
        durations_s.append(time.process_time() - start_time_s)
    return statistics.median(durations_s), result
