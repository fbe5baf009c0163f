"""The JSON Schema of each topic, generated from its message model."""

import json
from typing import Any

from pydantic import TypeAdapter

from lambwatch.daemon.messages.commands import COMMAND_ADAPTER
from lambwatch.daemon.messages.core import (
    ActiveAlarms,
    Alert,
    IndicesMessage,
    Reply,
    StateMessage,
    StatusMessage,
)
from lambwatch.daemon.messages.dic import DicMessage
from lambwatch.daemon.messages.forecast import ForecastMessage
from lambwatch.daemon.messages.hidden_crack import HiddenCrackMessage

MESSAGE_TYPES: dict[str, TypeAdapter[Any]] = {
    "status": TypeAdapter(StatusMessage),
    "state": TypeAdapter(StateMessage),
    "alerts": TypeAdapter(Alert),
    "alarms": TypeAdapter(ActiveAlarms),
    "indices": TypeAdapter(IndicesMessage),
    "dic": TypeAdapter(DicMessage),
    "forecast": TypeAdapter(ForecastMessage),
    "hidden-crack": TypeAdapter(HiddenCrackMessage),
    "commands": COMMAND_ADAPTER,
    "replies": TypeAdapter(Reply),
}


def generate_json_schema(topic: str) -> str:
    """Return the JSON Schema of `topic`, a key of `MESSAGE_TYPES`, as indented JSON."""
    schema = MESSAGE_TYPES[topic].json_schema(mode="validation" if topic == "commands" else "serialization")
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=1)
