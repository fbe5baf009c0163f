"""Tests of the simulated bar camera."""

import numpy as np
import pytest

from lambwatch.drivers.errors import InstrumentError
from lambwatch.simulators.bar_camera import SimulatedBarCamera


async def test_capture_with_strain_shifts_speckle_by_strain_integral():
    camera = SimulatedBarCamera(10, 20.1, mm_per_px=0.1, noise_counts=0)
    with pytest.raises(InstrumentError):
        await camera.capture()
    await camera.connect()
    unloaded_pixels = (await camera.capture()).pixels.astype(float)
    # This strain integrates to a displacement of 2 pixels at 100 rows from the centre.
    camera.strain = lambda x_mm, z_mm: 4000 * z_mm
    loaded_pixels = (await camera.capture()).pixels
    assert np.abs(loaded_pixels[100] - unloaded_pixels[100]).max() <= 1
    assert np.abs(loaded_pixels[200] - unloaded_pixels[198]).max() <= 1
    assert unloaded_pixels[:, :10].max() < 10 < unloaded_pixels[:, 14:-14].std()
