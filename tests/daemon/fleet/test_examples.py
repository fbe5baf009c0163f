"""Tests of the Telegraf, Grafana and Mosquitto bridge examples."""

import asyncio
import json
import re
import tomllib
from pathlib import Path

from lambwatch.daemon.common.clock import SystemClock
from lambwatch.daemon.config.mqtt import MqttConfig
from lambwatch.daemon.fleet.registry import FleetRegistry
from lambwatch.daemon.fleet.subscriber import FleetSubscriber
from lambwatch.daemon.messages.json_schema import generate_json_schema
from support.fleets import build_messages
from support.mosquitto import Mosquitto
from support.polling import wait_until

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_telegraf_and_grafana_examples_use_only_existing_fields():
    config = tomllib.loads((EXAMPLES / "telegraf" / "telegraf.conf").read_text())
    stored_fields = {}
    for consumer in config["inputs"]["mqtt_consumer"]:
        for name in (topic.split("/")[-1] for topic in consumer["topics"]):
            fields = json.loads(generate_json_schema(name))["properties"]
            assert {"simulated"} <= set(consumer["tag_keys"]) <= fields.keys()
            interval_fields = [
                key for key, field_schema in fields.items() if "IntervalEstimate" in str(field_schema)
            ]
            stored_fields[name] = {
                f"{key}_{bound}" for key in interval_fields for bound in ("estimate", "low", "high")
            }
            stored_fields[name] |= fields.keys() & consumer["json_string_fields"]
    for panel in json.loads((EXAMPLES / "telegraf" / "grafana.json").read_text())["panels"]:
        query = panel["targets"][0]["query"]
        queried_fields = set(re.findall(r'_field == "(\w+)"', query))
        assert queried_fields
        assert "simulated" in query + str(panel.get("fieldConfig"))
        assert queried_fields <= stored_fields[re.search(r'_measurement == "(\w+)"', query)[1]]


async def test_bridge_example_forwards_site_to_central_broker(mosquitto, tmp_path):
    (tmp_path / "site").mkdir()
    site, bridge = Mosquitto(tmp_path / "site"), (EXAMPLES / "mosquitto" / "bridge.conf").read_text()
    bridge = re.sub(r"bridge_cafile .*", "", bridge).replace("centre.example:8883", mosquitto.address)
    assert ".example" not in bridge
    site.config.write_text(site.config.read_text() + bridge)
    site.start()
    registry = FleetRegistry(SystemClock(), 3600)
    subscriber_task = asyncio.create_task(
        FleetSubscriber(MqttConfig(broker=mosquitto.address), registry).run()
    )
    try:
        for message in build_messages("a", "warning", 5.0, cycles_left=1000):
            site.publish(*message, "-r")
        await wait_until(
            lambda: any(status.cycles_left and not status.notes for status in registry.get_ranking())
        )
        assert [(status.level, status.notes) for status in registry.get_ranking()] == [("warning", ())]
    finally:
        site.stop()
        subscriber_task.cancel()
        await asyncio.wait([subscriber_task])
