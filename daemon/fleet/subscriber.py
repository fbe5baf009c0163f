"""Subscribes to all structures' topics, and passes the messages to a `FleetRegistry`."""

import asyncio
import secrets

from aiomqtt import MqttError
from paho.mqtt.client import MQTTMessage

from lambwatch.daemon.config.mqtt import MqttConfig
from lambwatch.daemon.errors import InputError
from lambwatch.daemon.fleet.registry import MESSAGE_TYPES, FleetRegistry
from lambwatch.daemon.mqtt.connection import Connector
from lambwatch.daemon.mqtt.subscriber import CallbackConnection

_RETRY_DELAY_S = 1.0
_RETAINED_IDLE_TIMEOUT_S = 1.0


class FleetSubscriber:
    """Updates `registry` from the broker, for one `site` or for all sites."""

    def __init__(self, config: MqttConfig, registry: FleetRegistry, site: str | None = None) -> None:
        assert config.address
        self.address, self._registry, self._site_filter = config.address, registry, site or "+"
        self._connector = Connector(config, config.address, f"lambwatchfleet{secrets.token_hex(4)}")
        self._subscribed = asyncio.Event()

    async def run(self) -> None:
        """Receive until cancelled. Raise `InputError` if the first connection fails; retry later ones."""
        while True:
            try:
                await self._receive_messages()
            except (MqttError, OSError) as error:
                if not self._subscribed.is_set():
                    raise InputError(f"the broker at {self.address} cannot be used: {error}") from None
                self._registry.outage_reason = str(error.__cause__ or error)
            await asyncio.sleep(_RETRY_DELAY_S)

    async def wait_for_retained_messages(self) -> None:
        """Wait until retained messages stop arriving, because MQTT does not mark the last one."""
        await self._subscribed.wait()
        while True:
            previous_count = self._registry.retained_count
            await asyncio.sleep(_RETAINED_IDLE_TIMEOUT_S)
            if self._registry.retained_count == previous_count:
                return

    async def _receive_messages(self) -> None:
        client = self._connector(None, CallbackConnection)
        client.on_message = self._forward_message
        async with client:
            self._registry.mark_connected()
            for subtopic in MESSAGE_TYPES:
                # At QoS 1 a broker would send only a few retained messages at a time.
                await client.subscribe_checked([f"lambwatch/{self._site_filter}/+/{subtopic}"], qos=0)
            self._subscribed.set()
            # Messages bypass this iterator, so it only raises MqttError when the connection is lost.
            await anext(client.messages)

    def _forward_message(self, message: MQTTMessage) -> None:
        try:
            topic = message.topic
        except UnicodeDecodeError:
            topic = ""
        self._registry.handle_message(topic, bytes(message.payload), message.retain)
