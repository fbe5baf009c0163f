"""Tests of the embedded broker's publish permissions, with paho clients."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
from aiomqtt import Client, MqttError, Will

from lambwatch.daemon.mqtt.home_assistant import get_discovery_topic
from support.monitors import FakeClock, get_undamaged_record, run_test_monitor
from support.mosquitto import find_executable
from support.polling import wait_until

PREFIX, GUEST_PREFIX = "lambwatch/lab/coupon-1", "lambwatch/lab/guest"


@pytest.fixture
async def host(tmp_path):
    mqtt = {"embedded_port": 0, "home_assistant": True}
    async with run_test_monitor(tmp_path / "host", FakeClock(), mqtt=mqtt) as monitor:
        await monitor.inspections.process_inspection(get_undamaged_record())
        assert await monitor.publisher.flush(60)
        yield monitor


def create_client(host, **options):
    return Client("127.0.0.1", host.publisher.address.port, timeout=60, **options)


@asynccontextmanager
async def run_guest(host, directory, structure="guest"):
    broker = SimpleNamespace(address=str(host.publisher.address))
    async with run_test_monitor(directory, FakeClock(), broker, structure=structure) as monitor:
        yield monitor


async def receive_until(client, last_topic):
    payloads = {}
    async with asyncio.timeout(60):
        while last_topic not in payloads:
            message = await anext(client.messages)
            payloads[message.topic.value] = message.payload
    return payloads


async def read_retained(host):
    async with create_client(host) as client:
        await client.subscribe("#")
        await client.publish("end", "1")
        return await receive_until(client, "end")


@pytest.mark.parametrize("payload", [b"other", b""])
async def test_publish_on_daemon_topic_is_neither_delivered_nor_retained(host, payload):
    topics = [f"{PREFIX}/{name}" for name in ("state", "status", "alarms", "alerts", "replies")]
    open_topics = [f"{PREFIX}/commands", f"{PREFIX}0/state", "homeassistant/status", "last"]
    async with create_client(host) as client:
        await client.subscribe("#")
        for topic in [*topics, get_discovery_topic(PREFIX), *open_topics]:
            await client.publish(topic, payload, qos=1, retain=True)
        received = await receive_until(client, "last")
    assert [topic for topic, value in received.items() if value == payload] == open_topics
    retained = await read_retained(host)
    assert b'"healthy"' in retained[f"{PREFIX}/state"]
    assert b'"online":true' in retained[f"{PREFIX}/status"]
    assert b"components" in retained[get_discovery_topic(PREFIX)]


async def test_connect_with_will_on_daemon_topic_is_refused(host):
    for topic in (f"{PREFIX}/state", f"{PREFIX}/status", get_discovery_topic(PREFIX)):
        with pytest.raises(MqttError, match="Not authorized"):
            async with create_client(host, will=Will(topic, "other", retain=True)):
                pass


async def test_host_client_id_after_restart_is_different(tmp_path):
    client_ids = set()
    for _ in range(2):
        async with run_test_monitor(tmp_path, FakeClock(), mqtt={"embedded_port": 0}) as monitor:
            client_ids.add(monitor.publisher._connector._identifier)
    assert len(client_ids) == 2


async def test_second_daemon_with_other_name_owns_its_topics(host, tmp_path):
    async with run_guest(host, tmp_path / "guest") as guest:
        await guest.inspections.process_inspection(get_undamaged_record())
        assert await guest.publisher.flush(60)
        for clean_session in (True, False):
            client_id = guest.publisher._connector._identifier
            with pytest.raises(MqttError, match="Not authorized"):
                async with create_client(host, identifier=client_id, clean_session=clean_session):
                    pass
        async with create_client(host) as client:
            await client.publish(f"{GUEST_PREFIX}/state", "other", qos=1, retain=True)
        assert b'"healthy"' in (await read_retained(host))[f"{GUEST_PREFIX}/state"]
    async with run_guest(host, tmp_path / "guest") as restarted:
        assert await restarted.publisher.flush(60)


async def test_second_daemon_with_same_name_reports_the_refusal(host, tmp_path):
    async with run_guest(host, tmp_path / "guest", "coupon-1") as guest:
        assert "site and structure differ" in await wait_until(lambda: guest.publisher.delivery_error)
    assert b'"online":true' in (await read_retained(host))[f"{PREFIX}/status"]


async def test_will_registered_before_second_daemon_connects_is_dropped(host, tmp_path):
    port, topic = str(host.publisher.address.port), f"{GUEST_PREFIX}/state"
    options = ["-h", "127.0.0.1", "-p", port, "-t", f"{PREFIX}/status", "--will-retain"]
    early_client = await asyncio.create_subprocess_exec(
        find_executable("mosquitto_sub"),
        *options,
        "--will-topic",
        topic,
        "--will-payload",
        "other",
        stdout=asyncio.subprocess.PIPE,
    )
    await early_client.stdout.readline()
    async with run_guest(host, tmp_path / "guest") as guest:
        await guest.inspections.process_inspection(get_undamaged_record())
        assert await guest.publisher.flush(60)
        early_client.kill()
        await early_client.communicate()
        assert b'"healthy"' in (await read_retained(host))[topic]


async def test_publisher_after_simulated_changes_reconnects_and_announces_it(host):
    async with create_client(host) as client:
        host.pipeline.headers.set_simulated(True)
        host.publisher.schedule_status_update()
        assert await host.publisher.flush(60)
        await client.subscribe("#")
        retained = await receive_until(client, get_discovery_topic(PREFIX))
        assert b"(simulated)" in retained[get_discovery_topic(PREFIX)]
        assert b'"simulated":true' in retained[f"{PREFIX}/status"]
