"""The injectable clock: monotonic time for intervals, and UTC for timestamps."""

import asyncio
import time
from datetime import UTC, datetime
from typing import NamedTuple, Protocol, Self


class Clock(Protocol):
    """A source of time that tests and reprocessing can replace."""

    def monotonic(self) -> float: ...

    def utc(self) -> datetime: ...

    async def sleep(self, seconds: float) -> None: ...


class Moment(NamedTuple):
    """One instant on both time scales."""

    utc: datetime
    monotonic_s: float

    @classmethod
    def now(cls, clock: Clock) -> Self:
        return cls(clock.utc(), clock.monotonic())


class SystemClock:
    """The operating system's clock."""

    def monotonic(self) -> float:
        return time.monotonic()

    def utc(self) -> datetime:
        return datetime.now(UTC)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
