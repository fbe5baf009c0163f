"""Tests of Home Assistant discovery. Jinja renders the templates, as it does in Home Assistant."""

import asyncio
import json
import re

from aiomqtt import Client
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from lambwatch.daemon.config import MonitorConfig
from lambwatch.daemon.mqtt.home_assistant import build_discovery_message
from support.fleets import build_messages
from support.monitors import FakeClock, get_undamaged_record, run_test_monitor

JINJA = ImmutableSandboxedEnvironment(undefined=StrictUndefined)


def render_template(template, payload):
    return JINJA.from_string(template).render(value_json=json.loads(payload))


def render_entities(config, messages):
    return {
        key: render_template(entity["value_template"], messages[entity["state_topic"]])
        for key, entity in config["components"].items()
        if entity["state_topic"] in messages
    }


async def test_discovery_late_subscriber_finds_device_and_values(mosquitto, tmp_path):
    name, payloads = "{{ 1 }} <script>", {}
    async with (
        run_test_monitor(
            tmp_path / "d", FakeClock(), mosquitto, {"home_assistant": True}, structure=name
        ) as monitor,
        Client("127.0.0.1", mosquitto.port) as client,
        asyncio.timeout(60),
    ):
        await monitor.inspections.process_inspection(get_undamaged_record())
        assert await monitor.publisher.flush(30)
        await client.subscribe("#")
        while not {"config", "status", "state", "alarms"} <= {topic.split("/")[-1] for topic in payloads}:
            message = await anext(client.messages)
            payloads[message.topic.value] = message.payload
    (topic,) = [
        topic for topic in payloads if re.fullmatch(r"homeassistant/device/[\w-]+/config", topic, re.ASCII)
    ]
    config = json.loads(payloads[topic])
    assert config["device"]["name"] == f"lab {name}"
    assert (
        render_template(config["availability_template"], payloads[config["availability_topic"]]) == "online"
    )
    unknown_sizes = dict.fromkeys(["crack_mm", "crack_low_mm", "crack_high_mm"], "None")
    payloads.pop(f"lambwatch/lab/{name}/forecast", None)
    assert (
        render_entities(config, payloads)
        == {"state": "healthy", "cracked": "OFF", "sensor_fault": "OFF", "simulated": "OFF"} | unknown_sizes
    )


def test_discovery_simulated_data_is_marked_on_device_and_entity():
    (config,) = map(
        json.loads, build_discovery_message(MonitorConfig(structure="a"), simulated=True).values()
    )
    assert config["device"]["name"] == "lab a (simulated)"
    assert render_entities(config, dict(build_messages("a", simulated=True)))["simulated"] == "ON"


def test_discovery_unknown_state_is_not_shown_as_undamaged():
    (config,) = map(json.loads, build_discovery_message(MonitorConfig(structure="a")).values())
    assert render_entities(config, dict(build_messages("a", "unknown")))["cracked"] == "None"
    assert render_entities(config, dict(build_messages("a", "unknown", alarm="warning")))["cracked"] == "ON"
    entities = render_entities(
        config, dict(build_messages("a", "warning", 5, cycles_left=1000, alarms={"sensor": "active"}))
    )
    assert [entities[key] for key in ("cracked", "sensor_fault", "crack_mm", "cycles_left")] == [
        "ON",
        "ON",
        "5.0",
        "800.0",
    ]
