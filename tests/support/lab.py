"""Runs the daemon in the test process, with the real Instron driver connected to the wire simulator."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

from lambwatch.daemon import service
from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config import Config
from lambwatch.daemon.rig.backends import create_rig
from lambwatch.daemon.runtime.lifecycle import start_monitor
from lambwatch.daemon.safety.armed_marker import ArmedMarkerFile
from lambwatch.daemon.store import read_history
from lambwatch.simulators import SimulatedArray, Specimen, WaveSimulator
from lambwatch.simulators.actuator import ControllerQuirks, SineWave
from lambwatch.simulators.wire import serve_rig
from support.polling import wait_until

START_RAMP_COMMAND = "C1,1"
START_BLOCK_COMMAND = "C200,1"
ENDLESS_BLOCK = {"mean_kn": 5.0, "amplitude_kn": 1.0, "block_cycles": 10**8}
"""`[fatigue]` keys for a block that neither ends nor cracks the specimen during a test."""


class OffsetClock(SystemClock):
    """The system clock with an offset to its monotonic time, so that a test can make a deadline expire."""

    offset_s = 0.0

    def monotonic(self):
        return super().monotonic() + self.offset_s


class Lab:
    """A simulated rig, and a daemon that can be started on it repeatedly."""

    def __init__(self, directory, wire):
        self.wire, self.frame, self.specimen = wire, wire.frame, wire.specimen
        self.data_directory = directory / "data"
        self.marker = ArmedMarkerFile(self.data_directory)
        self.clock = OffsetClock()
        self.array = SimulatedArray(WaveSimulator(wire.specimen))
        self.rig_overrides = {"array": self.array}
        """Replaces fields of the daemon's `Rig`. The in-process array is faster than the SCPI one."""
        self.monitor = self.daemon_task = None
        self.on_phase = lambda phase: None
        """Called after each phase change of the daemon."""
        self.states = []
        """The state messages since the last start."""
        links = {name: {"address": address} for name, address in wire.addresses.items()}
        frame_timing = {"pace_s": 0.002, "counter_wait_s": 0.0, "reconnect_s": 0.05, "timeout_s": 10.0}
        self.config_sections = {
            "frame": {"backend": "instron", **links.pop("load_frame"), **frame_timing},
            "array": {"backend": "scpi", "gain_db": 6.0, "wiring": {"amplifier_gain": 20.0}, **links},
            "fatigue": {
                "mean_kn": 11.0,
                "amplitude_kn": 9.0,
                "frequency_hz": 5.0,
                "settle_s": 0.0,
                "block_cycles": 200,
                "ramp_s": 1.0,
            },
            "limits": {
                "controller_limits_set": True,
                "min_load_kn": -1.0,
                "max_load_kn": 22.0,
                "travel_mm": 2.0,
                "silent_s": 60.0,
            },
            "programme": {"interval_s": 0.01},
            "baseline": {"inspections": 2},
        }

    @property
    def config(self):
        return Config.model_validate({"data_dir": self.data_directory, **self.config_sections})

    @property
    def is_cycling(self):
        self.frame.advance()
        return isinstance(self.frame.actuator.motion, SineWave)

    def update_config(self, **sections):
        for name, values in sections.items():
            self.config_sections[name] = self.config_sections.get(name, {}) | values

    def override_running_limits(self, **limits):
        """Change `[limits]` in the running daemon, so that a short timeout applies only from now on."""
        vars(self.monitor.config.limits).update(limits)

    def start_daemon(self, *, arm=True, **sections):
        """Update the config with `sections`, and return the task of a new daemon."""
        self.update_config(**sections)
        self.monitor, self.states = None, []
        self.daemon_task = asyncio.create_task(self._run_daemon(arm))
        return self.daemon_task

    async def stop_daemon(self):
        """Cancel the daemon as SIGTERM does, and return the stop reason if it was armed."""
        self.daemon_task.cancel()
        await asyncio.wait([self.daemon_task])
        return None if self.daemon_task.cancelled() else self.daemon_task.result()

    async def send_command(self, name):
        return await self.monitor.commands._handlers[name]()

    async def wait_until(self, condition):
        """Wait until `condition()` is true. Fail as soon as the daemon ends without that."""
        await wait_until(lambda: condition() or self.daemon_task.done())
        assert condition(), self.daemon_task.result()

    async def wait_until_cycling(self):
        await self.wait_until(
            lambda: self.monitor and self.monitor.status.phase == "cycling" and self.is_cycling
        )

    def assert_safe(self, control="load"):
        """Assert that the frame is at rest in `control` mode, the drive is off and the marker is removed."""
        self.frame.advance()
        actuator = self.frame.actuator
        assert (actuator.motion, actuator.control, self.frame.trip_reason) == (None, control, None)
        assert not self.wire.bench.generator.state["output"]
        assert not self.marker.exists()

    def get_start_commands_after(self, time_s):
        start_commands = (START_RAMP_COMMAND, START_BLOCK_COMMAND)
        return [
            entry.line for entry in self.frame.log if entry.time_s > time_s and entry.line in start_commands
        ]

    def get_write_commands(self):
        return [line for line in self.frame.lines if not line.startswith("Q")]

    def read_history(self, kind):
        return [json.loads(line) for line in read_history(self.data_directory, kind)]

    def read_action_names(self):
        return [action["action"] for action in self.read_history("actions")]

    def read_raised_alarms(self):
        """Return the latest reason of each alarm that has been raised, by alarm name."""
        alerts = self.read_history("alerts")
        return {alert["alarm"]: alert["reason"] for alert in alerts if alert["event"] == "raised"}

    async def _run_daemon(self, arm):
        def create_rig_with_overrides(*arguments):
            return replace(create_rig(*arguments), **self.rig_overrides)

        with (
            patch.object(service, start_monitor.__name__, self._start_instrumented_monitor),
            patch.object(service, create_rig.__name__, create_rig_with_overrides),
        ):
            return await service.run_daemon(self.config, self.clock, arm=arm)

    @asynccontextmanager
    async def _start_instrumented_monitor(self, *arguments):
        async with start_monitor(*arguments, publish=False) as monitor:
            self.monitor, set_phase = monitor, monitor.status.set_phase

            def set_phase_and_notify(phase):
                set_phase(phase)
                self.on_phase(phase)

            monitor.status.set_phase = set_phase_and_notify
            monitor.inspections.add_result_listener(lambda result: self.states.append(result.state))
            yield monitor


@asynccontextmanager
async def open_lab(directory, speed=1000, **quirks):
    """Yield a `Lab` whose simulated time runs `speed` times faster, and stop its daemon afterwards."""
    async with serve_rig(Specimen(), speed=speed, quirks=ControllerQuirks(**quirks)) as wire:
        lab = Lab(directory, wire)
        try:
            yield lab
        finally:
            wire.frame.resume()
            if lab.daemon_task and not lab.daemon_task.done():
                await lab.stop_daemon()
