"""Supervises the task that moves the frame, and stops the frame however that task ends."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.errors import DaemonError
from lambwatch.daemon.safety.frame_poller import FramePoller
from lambwatch.daemon.safety.limits import LimitChecker
from lambwatch.daemon.safety.stop_reason import StopCause, StopReason, StopTestError
from lambwatch.daemon.safety.stop_sequence import halt_frame
from lambwatch.drivers.errors import DriverError
from lambwatch.drivers.frame import DrivenFrame, FrameStatus, Halt

log = logging.getLogger(__name__)

_CANCELLATION_TIMEOUT_S = 5.0


class StopGuard:
    """Collects stop requests, and checks every status from `poller` for faults and limit violations."""

    def __init__(
        self, frame: DrivenFrame, poller: FramePoller, limit_checker: LimitChecker, clock: Clock
    ) -> None:
        self._frame, self._poller, self._limit_checker, self._clock = frame, poller, limit_checker, clock
        self.stops: list[StopReason] = []
        """The first stop request of each cause, in order of arrival."""
        self._stop_event = asyncio.Event()
        self._motion_task: asyncio.Future[None] | None = None
        self._is_halting = False
        self._unexpected_error: BaseException | None = None
        poller.listeners.append(self._check_status)

    def request_stop(self, cause: StopCause, detail: str) -> None:
        """Request a stop, unless one with `cause` has already been requested.

        The motion task is cancelled immediately, so it cannot start any motion after this call.
        """
        if cause not in (stop.cause for stop in self.stops):
            self.stops.append(StopReason(cause, detail))
            self._stop_event.set()
            if self._motion_task and not self._is_halting:
                self._motion_task.cancel()

    def stop_on_task_error(self, task: asyncio.Future[None]) -> None:
        """Request a stop if `task` raised. Use it as the done callback of each task that the test needs."""
        if task.cancelled() or (error := task.exception()) is None:
            return
        if isinstance(error, StopTestError):
            self.request_stop(error.stop.cause, error.stop.detail)
        elif isinstance(error, DaemonError | DriverError):
            self.request_stop(StopCause.ERROR, str(error))
        else:
            self._unexpected_error = error
            self.request_stop(StopCause.ERROR, repr(error))

    async def run_supervised(self, run_motion: Callable[[], Awaitable[None]]) -> FrameStatus:
        """Run `run_motion` until it ends or a stop is requested, then stop the frame.

        Returns the status that confirms the stop, and raises `InstrumentError` if there is none. Do not
        cancel this coroutine, because that would skip the stop. Call `request_stop` instead.
        """

        async def run_unless_stopped() -> None:
            if not self._stop_event.is_set():
                await run_motion()

        self._is_halting = False
        self._motion_task = asyncio.ensure_future(run_unless_stopped())
        self._motion_task.add_done_callback(self.stop_on_task_error)
        self._motion_task.add_done_callback(self._set_stop_event)
        await self._stop_event.wait()
        self._is_halting = True
        self._motion_task.remove_done_callback(self._set_stop_event)
        try:
            status = await halt_frame(self._frame, self._required_halt)
            # This status, or a poll during the halt, may add a cause that requires position control.
            self._check_status(status)
            if status.confirms_halt(self._required_halt):
                return status
            return await halt_frame(self._frame, self._required_halt)
        finally:
            await asyncio.wait([self._motion_task], timeout=_CANCELLATION_TIMEOUT_S)
            if self._unexpected_error:
                log.error("the test failed", exc_info=self._unexpected_error)
            self._unexpected_error = None

    def try_reset_for_unload(self) -> bool:
        """Allow one more supervised task if every stop so far allows unloading. Return whether it does."""
        if allows_unload := all(stop.allows_unload for stop in self.stops):
            self._stop_event.clear()
        return allows_unload

    @property
    def _required_halt(self) -> Halt:
        return Halt.POSITION if any(stop.halt is Halt.POSITION for stop in self.stops) else Halt.HOLD

    def _set_stop_event(self, _: object) -> None:
        self._stop_event.set()

    def _check_status(self, status: FrameStatus | None) -> None:
        if status and status.fault:
            self.request_stop(StopCause.FAULT, status.fault)
        elif self._required_halt is Halt.POSITION:
            return
        elif status is None:
            if self._clock.monotonic() - self._poller.last_reply_s > self._limit_checker.config.silent_s:
                self.request_stop(StopCause.FAULT, f"{self._poller.last_error}")
        elif status.control != "load":
            if not self._is_halting:
                self.request_stop(StopCause.INTERRUPTED, f"the frame was changed to {status.control} control")
        elif violation := self._limit_checker.find_violation(status):
            self.request_stop(violation.cause, violation.detail)
