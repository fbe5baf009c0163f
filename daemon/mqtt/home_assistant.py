"""Builds the Home Assistant MQTT discovery message, which describes a structure as a device."""

import hashlib
import json

from lambwatch.daemon import __version__
from lambwatch.daemon.config import MonitorConfig

_MM_OPTIONS = {"unit_of_measurement": "mm", "state_class": "measurement", "suggested_display_precision": 2}
_PROBLEM_OPTIONS = {"platform": "binary_sensor", "device_class": "problem"}
# Home Assistant shows `None` as unknown. OFF requires an inspection that found no crack.
_CRACK_EXPRESSION = (
    "'ON' if value_json.alarm or value_json.state in ['detected', 'warning', 'critical']"
    " else 'OFF' if value_json.state == 'healthy' else 'None'"
)
_SENSOR_FAULT_EXPRESSION = "'ON' if value_json.active | selectattr('kind', 'eq', 'sensor') | list else 'OFF'"


def _build_interval_expression(field: str, bound: str) -> str:
    return f"value_json.{field}.{bound} if value_json.{field} else 'None'"


# The name, the topic, the template's expression, and further options.
_ENTITIES: dict[str, tuple[str, str, str, dict[str, object]]] = {
    "state": ("State", "state", "value_json.state", {}),
    "cracked": ("Crack", "state", _CRACK_EXPRESSION, {**_PROBLEM_OPTIONS}),
    "sensor_fault": ("Sensor fault", "alarms", _SENSOR_FAULT_EXPRESSION, {**_PROBLEM_OPTIONS}),
    "simulated": (
        "Simulated data",
        "state",
        "'ON' if value_json.simulated else 'OFF'",
        {"platform": "binary_sensor"},
    ),
    "crack_mm": ("Crack size", "state", _build_interval_expression("crack_mm", "estimate"), _MM_OPTIONS),
    "crack_low_mm": (
        "Crack size, at least",
        "state",
        _build_interval_expression("crack_mm", "low"),
        _MM_OPTIONS,
    ),
    "crack_high_mm": (
        "Crack size, at most",
        "state",
        _build_interval_expression("crack_mm", "high"),
        _MM_OPTIONS,
    ),
    "cycles_left": (
        "Cycles left, at least",
        "forecast",
        _build_interval_expression("cycles_left", "low"),
        {"unit_of_measurement": "cycles"},
    ),
    "days_left": (
        "Days left, at least",
        "forecast",
        _build_interval_expression("days_left", "low"),
        {"unit_of_measurement": "d"},
    ),
}


def _get_device_id(topic_prefix: str) -> str:
    return f"lambwatch_{hashlib.sha256(topic_prefix.encode()).hexdigest()[:16]}"


def get_discovery_topic(topic_prefix: str) -> str:
    """Return the discovery topic of the structure that publishes under `topic_prefix`."""
    return f"homeassistant/device/{_get_device_id(topic_prefix)}/config"


def build_discovery_message(config: MonitorConfig, *, simulated: bool = False) -> dict[str, str]:
    """Return `{topic: payload}` of the discovery message.

    Site and structure names appear neither in the templates, where they would be evaluated, nor in the
    topic, which allows only a few characters.
    """
    prefix = config.topic_prefix
    device_id = _get_device_id(prefix)
    components = {
        key: {
            "platform": "sensor",
            "name": name,
            "unique_id": f"{device_id}_{key}",
            "state_topic": f"{prefix}/{topic}",
            "value_template": "{{ " + expression + " }}",
            **options,
        }
        for key, (name, topic, expression, options) in _ENTITIES.items()
    }
    suffix = " (simulated)" if simulated else ""
    payload = {
        "device": {
            "identifiers": [device_id],
            "name": f"{config.site} {config.structure}{suffix}",
            "model": "lambwatch",
        },
        "origin": {"name": "lambwatch", "sw_version": __version__},
        "availability_topic": f"{prefix}/status",
        "availability_template": "{{ 'online' if value_json.online else 'offline' }}",
        "qos": 1,
        "components": components,
    }
    return {get_discovery_topic(prefix): json.dumps(payload)}
