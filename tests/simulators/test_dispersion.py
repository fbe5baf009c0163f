"""Tests of the Lamb wave dispersion curves."""

from dataclasses import replace

import numpy as np
import pytest

from lambwatch.simulators import Plate
from lambwatch.simulators.dispersion import DispersionCurve, LambMode, compute_phase_speed_m_s

FREQUENCIES_HZ = np.array([100e3, 250e3, 400e3])


def compute_group_speed_m_s(plate, mode, frequency_hz):
    """Return d omega / d k, from a central difference."""
    adjacent_hz = np.multiply.outer(frequency_hz, [0.999, 1.001])
    cycles_per_m = adjacent_hz / compute_phase_speed_m_s(plate, mode, adjacent_hz)
    return np.diff(adjacent_hz)[..., 0] / np.diff(cycles_per_m)[..., 0]


@pytest.mark.parametrize(
    ("mode", "expected_phase_m_s", "expected_group_m_s"),
    [
        (LambMode.S0, [5347, 5324, 5276], [5339, 5268, 5109]),
        (LambMode.A0, [1394, 1978, 2278], [2412, 2966, 3105]),
    ],
)
def test_wave_speeds_default_plate_match_rayleigh_lamb_roots(mode, expected_phase_m_s, expected_group_m_s):
    assert compute_phase_speed_m_s(Plate(), mode, FREQUENCIES_HZ) == pytest.approx(expected_phase_m_s, abs=1)
    assert compute_group_speed_m_s(Plate(), mode, FREQUENCIES_HZ) == pytest.approx(expected_group_m_s, abs=1)


@pytest.mark.parametrize("mode", LambMode)
def test_phase_speed_at_high_frequency_approaches_rayleigh_speed(mode):
    assert compute_phase_speed_m_s(Plate(), mode, 8e6) / Plate().shear_speed_m_s == pytest.approx(
        0.932, abs=0.002
    )


@pytest.mark.parametrize("mode", LambMode)
def test_wavenumber_at_higher_temperature_matches_equivalent_plate(mode):
    reference_plate = Plate()
    length_factor = 1 + 20 * reference_plate.expansion_per_k
    equivalent_plate = replace(
        reference_plate,
        modulus_gpa=reference_plate.modulus_gpa * (1 + 20 * reference_plate.modulus_per_k),
        density_kg_m3=reference_plate.density_kg_m3 / length_factor**3,
        thickness_mm=reference_plate.thickness_mm * length_factor,
    )
    expected = (
        length_factor
        * 2e-3
        * np.pi
        * FREQUENCIES_HZ
        / compute_phase_speed_m_s(equivalent_plate, mode, FREQUENCIES_HZ)
    )
    assert DispersionCurve(reference_plate, mode, FREQUENCIES_HZ).compute_wavenumber_per_mm(
        40
    ) == pytest.approx(expected, rel=1e-5)


def test_wavenumber_at_higher_temperature_rises_more_for_s0_than_a0():
    s0, a0 = (DispersionCurve(Plate(), mode, FREQUENCIES_HZ) for mode in LambMode)
    relative_increases = [
        curve.compute_wavenumber_per_mm(40)[1] / curve.compute_wavenumber_per_mm(20)[1] - 1
        for curve in (s0, a0)
    ]
    assert 0.004 < relative_increases[0] < 0.005
    assert 0.5 < relative_increases[1] / relative_increases[0] < 0.9
