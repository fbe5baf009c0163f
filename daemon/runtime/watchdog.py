"""The periodic timer: it detects stale data, stalls and broker outages, and notifies systemd."""

import asyncio
import logging
import math

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.common.sd_notify import get_watchdog_timeout_s, notify_systemd
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.mqtt.publisher import Publisher
from lambwatch.daemon.pipeline.message_headers import HeaderFactory
from lambwatch.daemon.pipeline.processor import Pipeline
from lambwatch.daemon.runtime.liveness import NO_INSPECTION_YET, LivenessTracker
from lambwatch.daemon.runtime.pipeline_executor import PipelineExecutor
from lambwatch.daemon.runtime.result_publisher import ResultPublisher
from lambwatch.daemon.runtime.status_tracker import StatusTracker

log = logging.getLogger(__name__)

_MAX_TICK_INTERVAL_S = 1.0
_MIN_TICKS_PER_SYSTEMD_TIMEOUT = 4
# The time that a first inspection has to replace the `healthy` state which the broker may still retain.
_FIRST_INSPECTION_TIMEOUT_S = 5.0
# After this, alerts and a state other than `healthy` are published even if they are not on disk.
_COMMIT_TIMEOUT_S = 3.0
# Longer than a broker's restart.
_BROKER_TIMEOUT_S = 60.0


class Watchdog:
    """Runs the time-dependent checks on the event loop, where a blocked pipeline thread cannot stop them."""

    def __init__(
        self,
        clock: Clock,
        headers: HeaderFactory,
        executor: PipelineExecutor,
        liveness: LivenessTracker,
        status: StatusTracker,
        results: ResultPublisher,
        publisher: Publisher | None,
    ) -> None:
        self._clock, self._headers, self._executor, self._liveness = clock, headers, executor, liveness
        self._status, self._results, self._publisher = status, results, publisher
        self._first_inspection_deadline_s = math.inf
        self._broker_deadline_s = math.inf
        self._has_reported_stale = self._is_stalled = self._is_deadlocked = False
        self._result_at_stale_report: StateMessage | None = None
        self._drop_counts = status.get_drop_counts()
        self._tick_job: asyncio.Future[bool] | None = None

    async def restore_state(self) -> None:
        """Publish the stored state at start-up, unless it is `healthy` or outdated, and apply timeouts."""
        state, last_seq = await self._executor.run_job(
            lambda pipeline: (pipeline.load_last_state(), pipeline.store.write_buffer.seq)
        )
        if state and state.state != "healthy" and state.seq == last_seq:
            self._results.publish_state(state)
        elif last_seq:
            self._first_inspection_deadline_s = self._clock.monotonic() + _FIRST_INSPECTION_TIMEOUT_S
        await self._executor.run_job(Pipeline.handle_tick)

    async def run_forever(self) -> None:
        # This uses real time instead of the injected clock, because systemd does.
        interval_s = min(
            _MAX_TICK_INTERVAL_S, (get_watchdog_timeout_s() or math.inf) / _MIN_TICKS_PER_SYSTEMD_TIMEOUT
        )
        while True:
            await asyncio.sleep(interval_s)
            self.run_checks()

    def run_checks(self) -> None:
        """Run each check once, and submit the pipeline's tick unless the previous one is pending."""
        self._notify_systemd()
        self._check_pipeline_thread()
        if not self._is_stalled:
            self._check_inspections()
            self._check_broker()
        self._check_drop_counts()
        if self._tick_job is None or self._tick_job.done():
            self._tick_job = self._executor.submit_nowait(Pipeline.handle_tick)

    def _notify_systemd(self) -> None:
        deadlock = self._liveness.get_deadlock_reason()
        if deadlock and not self._is_deadlocked:
            log.error("%s", deadlock.text)
        self._is_deadlocked = deadlock is not None
        lines = [f"STATUS={deadlock.text if deadlock else self._format_status()}"]
        if get_watchdog_timeout_s() and not deadlock:
            lines.append("WATCHDOG=1")
        notify_systemd(*lines)

    def _format_status(self) -> str:
        state, alarm_names = (
            self._results.published_state,
            [alarm.alarm for alarm in self._status.active_alarms],
        )
        parts = [
            state.state if state else None,
            "simulated" if self._headers.simulated else None,
            self._status.phase,
            f"alarms: {', '.join(alarm_names)}" if alarm_names else None,
        ]
        return "; ".join(filter(None, parts))

    def _check_pipeline_thread(self) -> None:
        if self._liveness.stall_duration_s > _COMMIT_TIMEOUT_S:
            self._results.publish_uncommitted_state()
            if self._publisher:
                self._publisher.send_uncommitted_alerts()
        reason = self._liveness.get_stall_reason()
        if reason and not self._is_stalled:
            log.error("%s", reason.text)
            self._results.publish_stall(reason)
            # These jobs run only after the stall has ended, so the alarm is cleared right after it is raised.
            self._status.set_alarm("data", "stall", reason.text)
            self._status.set_alarm("data", "stall", None)
        self._is_stalled = reason is not None

    def _check_inspections(self) -> None:
        last_result = self._results.last_result
        is_reported = self._has_reported_stale and self._result_at_stale_report is last_result
        if (reason := self._liveness.get_stale_reason()) and not is_reported:
            self._has_reported_stale, self._result_at_stale_report = True, last_result
            self._first_inspection_deadline_s = math.inf
            self._results.publish_unknown_state(reason)
        elif self._clock.monotonic() > self._first_inspection_deadline_s:
            self._first_inspection_deadline_s = math.inf
            if last_result is None and not self._liveness.pending_record_count:
                self._results.publish_unknown_state(NO_INSPECTION_YET)

    def _check_broker(self) -> None:
        """Raise an alarm for a broker outage, during which no alert can leave the site."""
        now_s = self._clock.monotonic()
        problem = self._publisher.delivery_error if self._publisher else None
        self._broker_deadline_s = (
            min(self._broker_deadline_s, now_s + _BROKER_TIMEOUT_S) if problem else math.inf
        )
        is_active = any(alarm.alarm == "equipment:broker" for alarm in self._status.active_alarms)
        if (now_s > self._broker_deadline_s and not is_active) or (is_active and not problem):
            self._status.set_alarm("equipment", "broker", problem)

    def _check_drop_counts(self) -> None:
        if (drop_counts := self._status.get_drop_counts()) == self._drop_counts:
            return
        if drop_counts["records"] and not self._drop_counts["records"]:
            log.warning(
                "inspections arrive faster than they are processed and stored; the oldest are dropped"
            )
        self._drop_counts = drop_counts
        self._status.publish_status()
