"""Tests of the ray tracer."""

import numpy as np
import pytest

from lambwatch.simulators import Plate
from lambwatch.simulators.rays import RayTracer


def test_crack_scattering_tip_on_direct_ray_halves_amplitude():
    """The knife-edge result, for a crack that covers the first Fresnel zones on one side."""
    plate = Plate(
        hole_mm=(56, 127), hole_diameter_mm=0.01, actuators_mm=((76, 107),), sensors_mm=((76, 147),)
    )
    tracer = RayTracer(plate, max_reflections=0, max_scattered_reflections=0)
    direct_wave, scattered_wave = (
        (rays.amplitude * np.exp(-0.8j * rays.length_mm)).sum()
        for rays in (tracer.trace_unscattered_rays(), tracer.trace_crack_scattering(20, 0.8))
    )
    assert abs(1 + scattered_wave / direct_wave) == pytest.approx(0.5, abs=0.08)
