"""Print each state and alert. Usage: python subscriber.py HOST PORT"""

import json
import sys

from paho.mqtt import subscribe


def print_message(client, userdata, message):
    if not message.payload:  # A retained message has been deleted.
        return
    body = json.loads(message.payload)
    if "state" in body:
        suffix = ["(simulated)"] if body.get("simulated") else []
        print(message.topic, body["state"], body["crack_mm"], body["reason"], *suffix, flush=True)
    elif not body["online"]:
        print(message.topic, "offline: its last state is no longer current", flush=True)


topics = ["lambwatch/+/+/state", "lambwatch/+/+/alerts", "lambwatch/+/+/status"]
subscribe.callback(print_message, topics, qos=1, hostname=sys.argv[1], port=int(sys.argv[2]))
