"""The driver for single-shot acquisition with a Keysight InfiniiVision or Rigol DS1000Z oscilloscope."""

import asyncio
import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.link import IdentityCheck, Link, LinkSession, LinkSettings
from lambwatch.drivers.pzt import Acquisition
from lambwatch.drivers.scpi.instrument import clear_error_queue, send_and_check_errors, send_commands
from lambwatch.drivers.scpi.resampling import MARGIN_POINTS
from lambwatch.drivers.scpi.scope_models import Ds1000z, InfiniiVision, ScopeModel
from lambwatch.drivers.scpi.wiring import Wiring

IDENTITY = IdentityCheck(
    "a Keysight InfiniiVision or Rigol DS1000Z oscilloscope",
    r"(Agilent|Keysight)[^,]*,\s*(DSO|MSO|EDU)[- ]?X? ?[1-7]\d{3}[A-Z]|Rigol[^,]*,\s*(DS|MSO)1\d{3}Z",
)
_RANGE_HEADROOM = 1.1
_SYNC_RANGE_V = 8.0
_OVERSAMPLING = 4
"""Points requested per output sample. Decimation improves on the oscilloscope's 8-bit resolution."""
_POLL_INTERVAL_S = 0.002
_MIN_SAMPLES_PER_CYCLE = 8


class Scope:
    """An oscilloscope that records the sensor channel, triggered by the generator's Sync output."""

    def __init__(self, settings: LinkSettings, wiring: Wiring, acquisition: Acquisition) -> None:
        self.link = Link("the oscilloscope", settings, IDENTITY)
        self._wiring, self._acquisition, self._timeout_s = wiring, acquisition, settings.timeout_s
        step_s = 1 / acquisition.sample_rate_hz
        self._window_s = (-MARGIN_POINTS * step_s, (acquisition.points + MARGIN_POINTS) * step_s)

    @property
    def _model(self) -> ScopeModel:
        return Ds1000z() if self.link.identity_reply.upper().startswith("RIGOL") else InfiniiVision()

    async def configure(self) -> None:
        """Configure the channels, the time base and the trigger."""
        sensor_channel, trigger_channel = self._wiring.sensor_channel, self._wiring.trigger_channel
        await clear_error_queue(self.link)
        await send_commands(self.link, ":STOP", ":ACQ:TYPE NORM", ":TRIG:MODE EDGE")
        channel_settings = ("DISP 1", "PROB 1", "OFFS 0")
        await send_commands(
            self.link,
            *(
                f":CHAN{channel}:{setting}"
                for channel in (sensor_channel, trigger_channel)
                for setting in channel_settings
            ),
            self._model.build_range_command(trigger_channel, _SYNC_RANGE_V),
            *self._model.build_setup_commands(trigger_channel, *self._window_s),
            ":TRIG:SWE NORM",
            f":WAV:SOUR CHAN{sensor_channel}",
        )

    async def set_range(self, range_v: float) -> None:
        """Set the sensor channel to record at least ±`range_v` without clipping."""
        await send_commands(
            self.link, self._model.build_range_command(self._wiring.sensor_channel, _RANGE_HEADROOM * range_v)
        )

    async def arm_trigger(self) -> None:
        """Start a single-shot acquisition, and wait until the trigger is armed."""
        model = self._model

        def run_transaction(session: LinkSession) -> None:
            send_and_check_errors(session, ":STOP")
            session.query("*OPC?")
            # The query clears an InfiniiVision's armed flag, which an earlier run may have left set.
            model.is_armed(session)
            send_and_check_errors(session, ":SING")

        await self.link.run_transaction(run_transaction)
        await self._wait_until(model.is_armed, "did not arm")

    async def read_waveform(self) -> NDArray[np.float64]:
        """Wait for the trigger, and return the waveform in volts on the acquisition's time base."""
        model, acquisition, channel = self._model, self._acquisition, self._wiring.trigger_channel
        await self._wait_until(
            model.is_stopped, f"saw no trigger: is the generator's Sync on channel {channel}?"
        )

        def run_transaction(session: LinkSession) -> NDArray[np.float64]:
            trace = model.read_trace(session, *self._window_s, _OVERSAMPLING * acquisition.points)
            last_s = (acquisition.points - 1) / acquisition.sample_rate_hz
            if trace.start_s > 0 or trace.end_s < last_s:
                raise session.create_error(
                    f"recorded {trace.start_s:g} to {trace.end_s:g} s, not 0 to {last_s:g} s"
                )
            if trace.step_s * acquisition.frequency_hz > 1 / _MIN_SAMPLES_PER_CYCLE:
                raise session.create_error(
                    f"sampled at {1 / trace.step_s:g} Hz, too slowly for the burst; the minimum is "
                    f"{_MIN_SAMPLES_PER_CYCLE * acquisition.frequency_hz:g} Hz"
                )
            return trace.resample(acquisition.sample_rate_hz, acquisition.points)

        return await self.link.run_transaction(run_transaction)

    async def _wait_until(self, condition: Callable[[LinkSession], bool], timeout_message: str) -> None:
        """Poll `condition` until it is true. Raises `InstrumentError` with `timeout_message` on timeout."""
        deadline_s = time.monotonic() + self._timeout_s + self._window_s[1]
        while True:
            is_last_attempt = time.monotonic() > deadline_s
            if await self.link.run_transaction(condition):
                return
            if is_last_attempt:
                raise self.link.create_error(timeout_message)
            await asyncio.sleep(_POLL_INTERVAL_S)
