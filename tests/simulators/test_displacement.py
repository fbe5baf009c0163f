"""Tests of the displacement field against analytic solutions."""

import numpy as np
import pytest

from lambwatch.simulators import Plate
from lambwatch.simulators.displacement import DisplacementField
from lambwatch.simulators.growth import compute_bowie_factor

PLATE = Plate()
STRAIN = PLATE.compute_strain(20)


def compute_displacement_mm(crack_mm, *points, load_kn=20):
    return DisplacementField(PLATE, crack_mm, load_kn).compute_total_mm(np.array(points))


def test_displacement_undamaged_plate_matches_kirsch_solution():
    (remote_mm,) = compute_displacement_mm(0, 1000 + 1000j)
    (hole_edge_mm,) = compute_displacement_mm(0, PLATE.hole_radius_mm + 0.001j)
    assert remote_mm / 1000 == pytest.approx(STRAIN * (1j - PLATE.poisson), rel=1e-3)
    assert hole_edge_mm.imag / 0.001 == pytest.approx(3 * STRAIN, rel=1e-3)


def test_crack_opening_near_tip_follows_square_root_law_in_tension_only():
    def compute_opening_mm(tip_distance_mm, load_kn=20):
        x = PLATE.hole_radius_mm + 20 - tip_distance_mm
        upper_face_mm, lower_face_mm = compute_displacement_mm(20, x + 1e-9j, x - 1e-9j, load_kn=load_kn)
        return (upper_face_mm - lower_face_mm).imag

    # A long crack is equivalent to a centre crack that includes the hole: K = S sqrt(pi (a + D) / 2).
    k_over_e = STRAIN * np.sqrt(np.pi * (20 + PLATE.hole_diameter_mm) / 2)
    assert compute_opening_mm(0.1) == pytest.approx(8 * k_over_e * np.sqrt(0.1 / (2 * np.pi)), rel=0.05)
    assert compute_opening_mm(0.4) / compute_opening_mm(0.1) == pytest.approx(2, rel=0.01)
    assert compute_opening_mm(-0.1) == pytest.approx(0, abs=1e-9)
    assert compute_opening_mm(5, load_kn=-20) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("crack_mm", [0.1, 1, 3, 10, 25])
def test_crack_opening_near_tip_matches_bowie_stress_intensity(crack_mm):
    tip_distance_mm = crack_mm / 1000
    x = PLATE.hole_radius_mm + crack_mm - tip_distance_mm
    upper_face_mm, lower_face_mm = compute_displacement_mm(crack_mm, x + 1e-10j, x - 1e-10j)
    factor = (upper_face_mm - lower_face_mm).imag / (8 * STRAIN * np.sqrt(tip_distance_mm * crack_mm / 2))
    assert factor == pytest.approx(compute_bowie_factor(PLATE, crack_mm), rel=0.025)
