"""The connections between the generator, the oscilloscope, the switch matrix and the PZTs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from lambwatch.drivers.errors import SettingsError
from lambwatch.drivers.pzt import Acquisition, SignalDefinition

Crosspoint = tuple[int, int]
"""The row and column of a relay."""
_GENERATOR_MAX_PEAK_V = 10
_GENERATOR_OUTPUT_OHM = 50


@dataclass(frozen=True)
class Wiring:
    """The wiring of one matrix card: a row each for the drive and the oscilloscope, and a column per PZT.

    Raises `SettingsError` for invalid values, or if the drive could be connected to the oscilloscope's
    input.
    """

    amplifier_gain: float
    """Volts at the actuator per volt from the generator; 1 with no amplifier."""
    amplifier_input_ohm: float = math.inf
    """The generator's load. With the default, the actual voltage never exceeds the requested voltage."""
    slot: int = 1
    drive_row: int = 1
    scope_row: int = 2
    columns: Mapping[int, int] | None = None
    """The column of each PZT number. By default, PZT n is on column n."""
    sensor_channel: int = 1
    trigger_channel: int = 2
    """The oscilloscope channel that is connected to the generator's Sync output."""

    def __post_init__(self) -> None:
        if self.drive_row == self.scope_row:
            raise SettingsError(f"row {self.drive_row} would join the drive line to the scope's input")
        pzt_by_column: dict[int, int] = {}
        for pzt, column in (self.columns or {}).items():
            if pzt_by_column.setdefault(column, pzt) != pzt:
                raise SettingsError(
                    f"PZTs {pzt_by_column[column]} and {pzt} share column {column},"
                    " which could join the drive line to the scope's input"
                )
        if not 0 < self.amplifier_gain < math.inf:
            raise SettingsError(f"amplifier_gain must be positive, not {self.amplifier_gain}")
        if not (1 <= self.amplifier_input_ohm <= 10e3 or self.amplifier_input_ohm == math.inf):
            raise SettingsError(
                f"amplifier_input_ohm must be from 1 to 10000, or inf, not {self.amplifier_input_ohm}"
            )
        if len({self.sensor_channel, self.trigger_channel} & {1, 2, 3, 4}) != 2:
            raise SettingsError(
                "sensor_channel and trigger_channel must be two of channels 1 to 4, not "
                f"{self.sensor_channel} and {self.trigger_channel}"
            )
        if not 1 <= self.slot <= 8:
            raise SettingsError(f"slot must be from 1 to 8, not {self.slot}")

    def get_crosspoints(self, definition: SignalDefinition) -> set[Crosspoint]:
        """Return the relays to close for the path of `definition`."""
        return {
            (self.drive_row, self._get_column(definition.actuator)),
            (self.scope_row, self._get_column(definition.sensor)),
        }

    def validate_acquisition(self, acquisition: Acquisition) -> None:
        """Raise `SettingsError` if a PZT has no column or an amplitude exceeds the maximum drive voltage."""
        max_amplitude_v = (
            self.amplifier_gain
            * _GENERATOR_MAX_PEAK_V
            / (1 + _GENERATOR_OUTPUT_OHM / self.amplifier_input_ohm)
        )
        for definition in acquisition.definitions:
            self.get_crosspoints(definition)
            if definition.amplitude_v > max_amplitude_v:
                raise SettingsError(
                    f"path {definition.path}: {definition.amplitude_v:g} V is more than the "
                    f"{max_amplitude_v:g} V that the generator outputs with an amplifier_gain of "
                    f"{self.amplifier_gain:g}"
                )

    def _get_column(self, pzt: int) -> int:
        if self.columns is None:
            return pzt
        if pzt not in self.columns:
            raise SettingsError(f"the wiring gives PZT {pzt} no column")
        return self.columns[pzt]
