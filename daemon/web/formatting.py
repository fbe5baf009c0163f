"""Formats the times, counts and quantities that the pages show. Every time is in UTC."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime

from lambwatch.daemon.messages.core import StateMessage, format_crack_size
from lambwatch.daemon.store.actions import StoredAction

CONDITIONS = {
    "temperature_c": ("Temperature", "°C"),
    "load_kn": ("Load", "kN"),
    "strain_microstrain": ("Strain", "µε"),
}
"""The name and unit of each measured condition in a state message."""

# By the suffix of a config key or action field. A longer suffix precedes any suffix that it ends with.
_UNITS = {
    "_kg_m3": "kg/m³",
    "_kn_per_s": "kN/s",
    "_per_s": "per s",
    "_microstrain": "µε",
    "_days": "days",
    "_gpa": "GPa",
    "_mpa": "MPa",
    "_deg": "°",
    "_mm": "mm",
    "_kn": "kN",
    "_hz": "Hz",
    "_mb": "MB",
    "_px": "px",
    "_us": "µs",
    "_c": "°C",
    "_s": "s",
    "_v": "V",
}
_ACTION_FORMATS = {
    "note": "{text}",
    "label": "Inspection {seq:,} is {crack_mm:g} mm (label {id}).",
    "withdraw": "Label {id} is withdrawn.",
    "shelve": "Alarm {alarm} is shelved for {hours:g} h.",
    "unshelve": "Alarm {alarm} is unshelved.",
    "rebaseline": "A new baseline is started, with a crack of {crack_mm:g} mm: {reason}",
    "renew-reference": "The camera takes a new reference image: {reason}",
    "block": "{cycles:,} cycles at {mean_kn:.4g} ± {amplitude_kn:.4g} kN.",
    "test ended": "{detail}.",
    "confirmed-at-end": "The pending {state} state is confirmed, because no inspection follows.",
}


def format_timestamp(time: datetime) -> str:
    """Format `time` to the second, in UTC and with that suffix."""
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def format_count(number: float | None) -> str:
    """Format `number` as an integer with thousands separators, and None as an empty string."""
    return "" if number is None else f"{number:,.0f}"


def format_inspection(seq: int | None, cycle: float | None) -> str:
    """Identify an inspection by its sequence number, and by its cycle if that is known."""
    return f"inspection {format_count(seq)}" + ("" if cycle is None else f", cycle {format_count(cycle)}")


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which there are at least two."""
    for unit, unit_s in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def format_state_size(state: StateMessage) -> str:
    """Format the crack size of `state`, or return an empty string if it has none."""
    return format_crack_size(state.crack_mm, state.beyond_calibration)


def describe_conditions(state: StateMessage) -> dict[str, str]:
    """Return the measured conditions of `state` with their units, by name."""
    return {
        name: f"{value:z,.4g} {unit}" if abs(value) < 1000 else f"{value:,.0f} {unit}"
        for field, (name, unit) in CONDITIONS.items()
        if (value := getattr(state, field)) is not None
    }


def format_sentence(text: str) -> str:
    """Capitalise the first letter of `text`, and end it with a full stop."""
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."


def flatten_fields(value: object, dotted_key: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted key and the value of each leaf that is set. Tables in a list are numbered from 1."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        value = dict(enumerate(value, 1))
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from flatten_fields(child, f"{dotted_key}.{key}" if dotted_key else str(key))
    elif value not in (None, []):
        yield dotted_key, value


def describe_field(dotted_key: str, value: object) -> tuple[str, str]:
    """Return the name of a config key or action field in words, and its value with the key's unit."""
    words, unit = [], ""
    for part in dotted_key.split("."):
        suffix = next((suffix for suffix in _UNITS if part.endswith(suffix)), "")
        unit = _UNITS.get(suffix, unit)
        words.append(part.removesuffix(suffix).replace("_", " ").replace("pzt", "PZT"))
    name = " ".join(words)
    text = "not set" if value is None else f"{_format_value(value)} {unit}".strip()
    return name[:1].upper() + name[1:], text


def describe_action(action: StoredAction) -> str:
    """Describe `action` in a sentence, or list its fields if it has no known format."""
    detail = action.detail
    if action.name == "acknowledge":
        subject = f"Alarm {detail['alarm']} is" if detail.get("alarm") else "All alarms are"
        return f"{subject} acknowledged" + (f" at level {detail['state']}." if detail.get("state") else ".")
    # An action of another release may lack a field.
    with suppress(KeyError, TypeError, ValueError):
        text = _ACTION_FORMATS[action.name].format_map(detail)
        return text + _describe_block_step(detail) if action.name == "block" else text
    fields = (describe_field(key, value) for key, value in flatten_fields(detail) if key != "by")
    return "; ".join(f"{name}: {text}" for name, text in fields)


def _describe_block_step(detail: Mapping[str, object]) -> str:
    """Return the sentences that follow the loads of a block in a sequence; empty for a constant load."""
    text = f" Step {detail['step']} of pass {detail['pass_number']}." if detail.get("step") else ""
    delta_k = detail.get("delta_k_mpa_sqrt_m")
    return f"{text} ΔK is {delta_k:.2f} MPa √m." if delta_k else text


def _format_value(value: object) -> str:
    match value:
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return f"{value:,.10g}"
        case list():
            return ", ".join(
                f"({_format_value(item)})" if isinstance(item, list) else _format_value(item)
                for item in value
            )
        case _:
            return str(value)
