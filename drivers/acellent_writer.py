"""The writer of scans in Acellent's MAT file layout."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from lambwatch.drivers.errors import FormatError
from lambwatch.drivers.file_io.files import write_atomically
from lambwatch.drivers.pzt import Acquisition, Scan

_DEFINITION_FIELDS = ("actuator", "sensor", "amplitude", "signal_type", "frequency1", "gain")
_EMPTY_ARRAY = np.empty((0, 0))


def write_acellent(path: Path | str, scan: Scan, acquisition: Acquisition | None = None) -> None:
    """Write `scan` to `path` atomically.

    A missing drive, and settings that neither `scan` nor `acquisition` specifies, are written as empty
    arrays. Raises `FormatError` if the file cannot be written, or a path name is invalid or is not in
    `acquisition`.
    """
    from scipy.io import savemat

    path = Path(path)
    setup: dict[str, Any] = {
        "sampling_rate": float(scan.sample_rate_hz),
        "number_data_points": float(scan.signals.shape[1]),
        "averaging_number": float(acquisition.averaging) if acquisition else _EMPTY_ARRAY,
        "number_pretrigger": _EMPTY_ARRAY,
        "signal_definition": np.array(
            [_build_signal_definition(path, name, scan, acquisition) for name in scan.paths],
            dtype=[(field, object) for field in _DEFINITION_FIELDS],
        ).reshape(1, -1),
    }
    if scan.temperature_c is not None:
        setup["temperature"] = float(scan.temperature_c)
    variables: dict[str, Any] = {"setup": setup}
    for index, signal in enumerate(scan.signals):
        variables[f"a{index}"] = _EMPTY_ARRAY if scan.drive is None else scan.drive[index % len(scan.drive)]
        variables[f"s{index}"] = signal
    content = io.BytesIO()
    savemat(content, variables, oned_as="column")
    write_atomically(path, content.getvalue())


def _build_signal_definition(
    path: Path, name: str, scan: Scan, acquisition: Acquisition | None
) -> tuple[Any, ...]:
    match = re.fullmatch(r"([0-9]+)-([0-9]+)", name)
    if not match:
        raise FormatError(f"{path}: cannot store the path {name!r}, which is not named like '1-4'")
    actuator, sensor = float(match[1]), float(match[2])
    if acquisition is None:
        return actuator, sensor, _EMPTY_ARRAY, _EMPTY_ARRAY, scan.frequency_hz or _EMPTY_ARRAY, _EMPTY_ARRAY
    if name not in acquisition.paths:
        raise FormatError(f"{path}: the scan's path {name} is not in the acquisition")
    definition = acquisition.definitions[acquisition.paths.index(name)]
    return (
        actuator,
        sensor,
        definition.amplitude_v,
        definition.signal_type,
        definition.frequency_hz,
        definition.gain_db,
    )
