"""Runs the demo in the current process on a virtual clock."""

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.demo.runner import DemoOptions, run_demo
from lambwatch.daemon.demo.simulated_rig import FORECAST_CONFIG
from support.monitors import FakeClock


async def collect_demo_updates(duration_s, seed, data_directory=None, scans_per_s=None):
    config = MonitorConfig(mqtt={"embedded_port": 0}, forecast=FORECAST_CONFIG)
    options = DemoOptions(duration_s, seed, data_directory, scans_per_s)
    return [update async for update in run_demo(options, config, FakeClock())]
