"""The layouts of MAT files from Acellent's systems, which define each path in a struct.

Acellent's software saves signals ``s0..sN``, drives ``a0..aN`` and a ``setup`` struct. The NASA and Stanford
composites data set holds the same records as one struct array, with the signals inside each struct.
"""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.formats.recording import MIN_SAMPLES, Channel, Recording

_PATH_STRUCT_FIELDS = {"actuator", "sensor", "signal_sensor"}


def is_acellent(variables: dict[str, Any]) -> bool:
    """Return whether `variables` is a record of Acellent's software, even a truncated one."""
    setup = variables.get("setup")
    return (isinstance(setup, dict) and "signal_definition" in setup) or {"s0", "a0"} <= variables.keys()


def parse_acellent_variables(path: Path, variables: dict[str, Any]) -> tuple[Recording, ...]:
    """Return one recording for each burst frequency. Raises `FormatError`."""
    setup = variables.get("setup")
    if not isinstance(setup, dict):
        raise FormatError(f"{path}: no 'setup' struct; the file is truncated or is not an Acellent record")
    signal_definition = setup.get("signal_definition")
    definitions = signal_definition if isinstance(signal_definition, list) else [signal_definition]
    if not definitions or not all(isinstance(definition, dict) for definition in definitions):
        raise FormatError(f"{path}: setup.signal_definition is missing or is not a struct")
    for name in variables:
        if re.fullmatch(r"s[0-9]{1,6}", name) and int(name[1:]) >= len(definitions):
            raise FormatError(f"{path}: {name} has no entry in setup.signal_definition")
    rate_hz = _get_sample_rate_hz(path, setup, "setup")
    min_length = max(MIN_SAMPLES, _get_scalar_field(path, setup, "setup", "number_data_points") or 0)
    # Empty drive records mean that no drive was recorded; missing ones mean a truncated file.
    drives = [variables.get(f"a{index}") for index in range(len(definitions))]
    has_drive = not all(isinstance(drive, np.ndarray) and not drive.size for drive in drives)
    channels_by_setting: _ChannelsBySetting = {}
    for index, definition in enumerate(definitions):
        struct_name = f"setup.signal_definition({index + 1})"
        channel = Channel(
            _get_path_name(path, definition, struct_name),
            _get_record(path, variables, f"s{index}", min_length),
            _get_record(path, variables, f"a{index}", min_length) if has_drive else None,
        )
        frequency_hz = _get_scalar_field(path, definition, struct_name, "frequency1")
        channels_by_setting.setdefault((frequency_hz, rate_hz), []).append(channel)
    return _build_recordings(
        path, channels_by_setting, _get_scalar_field(path, setup, "setup", "temperature")
    )


def find_path_structs(node: Any) -> list[dict[str, Any]]:
    """Return the structs at any depth of `node` that hold a path's numbers and its signal."""
    if isinstance(node, dict) and node.keys() >= _PATH_STRUCT_FIELDS:
        return [node]
    members = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [struct for member in members for struct in find_path_structs(member)]


def parse_path_structs(path: Path, structs: list[dict[str, Any]]) -> tuple[Recording, ...]:
    """Return one recording for each burst frequency in the result of `find_path_structs`."""
    channels_by_setting: _ChannelsBySetting = {}
    for number, struct in enumerate(structs, 1):
        struct_name = f"path_data({number})"
        channel = Channel(
            _get_path_name(path, struct, struct_name),
            _get_record(path, struct, "signal_sensor", MIN_SAMPLES),
            _get_record(path, struct, "signal_actuator", MIN_SAMPLES)
            if "signal_actuator" in struct
            else None,
        )
        frequency_hz = _get_scalar_field(path, struct, struct_name, "frequency")
        rate_hz = _get_sample_rate_hz(path, struct, struct_name)
        channels_by_setting.setdefault((frequency_hz, rate_hz), []).append(channel)
    return _build_recordings(path, channels_by_setting, None)


type _ChannelsBySetting = dict[tuple[float | None, float], list[Channel]]
"""Channels by burst frequency and sample rate, in Hz."""


def _build_recordings(
    path: Path, channels_by_setting: _ChannelsBySetting, temperature_c: float | None
) -> tuple[Recording, ...]:
    frequencies_hz = {
        frequency_hz for frequency_hz, _ in channels_by_setting if frequency_hz and frequency_hz > 0
    }
    # A path that states no frequency shares that of the others, if they have only one.
    default_hz = min(frequencies_hz) if len(frequencies_hz) == 1 else None
    groups: _ChannelsBySetting = {}
    for (frequency_hz, rate_hz), channels in channels_by_setting.items():
        groups.setdefault(
            (frequency_hz if frequency_hz in frequencies_hz else default_hz, rate_hz), []
        ).extend(channels)
    return tuple(
        Recording(path, tuple(channels), rate_hz, frequency_hz, temperature_c)
        for (frequency_hz, rate_hz), channels in groups.items()
    )


def _get_scalar_field(path: Path, struct: Any, struct_name: str, field: str) -> float | None:
    """Return a scalar field of `struct`, or None if it is absent, empty or NaN."""
    value = np.asarray(struct.get(field, ()), dtype=object if isinstance(struct.get(field), list) else None)
    if value.size == 0:
        return None
    if value.size > 1 or value.dtype.kind not in "iuf" or math.isinf(number := float(value.item())):
        raise FormatError(f"{path}: {struct_name}.{field} is not a single finite number")
    return None if math.isnan(number) else number


def _get_sample_rate_hz(path: Path, struct: Any, struct_name: str) -> float:
    rate_hz = _get_scalar_field(path, struct, struct_name, "sampling_rate")
    if rate_hz is None or rate_hz <= 0:
        raise FormatError(f"{path}: {struct_name}.sampling_rate is missing or is not positive")
    return rate_hz


def _get_path_name(path: Path, definition: Any, struct_name: str) -> str:
    transducer_numbers = []
    for field in ("actuator", "sensor"):
        number = _get_scalar_field(path, definition, struct_name, field)
        if number is None or number < 0 or not number.is_integer():
            raise FormatError(f"{path}: {struct_name}.{field} is missing or is not a non-negative integer")
        transducer_numbers.append(str(int(number)))
    return "-".join(transducer_numbers)


def _get_record(path: Path, variables: dict[str, Any], name: str, min_length: float) -> NDArray[Any]:
    if name not in variables:
        raise FormatError(f"{path}: record {name} is missing; the file may be truncated")
    record = variables[name]
    if not isinstance(record, np.ndarray) or record.ndim != 1 or record.dtype.kind not in "iuf":
        raise FormatError(f"{path}: {name} is not a column of real numbers")
    if len(record) < min_length:
        raise FormatError(
            f"{path}: {name} is too short or truncated: {len(record)} samples, "
            f"and the minimum is {min_length:g}"
        )
    return record
