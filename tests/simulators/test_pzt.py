"""Tests of the simulated PZT array."""

import numpy as np
import pytest

from lambwatch.drivers.errors import SettingsError
from lambwatch.drivers.pzt import Acquisition, SignalDefinition, every_path
from lambwatch.simulators import SimulatedArray, SimulatorError, Specimen, WaveSimulator


async def test_scan_with_acquisition_applies_paths_levels_and_averaging():
    definitions = (
        SignalDefinition(3, 4, frequency_hz=200e3, amplitude_v=25),
        SignalDefinition(1, 5, frequency_hz=200e3, gain_db=40),
    )
    array = SimulatedArray.from_acquisition(Specimen(), Acquisition(definitions, 12e6, 1500, averaging=4))
    await array.connect()
    scan = await array.scan()
    simulator = WaveSimulator(Specimen(), frequency_hz=200e3, sample_rate_hz=12e6, samples=1500)
    expected_mean = np.mean([simulator.scan().signals[6] for _ in range(4)], axis=0)
    assert (scan.paths, scan.sample_rate_hz, scan.frequency_hz) == (("3-4", "1-5"), 12e6, 200e3)
    assert scan.signals[0] == pytest.approx(expected_mean / 2, abs=1e-6)
    assert scan.signals[1].max() == pytest.approx(0.02)
    assert scan.drive.max(axis=1) == pytest.approx([25, 50], rel=0.05)


def test_from_acquisition_unknown_path_raises_simulator_error():
    with pytest.raises(SimulatorError, match="no path 1-9"):
        SimulatedArray.from_acquisition(Specimen(), Acquisition(every_path([1], [9])))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: SignalDefinition(2, 2), "two different PZTs"),
        (lambda: SignalDefinition(1, 2, "CHIRP"), "BURST5"),
        (lambda: Acquisition(every_path([1, 1], [4])), "1-4 is defined more than once"),
        (lambda: Acquisition(every_path([1], [4]), sample_rate_hz=24), "at least 4 times"),
        (lambda: Acquisition(every_path([1], [4]), points=100), "from 480"),
    ],
)
def test_acquisition_invalid_settings_raises_settings_error(action, message):
    with pytest.raises(SettingsError, match=message):
        action()
