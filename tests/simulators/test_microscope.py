"""Tests of the simulated microscope."""

import numpy as np
import pytest

from lambwatch.simulators import Microscope, Specimen


def test_microscope_read_is_unbiased_non_negative_and_zero_without_crack():
    specimen = Specimen()
    microscope = Microscope(specimen, sd_mm=0.1)

    def take_readings(crack_mm):
        specimen.crack_mm = crack_mm
        return np.array([microscope.read() for _ in range(1000)])

    assert not take_readings(0).any()
    assert take_readings(0.02).min() == 0
    assert take_readings(5).mean() == pytest.approx(5, abs=0.01)
    assert take_readings(5).std() == pytest.approx(0.1, rel=0.1)
