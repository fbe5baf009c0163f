"""Handles the `pause` and `resume` commands."""

import asyncio

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.runtime.monitor import Monitor


class PauseControl:
    """Tracks whether a pause is requested. The reply to `pause` includes `pause_description`."""

    def __init__(self, monitor: Monitor, clock: Clock, pause_description: str) -> None:
        self.is_requested = False
        self._clock, self._pause_description = clock, pause_description
        self._resume_event = asyncio.Event()
        monitor.commands.register_handler("pause", self._handle_pause_command)
        monitor.commands.register_handler("resume", self._handle_resume_command)

    async def sleep(self, duration_s: float) -> None:
        """Sleep for `duration_s`, or until a `resume` command arrives."""
        self._resume_event.clear()
        tasks = [
            asyncio.create_task(self._clock.sleep(duration_s)),
            asyncio.create_task(self._resume_event.wait()),
        ]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()

    async def _handle_pause_command(self) -> str:
        self.is_requested = True
        return f"pausing: {self._pause_description}"

    async def _handle_resume_command(self) -> str:
        was_requested, self.is_requested = self.is_requested, False
        self._resume_event.set()
        return "resuming" if was_requested else "it was not paused"
