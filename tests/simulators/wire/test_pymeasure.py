"""Checks the simulated instruments with pymeasure's drivers, which were written for the real instruments."""

import asyncio

import numpy as np
import pytest
from pymeasure.instruments.agilent import Agilent33500
from pymeasure.instruments.keysight import KeysightDSOX1102G

from lambwatch.drivers.link import LinkSettings
from lambwatch.simulators import PERFECT, Specimen, WaveSimulator
from lambwatch.simulators.wire import serve_rig

pytestmark = pytest.mark.filterwarnings("ignore:It is not known whether this device support:FutureWarning")
VISA_OPTIONS = {"visa_library": "@py", "read_termination": "\n", "write_termination": "\n"}


def acquire_waveform(generator, scope):
    phase = np.linspace(0, 10 * np.pi, 501)
    generator.output = False
    generator.output_load = "INF"
    generator.data_volatile_clear()
    generator.data_arb("tone", np.rint(32767 * np.sin(phase) * np.sin(phase / 10) ** 2).astype(int))
    generator.arb_file = "tone"
    generator.shape = "ARB"
    generator.arb_srate = 25e6
    generator.amplitude = 5
    generator.burst_mode = "TRIG"
    generator.burst_ncycles = 1
    generator.trigger_source = "BUS"
    generator.burst_state = True
    generator.output = True
    assert (generator.shape, generator.channels[1].amplitude, generator.burst_state) == ("ARB", 5, True)

    scope.ch1.setup(display=True, coupling="dc", offset=0, probe_attenuation=1, vertical_range=2)
    scope.timebase_setup(mode="main", offset=48e-6, horizontal_range=100e-6)
    scope.acquisition_type = "normal"
    scope.waveform_format = "ascii"
    scope.write(":TRIGger:EDGE:SOURce CHANnel2;LEVel 1")
    scope.single()
    assert scope.check_errors() == []
    generator.trigger()
    generator.wait_for_trigger(timeout=10)
    volts, preamble = scope.download_data("channel1", 2000)
    assert generator.check_errors() == scope.check_errors() == []
    return volts, preamble


async def test_pymeasure_drivers_on_simulated_rig_acquire_expected_waveform():
    def run_session(addresses):
        generator = Agilent33500(
            LinkSettings(addresses["generator"]).resource, timeout=10_000, **VISA_OPTIONS
        )
        scope = KeysightDSOX1102G(LinkSettings(addresses["scope"]).resource, **VISA_OPTIONS)
        try:
            return acquire_waveform(generator, scope)
        finally:
            generator.adapter.connection.close()
            scope.adapter.connection.close()

    async with serve_rig(Specimen(), imperfections=PERFECT) as rig:
        rig.bench.switch.handle_line("ROUT:CLOS (@1102,1205)")
        volts, preamble = await asyncio.to_thread(run_session, rig.addresses)
    expected_scan = WaveSimulator(Specimen(), sample_rate_hz=20e6, samples=2000, imperfections=PERFECT).scan()
    assert (preamble["points"], preamble["xincrement"], preamble["xorigin"]) == (2000, 5e-8, -2e-6)
    assert volts == pytest.approx(expected_scan.signals[4], abs=0.015)
