import asyncio
import math
from unittest.mock import AsyncMock, Mock

from lambwatch.daemon.config.acquisition import LimitsConfig
from lambwatch.daemon.safety.frame_poller import FramePoller
from lambwatch.drivers.frame import FrameStatus


class VirtualClock:
    """A clock whose `sleep` advances the time without waiting."""

    now_s = 0.0

    def monotonic(self):
        return self.now_s

    async def sleep(self, seconds):
        self.now_s += max(seconds, 0)
        await asyncio.sleep(0)


async def test_poller_with_interval_equal_to_load_period_finds_peaks_and_holds_alarm():
    clock, monitor, frame = VirtualClock(), Mock(), AsyncMock()
    frame.status.side_effect = lambda: FrameStatus(0, 9 * math.sin(math.tau * 5 * clock.now_s), 0, True)
    poller = FramePoller(frame, monitor, clock)
    limits = LimitsConfig(min_load_kn=-20, max_load_kn=8, travel_mm=1)
    poll_task = asyncio.create_task(poller.run(0.2, limits))
    loads_kn = []
    while clock.now_s < 55:
        loads_kn.append((await poller.wait_for_status()).load_kn)
    poll_task.cancel()
    assert min(loads_kn) < -8 < 8 < max(loads_kn)
    health_reports = monitor.status.report_instrument_health.call_args_list
    problems = [call.args[1] for call in health_reports if call.args[0] == "limits"]
    assert not any(problems[:-1])
    assert "past limits.max_load_kn" in problems[-1]
    assert poller.load_stability.get_stable_load_kn(clock.now_s) is None
