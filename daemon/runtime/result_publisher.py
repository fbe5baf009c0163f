"""Owns and publishes the structure's latest state, indices and forecast."""

from lambwatch.daemon.common.clock import Clock
from lambwatch.daemon.messages.core import StateMessage
from lambwatch.daemon.messages.forecast import ForecastMessage
from lambwatch.daemon.mqtt.publisher import Publisher
from lambwatch.daemon.pipeline.message_headers import HeaderFactory
from lambwatch.daemon.pipeline.processor import InspectionResult, Pipeline
from lambwatch.daemon.runtime.liveness import NO_INSPECTION_YET, LivenessTracker, StaleReason
from lambwatch.daemon.runtime.monitor import MonitorSnapshot
from lambwatch.daemon.runtime.pipeline_executor import PipelineExecutor
from lambwatch.daemon.runtime.status_tracker import StatusTracker


class ResultPublisher:
    """The only source of the `state`, `indices` and `forecast` topics. For the event loop."""

    def __init__(
        self,
        clock: Clock,
        headers: HeaderFactory,
        executor: PipelineExecutor,
        liveness: LivenessTracker,
        status: StatusTracker,
        publisher: Publisher | None,
    ) -> None:
        self._clock, self._headers, self._executor = clock, headers, executor
        self._liveness, self._status, self._publisher = liveness, status, publisher
        self._last_result: StateMessage | None = None
        self._last_result_s: float | None = None
        self._last_forecast: ForecastMessage | None = None
        self._published_state: StateMessage | None = None
        self._simulated = headers.simulated

    @property
    def last_result(self) -> StateMessage | None:
        """The last inspection of this run. It may be neither stored nor published yet."""
        return self._last_result

    @property
    def published_state(self) -> StateMessage | None:
        """The last state that was passed to the publisher."""
        return self._published_state

    def record_result(self, result: InspectionResult) -> None:
        """Record an inspection that is classified, but not committed yet."""
        if result.state.simulated != self._simulated:
            self._simulated = result.state.simulated
            self._status.publish_status()
        self._last_result, self._last_result_s = result.state, self._clock.monotonic()
        self._last_forecast = result.forecast or self._last_forecast

    def publish_result(self, result: InspectionResult) -> None:
        """Publish the messages of a committed inspection."""
        self.publish_state(result.state)
        if result.indices:
            self._status.publish_message("indices", result.indices)
        if result.forecast:
            self._status.publish_message("forecast", result.forecast, retain=True)

    def publish_stored_alerts(self) -> None:
        """Send the alerts of a commit that has ended, without waiting for the end of its job."""
        if self._publisher:
            self._publisher.wake_for_alerts()

    def publish_state(self, state: StateMessage) -> None:
        """Publish `state`, unless a later one was published while the disk was stalled."""
        if self._published_state is None or self._published_state.seq <= state.seq:
            self._published_state = state
            self._status.publish_message("state", state, retain=True)

    def publish_uncommitted_state(self) -> None:
        """Publish the last result without waiting for its commit, unless it is `healthy`."""
        result, published = self._last_result, self._published_state
        if result and result.state != "healthy" and (published is None or published.seq < result.seq):
            self.publish_state(result)

    def publish_unknown_state(self, reason: StaleReason) -> None:
        """Store and publish an `unknown` state, in order with the inspections that are queued."""

        def commit_state(pipeline: Pipeline) -> bool:
            state = pipeline.commit_unknown_state(reason.code, reason.text)
            self._executor.call_on_event_loop(self.publish_state, state)
            return True

        self._executor.submit_nowait(commit_state)

    def publish_stall(self, reason: StaleReason) -> None:
        """Publish an `unknown` state without storing it, because the pipeline thread is blocked."""
        previous = self._published_state
        state = StateMessage(
            **self._headers.create_header(),
            seq=previous.seq if previous else 0,
            cycle=previous.cycle if previous else None,
            alarm=previous.alarm if previous else None,
            state="unknown",
            reason=reason.text,
            reason_code=reason.code,
            crack_mm=None,
        )
        self.publish_state(state)

    def create_snapshot(self) -> MonitorSnapshot:
        """Return the current state from memory, without waiting for the pipeline thread."""
        stale_reason = self._liveness.get_stall_reason() or self._liveness.get_stale_reason()
        result, published, publisher = self._last_result, self._published_state, self._publisher
        if stale_reason:
            result = None
        elif result and published and published.seq > result.seq:
            result = published
        return MonitorSnapshot(
            state=result.state if result else "unknown",
            reason=result.reason if result else (stale_reason or NO_INSPECTION_YET).text,
            current_result=result,
            last_result=self._last_result,
            result_age_s=None
            if self._last_result_s is None
            else self._clock.monotonic() - self._last_result_s,
            forecast=self._last_forecast if result else None,
            last_forecast=self._last_forecast,
            alarms=self._status.active_alarms,
            pending_state=self._status.pending_state,
            status=self._status.create_status(online=True),
            is_broker_healthy=(publisher.is_connected and not publisher.delivery_error)
            if publisher
            else None,
        )
