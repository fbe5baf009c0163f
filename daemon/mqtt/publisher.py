"""Publishes alerts and the latest messages, and reconnects after broker outages."""

import asyncio
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from aiomqtt import MqttError, Will
from paho.mqtt.subscribeoptions import SubscribeOptions

from lambwatch.daemon.messages.core import Message, StatusMessage
from lambwatch.daemon.mqtt.connection import Connection, Connector, OutgoingMessage, RefusedError
from lambwatch.daemon.store.outbox import Outbox

log = logging.getLogger(__name__)

_MAX_QUEUE_LENGTH = 64
_FAST_MAX_QUEUE_LENGTH = 512
"""The limit while a round takes under `_FAST_ROUND_S`. It holds the messages of a whole batch of scans."""
_FAST_ROUND_S = 0.1
# Messages and alerts alternate in rounds, so that on a slow link neither delays the other for long.
_MESSAGES_PER_ROUND = 8
_ALERTS_PER_ROUND = 32
_PER_SCAN_TOPICS = ("state", "indices")
_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.1, 5.0


class Publisher:
    """Publishes in the background, so that callers never block.

    Alerts wait in the persistent outbox. Other messages wait in a bounded queue that drops the oldest.
    """

    def __init__(
        self,
        connector: Connector,
        topic_prefix: str,
        outbox: Outbox,
        build_status: Callable[[bool], StatusMessage],
        *,
        on_command: Callable[[bytes, bool], None] | None = None,
        build_announcements: Callable[[], dict[str, str]] = dict,
        newest_only: bool = False,
    ) -> None:
        """`build_status(online)` creates the status message and the last will."""
        self.address, self._connector = connector.address, connector
        self._prefix, self._outbox, self._build_status = topic_prefix, outbox, build_status
        self.on_command = on_command
        """Called with a command's payload and retain flag. If None, `commands` is not subscribed to."""
        self.build_announcements = build_announcements
        """Returns payloads by full topic, which are retained on each connection."""
        self.newest_only = newest_only
        """Drop superseded per-scan messages: an embedded broker shares its CPU time with the analysis."""
        self.connected = asyncio.Event()
        self.dropped_count = 0
        """The number of messages that were dropped or refused."""
        self._retained: dict[str, Message] = {}
        self._queue: deque[tuple[str, Message]] = deque()
        self._replies: deque[tuple[str, Message]] = deque(maxlen=_MAX_QUEUE_LENGTH)
        self._work_available, self._idle, self._closing = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._is_status_due, self._is_alert_refused, self._retry_delay_s = True, False, _MIN_RETRY_DELAY_S
        self._max_queue_length, self._last_indices_s = _MAX_QUEUE_LENGTH, -math.inf
        self._logged_warnings: set[str] = set()
        self._errors: dict[str, str] = {}

    def send(self, name: str, message: Message, *, retain: bool = False) -> None:
        """Queue `message` for the topic `name`, which is relative to the prefix.

        The latest retained message of each topic is never dropped, and is resent on each connection.
        """
        if retain:
            self._retained[name] = message
        if name == "replies":
            if len(self._replies) == self._replies.maxlen:
                self.dropped_count += 1
            self._replies.append((name, message))
        else:
            self._queue.append((name, message))
        while len(self._queue) > self._max_queue_length:
            self._queue.remove(
                next(entry for entry in self._queue if self._retained.get(entry[0]) is not entry[1])
            )
            self.dropped_count += 1
        self.wake()

    @property
    def is_connected(self) -> bool:
        return self.connected.is_set()

    @property
    def is_busy(self) -> bool:
        """Whether the publisher is connected and has unsent messages."""
        return self.connected.is_set() and not self._idle.is_set()

    @property
    def delivery_error(self) -> str | None:
        """The reason why subscribers would not be notified of a crack, or None."""
        return next(filter(None, map(self._errors.get, ("link", "alerts", "state"))), None)

    def schedule_status_update(self) -> None:
        """Schedule a new status message."""
        self._is_status_due = True
        self.wake()

    def wake(self) -> None:
        """Make `run` check for unsent messages."""
        self._idle.clear()
        self._work_available.set()

    def wake_for_alerts(self) -> None:
        """Start sending if the outbox has released alerts that are not delivered yet."""
        if self._outbox.has_undelivered_alerts:
            self.wake()

    def send_uncommitted_alerts(self) -> None:
        """Send all alerts so far without waiting for their commit, because the disk is stalled."""
        self._outbox.release()
        self.wake()

    async def flush(self, timeout_s: float) -> bool:
        """Return whether all queued messages reached the broker within `timeout_s`."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), timeout_s)
        return self._idle.is_set()

    def close(self) -> None:
        """Make `run` send the remaining messages and an offline status, and then return."""
        self._closing.set()
        self.wake()

    async def run(self) -> None:
        """Publish until `close` is called, reconnecting with exponential backoff."""
        while True:
            is_last_attempt = self._closing.is_set()
            offline_status = self._build_status(False)
            will = Will(f"{self._prefix}/status", offline_status.model_dump_json(), qos=1, retain=True)
            try:
                async with self._connector(will) as client:
                    if await self._serve_connection(client, offline_status.simulated):
                        return
                continue
            except (MqttError, OSError) as error:
                self._errors["link"] = f"no broker at {self.address} ({error}); alerts wait in the store"
                self._warn_once(self._errors["link"])
                self._max_queue_length = _MAX_QUEUE_LENGTH
                self.connected.clear()
                self._idle.clear()
            if is_last_attempt:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), self._retry_delay_s)
            self._retry_delay_s = min(2 * self._retry_delay_s, _MAX_RETRY_DELAY_S)

    async def _serve_connection(self, client: Connection, is_will_simulated: bool) -> bool:
        """Return True once closed, or False if a new connection must replace an outdated last will."""
        # aiomqtt reports a lost connection only to the reader of `client.messages`.
        receive_task = asyncio.create_task(self._receive_commands(client))
        receive_task.add_done_callback(lambda _: self._work_available.set())
        try:
            await self._initialize_connection(client)
            while not (self._closing.is_set() and self._idle.is_set()):
                await self._work_available.wait()
                self._work_available.clear()
                if receive_task.done():
                    receive_task.result()
                start_s = time.monotonic()
                await self._publish_round(client)
                self._max_queue_length = (
                    _FAST_MAX_QUEUE_LENGTH
                    if time.monotonic() - start_s < _FAST_ROUND_S
                    else _MAX_QUEUE_LENGTH
                )
                # Reset only after a round: a broker may accept a connection, then close it or not respond.
                if self._errors.pop("link", None):
                    self._retry_delay_s, self._logged_warnings = _MIN_RETRY_DELAY_S, set()
                if (
                    self._queue
                    or self._replies
                    or (self._outbox.has_undelivered_alerts and not self._is_alert_refused)
                ):
                    self._work_available.set()
                elif not self._work_available.is_set():
                    if (
                        self._build_status(False).simulated != is_will_simulated
                        and not self._closing.is_set()
                    ):
                        return False
                    self._idle.set()
            # The broker does not send the will after a clean disconnection.
            await self._publish(client, "status", self._build_status(False))
            return True
        finally:
            receive_task.cancel()
            await asyncio.gather(receive_task, return_exceptions=True)

    async def _receive_commands(self, client: Connection) -> None:
        async for message in client.messages:
            if self.on_command and message.topic.value == f"{self._prefix}/commands":
                self.on_command(bytes(message.payload), message.retain)

    async def _initialize_connection(self, client: Connection) -> None:
        """Subscribe, and resend the retained messages before any backlog: the broker may have lost them."""
        log.info("publishing to %s/# on %s", self._prefix, self.address)
        self._is_alert_refused = False
        if self.on_command:
            # Without this option, a client that is already subscribed never sees the retain flag.
            options = SubscribeOptions(qos=1, retainAsPublished=True)
            await client.subscribe(f"{self._prefix}/commands", options=options)
        self.dropped_count += sum(self._retained.get(name) is not message for name, message in self._queue)
        self._queue.clear()
        self.connected.set()
        self._is_status_due = False
        retained_messages = sorted(self._retained.items(), key=lambda entry: entry[0] != "state")
        for name, message in [("status", self._build_status(True)), *retained_messages]:
            await self._publish(client, name, message)
        for topic, payload in self.build_announcements().items():
            try:
                await client.publish_checked(topic, payload, qos=1, retain=True)
            except RefusedError as error:
                self._warn_once(f"the broker at {self.address} {error}; check its ACL")
        self.wake()

    async def _publish_round(self, client: Connection) -> None:
        if self._is_status_due:
            self._is_status_due = False
            await self._publish(client, "status", self._build_status(True))
        await self._publish_queued(client, self._replies)
        # More messages than a round acknowledges are a backlog.
        superseded_messages = (
            self._take_superseded_messages() if len(self._queue) > _MESSAGES_PER_ROUND else []
        )
        await self._publish_queued(client, self._queue, superseded_messages)
        if self._outbox.has_undelivered_alerts:
            for outbox_id, alert in await asyncio.to_thread(
                self._outbox.get_undelivered_alerts, _ALERTS_PER_ROUND
            ):
                self._is_alert_refused = not await self._publish(client, "alerts", alert)
                if self._is_alert_refused:
                    return
                self._outbox.mark_delivered(outbox_id)

    def _take_superseded_messages(self) -> list[OutgoingMessage]:
        """Remove all but the newest message of each per-scan topic. Returns them at QoS 0, or drops them."""
        newest_by_name = {name: message for name, message in self._queue if name in _PER_SCAN_TOPICS}
        superseded_messages = [
            (name, message)
            for name, message in self._queue
            if newest_by_name.get(name, message) is not message
        ]
        self._queue = deque(
            (name, message) for name, message in self._queue if newest_by_name.get(name, message) is message
        )
        if self.newest_only:
            self.dropped_count += len(superseded_messages)
            return []
        return [
            OutgoingMessage(f"{self._prefix}/{name}", message.model_dump_json())
            for name, message in superseded_messages
        ]

    async def _publish_queued(
        self, client: Connection, queue: deque[tuple[str, Message]], preceding: Sequence[OutgoingMessage] = ()
    ) -> None:
        """Publish `preceding` and one round of `queue`, and count the latter's undelivered messages."""
        entries = [queue.popleft() for _ in range(min(len(queue), _MESSAGES_PER_ROUND, client.max_in_flight))]
        accepted_count = 0
        try:
            if entries:
                accepted_count = await self._publish_entries(client, entries, preceding)
        finally:
            self.dropped_count += len(entries) - accepted_count

    async def _publish(self, client: Connection, name: str, message: Message | str) -> bool:
        """Return whether the broker accepted `message`. A refused alert is retried at the next `wake`."""
        return await self._publish_entries(client, [(name, message)]) == 1

    async def _publish_entries(
        self,
        client: Connection,
        entries: Sequence[tuple[str, Message | str]],
        preceding: Sequence[OutgoingMessage] = (),
    ) -> int:
        """Publish `preceding` and the (name, message) `entries`. Returns the number of accepted entries."""
        messages = [
            OutgoingMessage(
                f"{self._prefix}/{name}",
                message if isinstance(message, str) else message.model_dump_json(),
                self._choose_qos(name),
                retain=name == "status" or name in self._retained,
            )
            for name, message in entries
        ]
        refusals = (await client.publish_messages([*preceding, *messages]))[len(preceding) :]
        for (name, _), refusal in zip(entries, refusals, strict=True):
            if refusal:
                self._errors[name] = f"the broker at {self.address} {refusal}; check its ACL"
                self._warn_once(self._errors[name])
            else:
                self._errors.pop(name, None)
        return refusals.count(None)

    def _choose_qos(self, name: str) -> int:
        """Return 1, or 0 for indices that do not closely follow the previous ones.

        Indices need no acknowledgement, but without one TCP's delayed ACK holds the next state back for
        40 ms, which matters at a high scan rate.
        """
        if name != "indices":
            return 1
        previous_s, self._last_indices_s = self._last_indices_s, time.monotonic()
        return int(self._last_indices_s - previous_s < _FAST_ROUND_S)

    def _warn_once(self, text: str) -> None:
        if text not in self._logged_warnings:
            self._logged_warnings.add(text)
            log.warning("%s", text)
