"""Rate-limited queries and commands to an Instron controller."""

import asyncio
import math
import time

from lambwatch.drivers.frame import FrameStatus
from lambwatch.drivers.instron import protocol
from lambwatch.drivers.instron.cycle_counter import CycleCounter
from lambwatch.drivers.instron.protocol import LOAD, POSITION
from lambwatch.drivers.interlock import CancellationToken
from lambwatch.drivers.link import Link, LinkSession

_SCALE_CACHE_DURATION_S = 10.0
_MAX_REPLY_MAGNITUDE = 1e15
"""A reply of this magnitude or more is corrupt, and could overflow when it is scaled."""


class Controller:
    """Queries and commands the controller, with at least `pace_s` between writes and between polls.

    Each query is a separate transaction, so that a stop never waits for more than one.
    """

    def __init__(self, link: Link, cycle_counter: CycleCounter, pace_s: float) -> None:
        self.link, self.cycle_counter, self._pace_s = link, cycle_counter, pace_s
        self.full_scale_kn = self._full_scale_mm = math.nan
        self._poll_lock, self._counter_lock = asyncio.Lock(), asyncio.Lock()
        self._last_poll_s = self._last_write_s = self._last_scale_read_s = -math.inf

    async def query_number(self, query: str) -> float:
        return self._parse_reply(query, await self.link.query(query))

    async def query_integer(self, query: str) -> int:
        if not (value := await self.query_number(query)).is_integer():
            raise self.link.create_error(f"answered {query} with {value}, not a whole number")
        return int(value)

    async def read_scales(self) -> None:
        """Read the full-scale load and position, of which setpoints and readings are fractions."""
        full_scale_n = await self.query_number(f"Q308,{LOAD}")
        full_scale_m = await self.query_number(f"Q308,{POSITION}")
        if not (full_scale_n > 0 and full_scale_m > 0):
            raise self.link.create_error(
                f"gives full scales of {full_scale_n:g} N and {full_scale_m:g} m: calibrate it"
            )
        self.full_scale_kn, self._full_scale_mm = full_scale_n / 1e3, full_scale_m * 1e3
        self._last_scale_read_s = time.monotonic()

    async def read_status(self) -> FrameStatus:
        """Poll the controller and update the cycle count."""
        async with self._poll_lock:
            await asyncio.sleep(max(0, self._last_poll_s + self._pace_s - time.monotonic()))
            self._last_poll_s = time.monotonic()
            if self._last_poll_s - self._last_scale_read_s > _SCALE_CACHE_DURATION_S:
                await self.read_scales()
            # Motion is read first, so that a status at rest includes the final count and load.
            waveform_state, ramp_state = await self.query_integer("Q200"), await self.query_integer("Q1")
            status_word, control_channel = await self.query_integer("Q22"), await self.query_integer("Q300")
            counter_state = await self.query_integer("Q212")
            load_fraction = await self.query_number(f"Q134,{LOAD},0")
            position_fraction = await self.query_number(f"Q134,{POSITION},0")
            await self.read_counter()
            return FrameStatus(
                cycle=self.cycle_counter.cycle,
                load_kn=load_fraction * self.full_scale_kn,
                position_mm=position_fraction * self._full_scale_mm,
                moving=waveform_state not in protocol.WAVE_AT_REST or ramp_state not in protocol.RAMP_AT_REST,
                fault=protocol.decode_fault(status_word),
                control=protocol.CONTROL_MODES.get(control_channel),
                actuator_on=protocol.is_actuator_on(status_word),
                counter_tripped=counter_state == protocol.COUNTER_TRIPPED,
                quarters=self.cycle_counter.reading,
                counter_gaps=self.cycle_counter.gap_count,
                last_gap=self.cycle_counter.last_gap,
            )

    async def read_counter(self) -> int:
        """Read the quarter-cycle counter, add the reading to the total, and return the reading."""
        async with self._counter_lock:
            reading = await self.query_integer("Q210")
            if self.cycle_counter.is_discontinuous(reading):
                # Confirm the reading: one spurious value would count the block's cycles twice.
                reading = await self.query_integer("Q210")
            self.cycle_counter.add_reading(reading)
            return reading

    async def send_command(self, token: CancellationToken, command: str, query: str = "Q22") -> float:
        """Send `command` followed by `query`, and return the numeric reply.

        The minimum interval starts at the reply, which confirms that the command was received. Raises
        `InstrumentError` without sending if `token` is cancelled.
        """
        while (remaining_s := self._last_write_s + self._pace_s - time.monotonic()) > 0:
            await token.sleep(remaining_s)

        def run_transaction(session: LinkSession) -> str:
            # Checked on the worker thread, because a stop may have overtaken this request in the queue.
            token.raise_if_cancelled()
            return session.query(*protocol.wrap_commands(command), query)

        try:
            return self._parse_reply(query, await self.link.run_transaction(run_transaction))
        finally:
            self._last_write_s = time.monotonic()

    async def write_setting(
        self, token: CancellationToken, setting: str, value: float, tolerance: float = 0.0
    ) -> None:
        """Write a setting such as ``202,2`` unless it already has `value`, and verify it by read-back."""
        query = f"Q{setting}"
        if math.isclose(await self.query_number(query), value, rel_tol=0, abs_tol=tolerance / 100):
            return
        command = f"C{setting},{protocol.format_decimal(value)}"
        if abs((actual_value := await self.send_command(token, command, query)) - value) > tolerance:
            raise self.link.create_error(f"did not accept {command}: {query} gives {actual_value:g}")

    async def send_urgent_commands(self, *commands: str) -> None:
        """Send `commands` ahead of queued requests, ignoring the minimum interval."""
        try:
            await self.link.query_urgently(*protocol.wrap_commands(*commands), "Q22")
        finally:
            self._last_write_s = time.monotonic()

    def _parse_reply(self, query: str, reply: str) -> float:
        try:
            value = float(reply)
        except ValueError:
            value = math.nan
        if not abs(value) < _MAX_REPLY_MAGNITUDE:
            raise self.link.create_error(f"answered {query} with {reply[:80]!r}, not a number")
        return value
