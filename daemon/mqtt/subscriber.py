"""The base class of clients that receive data from the broker, each on a connection of its own."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, cast

from aiomqtt import MqttError
from paho.mqtt.client import MQTTMessage

from lambwatch.daemon.config.mqtt import Address, MqttConfig
from lambwatch.daemon.mqtt.connection import Connection, Connector

log = logging.getLogger(__name__)

_MIN_RETRY_DELAY_S, _MAX_RETRY_DELAY_S = 0.1, 2.0
_FIRST_FAILURE_CODE = 0x80


class CallbackConnection(Connection):
    """Passes each message to `on_message` as it is read, because aiomqtt's queue discards on overflow."""

    on_message: Callable[[MQTTMessage], None]

    async def subscribe_checked(self, topics: Iterable[str], *, qos: int) -> None:
        """Subscribe to `topics`, and raise `MqttError` if the broker refuses one."""
        subscriptions = [(topic, qos) for topic in topics]
        for (topic, _), code in zip(subscriptions, await self.subscribe(subscriptions), strict=True):
            if cast(int, getattr(code, "value", code)) >= _FIRST_FAILURE_CODE:
                raise MqttError(f"it refuses to send {topic}; check its ACL")

    @asynccontextmanager
    async def watch_connection(self) -> AsyncIterator[None]:
        """Run the block, then wait. A lost connection ends either with a group that holds an `MqttError`."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._wait_for_disconnection())
            yield

    async def _wait_for_disconnection(self) -> None:
        # aiomqtt reports a lost connection only to the reader of `messages`, which stays empty here.
        await anext(self.messages)

    def _on_message(self, client: Any, userdata: Any, message: MQTTMessage) -> None:
        self.on_message(message)


class Subscriber(ABC):
    """Stays subscribed through broker outages. `start_monitor` runs it before the daemon is `online`."""

    def __init__(self, config: MqttConfig, client_id: str) -> None:
        self._config, self._client_id = config, client_id
        self.subscribed = asyncio.Event()
        """Set while the subscriptions are active."""
        self.connection_error: str | None = None
        """The reason why the last connection failed, until the next one is subscribed."""

    async def run(self, address: Address) -> None:
        """Receive from the broker at `address` until cancelled, reconnecting with exponential backoff."""
        connector, retry_delay_s = Connector(self._config, address, self._client_id), _MIN_RETRY_DELAY_S
        while True:
            try:
                await self._serve_connection(connector)
            except* (MqttError, OSError) as errors:
                if self.subscribed.is_set():
                    retry_delay_s = _MIN_RETRY_DELAY_S
                self.connection_error = f"no subscription at the broker {address}: {errors.exceptions[0]}"
                log.debug("%s", self.connection_error)
            self.subscribed.clear()
            await asyncio.sleep(retry_delay_s)
            retry_delay_s = min(2 * retry_delay_s, _MAX_RETRY_DELAY_S)

    @abstractmethod
    async def _serve_connection(self, connector: Connector) -> None:
        """Connect, call `_subscribe_topics`, and receive until the connection fails with `MqttError`."""

    async def _subscribe_topics(self, client: CallbackConnection, topics: Iterable[str], *, qos: int) -> None:
        """Subscribe to `topics` and set `subscribed`. Raises `MqttError` if the broker refuses one."""
        await client.subscribe_checked(topics, qos=qos)
        self.connection_error = None
        self.subscribed.set()
