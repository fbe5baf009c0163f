"""Simulates channel 1 of a Keysight 33500B waveform generator."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lambwatch.simulators.wire.scpi import (
    DATA_OUT_OF_RANGE,
    ILLEGAL_PARAMETER,
    SETTINGS_CONFLICT,
    ScpiDevice,
    ScpiError,
    create_choice_parser,
    create_float_parser,
    create_integer_parser,
    parse_boolean,
)

_SOURCE_IMPEDANCE_OHM = 50
_DAC_FULL_SCALE = 32767
_MIN_WAVEFORM_POINTS, _MAX_WAVEFORM_POINTS = 8, 65536
_MAX_SIMULATED_REPEATS = 8
_TRIGGER_IGNORED = '-211,"Trigger ignored"'


@dataclass(frozen=True, eq=False)
class GeneratorOutput:
    """The generator's output in response to one trigger."""

    open_circuit_v: NDArray[np.float64]
    """The samples from the trigger onwards, before the 50 ohm source impedance."""
    sample_rate_hz: float
    has_sync_pulse: bool


class GeneratorDevice(ScpiDevice):
    """A generator that passes its output to `on_trigger`. Only a triggered arbitrary waveform is non-zero."""

    def __init__(self, on_trigger: Callable[[GeneratorOutput], None]) -> None:
        super().__init__("Agilent Technologies,33522B,SIMULATED,4.00-1.19-2.00-58-00")
        self._on_trigger = on_trigger
        self._waveforms: dict[str, NDArray[np.float64]] = {}
        source_prefix = "[SOURce[1]:]"
        parse_function = create_choice_parser(
            "SINusoid", "SQUare", "TRIangle", "RAMP", "PULSe", "NOISe", "ARBitrary", "DC"
        )
        for setting in (
            ("output", "OUTPut[1][:STATe]", parse_boolean, False),
            ("load_ohm", "OUTPut[1]:LOAD", create_float_parser(1, math.inf), 50.0),
            ("sync", "OUTPut:SYNC[:STATe]", parse_boolean, True),
            ("trigger_out", "OUTPut:TRIGger[:STATe]", parse_boolean, False),
            ("function", f"{source_prefix}FUNCtion", parse_function, "SIN"),
            ("frequency_hz", f"{source_prefix}FREQuency", create_float_parser(1e-6, 30e6), 1e3),
            ("waveform", f"{source_prefix}FUNCtion:ARBitrary", self._parse_waveform_name, '""'),
            ("rate_hz", f"{source_prefix}FUNCtion:ARBitrary:SRATe", create_float_parser(1e-6, 250e6), 40e3),
            (
                "filter",
                f"{source_prefix}FUNCtion:ARBitrary:FILTer",
                create_choice_parser("NORMal", "STEP", "OFF"),
                "STEP",
            ),
            ("level_vpp", f"{source_prefix}VOLTage[:AMPLitude]", self._parse_level_vpp, 0.1),
            ("unit", f"{source_prefix}VOLTage:UNIT", create_choice_parser("VPP"), "VPP"),
            ("offset_v", f"{source_prefix}VOLTage:OFFSet", create_float_parser(-10, 10), 0.0),
            ("burst", f"{source_prefix}BURSt:STATe", parse_boolean, False),
            ("burst_mode", f"{source_prefix}BURSt:MODE", create_choice_parser("TRIGgered", "GATed"), "TRIG"),
            ("burst_cycles", f"{source_prefix}BURSt:NCYCles", create_integer_parser(1, 10**8), 1),
            (
                "trigger",
                "TRIGger[1]:SOURce",
                create_choice_parser("IMMediate", "EXTernal", "TIMer", "BUS"),
                "IMM",
            ),
        ):
            self.register_setting(*setting)
        self.register_handler(f"{source_prefix}DATA:VOLatile:CLEar", lambda _: self._waveforms.clear())
        self.register_handler(f"{source_prefix}DATA:ARBitrary", lambda text: self._store_waveform(text, 1))
        self.register_handler(
            f"{source_prefix}DATA:ARBitrary:DAC", lambda text: self._store_waveform(text, _DAC_FULL_SCALE)
        )
        self.register_handler("*TRG", self._handle_trigger)
        self.register_handler("TRIGger[1]", self._handle_trigger)

    @property
    def _open_circuit_ratio(self) -> float:
        """The open-circuit voltage per programmed volt, 1 + R_source / R_load, for the configured load."""
        return 1 + _SOURCE_IMPEDANCE_OHM / float(self.state["load_ohm"])

    def _parse_level_vpp(self, text: str) -> float:
        return float(
            create_float_parser(2e-3 / self._open_circuit_ratio, 20 / self._open_circuit_ratio)(text)
        )

    def _parse_waveform_name(self, text: str) -> str:
        if (name := _normalize_name(text)) not in self._waveforms:
            raise ScpiError(ILLEGAL_PARAMETER)
        return name

    def _store_waveform(self, text: str, full_scale: int) -> None:
        name, *fields = text.split(",")
        if _normalize_name(name) in self._waveforms:
            raise ScpiError(SETTINGS_CONFLICT)
        if not _MIN_WAVEFORM_POINTS <= len(fields) <= _MAX_WAVEFORM_POINTS:
            raise ScpiError(DATA_OUT_OF_RANGE)
        parse_sample = create_float_parser(-full_scale, full_scale)
        self._waveforms[_normalize_name(name)] = (
            np.array([parse_sample(field) for field in fields]) / full_scale
        )

    def _handle_trigger(self, _: str) -> None:
        state = self.state
        if not (state["burst"] and state["burst_mode"] == "TRIG" and state["trigger"] == "BUS"):
            raise ScpiError(_TRIGGER_IGNORED)
        if state["output"] and state["function"] == "ARB" and state["waveform"] in self._waveforms:
            repeat_count = min(state["burst_cycles"], _MAX_SIMULATED_REPEATS)
            waveform = np.tile(self._waveforms[state["waveform"]], repeat_count)
        else:
            waveform = np.zeros(_MIN_WAVEFORM_POINTS)
        open_circuit_v = waveform * state["level_vpp"] / 2 * self._open_circuit_ratio
        self._on_trigger(GeneratorOutput(open_circuit_v, state["rate_hz"], state["sync"]))


def _normalize_name(name: str) -> str:
    """Return a waveform name in upper case and double quotes."""
    return '"' + name.strip().strip("\"'").upper() + '"'
