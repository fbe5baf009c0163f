"""Tests of message delivery through broker outages."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import jsonschema

from lambwatch.daemon.config.mqtt import MqttConfig
from lambwatch.daemon.messages.json_schema import MESSAGE_TYPES, generate_json_schema
from lambwatch.daemon.mqtt.connection import Connector, OutgoingMessage
from lambwatch.daemon.pipeline.inspection import InspectionRecord
from support.monitors import (
    FakeClock,
    advance_clock,
    create_command_json,
    get_cracked_record,
    get_undamaged_record,
    read_stored_history,
    run_test_monitor,
)
from support.polling import wait_until

ROOT = Path(__file__).parents[3]
COMMAND_TOPIC = "lambwatch/lab/coupon-1/commands"


@asynccontextmanager
async def run_relay(port):
    """Run a TCP relay to `port`. `mute` drops all data on the open connections, as a firewall does."""
    muted_writers, writers, forward_tasks = set(), [], []

    async def forward_bytes(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if writer not in muted_writers:
                    writer.write(data)

    async def handle_connection(reader, writer):
        upstream = await asyncio.open_connection("127.0.0.1", port)
        writers.extend([writer, upstream[1]])
        forward_tasks.extend(
            asyncio.create_task(forward_bytes(*streams))
            for streams in ((reader, upstream[1]), (upstream[0], writer))
        )

    server = await asyncio.start_server(handle_connection, "127.0.0.1", 0)
    try:
        address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield SimpleNamespace(address=address, mute=lambda: muted_writers.update(writers), writers=writers)
    finally:
        server.close()
        for writer in writers:
            writer.close()
        await asyncio.gather(*forward_tasks)


async def test_publisher_week_long_outage_and_restart_lose_no_alert(tmp_path, mosquitto):
    clock, data_directory = FakeClock(), tmp_path / "d"
    mosquitto.stop()
    async with run_test_monitor(data_directory, clock, mosquitto) as monitor:
        for hour in range(7 * 24):
            clock.now_s += 3000
            monitor.inspections.submit_inspection(
                get_cracked_record() if hour > 100 else InspectionRecord((), error="no scan")
            )
            monitor.status.report_instrument_health("camera", "unplugged")
            monitor.status.report_instrument_health("camera", None)
            await monitor.inspections.wait_until_idle()
            clock.now_s += 600
        assert monitor.status.get_drop_counts()["messages"] > 100
        assert len(monitor.publisher._queue) <= 64
        assert len(monitor.store.outbox._recent) <= 256
    mosquitto.start()
    subscriber, alerts = mosquitto.subscribe(), read_stored_history(data_directory, "alerts")
    async with run_test_monitor(data_directory, clock, mosquitto):
        await wait_until(lambda: len(subscriber.get_messages("alerts")) == len(alerts) > 336)
    names = [topic.rsplit("/", 1)[-1] for topic, _ in subscriber.received_messages if topic != "ready"]
    assert names[:4] == ["status", "state", "alarms", "alerts"]
    assert subscriber.get_messages("state")[0] == read_stored_history(data_directory, "state")[-1]
    assert subscriber.get_messages("alerts") == alerts
    async with run_test_monitor(data_directory, clock, mosquitto) as monitor:
        assert not monitor.store.outbox.has_undelivered_alerts


async def test_publisher_after_broker_reset_resends_state_and_alarms(tmp_path, mosquitto):
    async with run_test_monitor(tmp_path / "d", FakeClock(), mosquitto, alarms={"confirm": 1}) as monitor:
        await monitor.inspections.process_inspection(get_cracked_record())
        await monitor.publisher.flush(30)
        mosquitto.stop()
        await wait_until(lambda: not monitor.publisher.connected.is_set())
        mosquitto.start()
        await monitor.publisher.flush(30)
        late_subscriber = mosquitto.subscribe()
        (alarms,) = await wait_until(lambda: late_subscriber.get_messages("alarms"))
        assert [(alarm["alarm"], alarm["state"]) for alarm in alarms["active"]] == [("crack", "detected")]
        assert (
            late_subscriber.get_messages("state")[0]["state"],
            late_subscriber.get_messages("status")[0]["online"],
        ) == (
            "detected",
            True,
        )


async def test_publisher_half_open_connection_is_restored_with_subscription(tmp_path, mosquitto):
    clock, subscriber, mqtt = FakeClock(), mosquitto.subscribe(), {"keepalive_s": 1, "commands": ["note"]}
    async with (
        run_relay(mosquitto.port) as relay,
        run_test_monitor(tmp_path / "d", clock, relay, mqtt) as monitor,
    ):
        await monitor.publisher.flush(30)
        relay.mute()
        await wait_until(lambda: len(relay.writers) > 2 and monitor.publisher.connected.is_set())
        mosquitto.publish(COMMAND_TOPIC, create_command_json(clock, "note", text="hello"))
        assert (await wait_until(lambda: subscriber.get_messages("replies")))[0]["ok"]
        await wait_until(lambda: subscriber.get_messages("status")[-1]["online"])


async def test_published_messages_match_their_schemas(tmp_path, mosquitto):
    clock, subscriber = FakeClock(), mosquitto.subscribe()
    async with run_test_monitor(tmp_path / "d", clock, mosquitto, {"commands": ["shelve"]}) as monitor:
        await monitor.publisher.flush(30)
        for record in (get_undamaged_record(), get_cracked_record(), InspectionRecord((), error="no scan")):
            await monitor.inspections.process_inspection(record)
        await advance_clock(monitor, clock, 300)
        mosquitto.publish(COMMAND_TOPIC, create_command_json(clock, "shelve", alarm="crack", hours=1))
        await wait_until(lambda: subscriber.get_messages("replies"))
    for topic in MESSAGE_TYPES:
        schema_text = (ROOT / "docs" / "schemas" / f"{topic}.json").read_text()
        assert schema_text.strip() == generate_json_schema(topic), (
            f"write it again with `lambwatch schema {topic}`"
        )
        validator = jsonschema.Draft202012Validator(json.loads(schema_text))
        # The stages that send these check them in their own tests.
        is_optional = topic in ("dic", "forecast", "hidden-crack")
        for message in (
            [] if is_optional else await wait_until(lambda topic=topic: subscriber.get_messages(topic))
        ):
            validator.validate(message)
            assert not validator.is_valid(message | {"id": 7})


async def test_publish_messages_larger_than_socket_buffer_arrive_in_order(mosquitto):
    subscriber, config = mosquitto.subscribe(), MqttConfig(broker=mosquitto.address)
    payloads = [{"index": index, "text": "x" * 1_000_000} for index in range(8)]
    messages = [
        OutgoingMessage("lambwatch/lab/coupon-1/large", json.dumps(payload), qos=payload["index"] % 2)
        for payload in payloads
    ]
    async with Connector(config, config.address, "test")(None) as client:
        assert client.max_in_flight == (20 if sys.platform == "linux" else 1)
        assert await client.publish_messages(messages) == [None] * 8
    await wait_until(lambda: len(subscriber.get_messages("large")) == 8)
    assert subscriber.get_messages("large") == payloads
