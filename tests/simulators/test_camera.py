"""Tests of the simulated camera."""

import asyncio

import numpy as np
import pytest

from lambwatch.simulators import SimulatedCamera, Specimen


async def connect_camera(specimen, **options):
    camera = SimulatedCamera(specimen, shape=(160, 256), mm_per_px=0.2, **options)
    await camera.connect()
    return camera


async def test_capture_unloaded_specimen_has_dark_hole_contrast_and_noise():
    camera = await connect_camera(Specimen())
    first_pixels, second_pixels = [(await camera.capture()).pixels.astype(float) for _ in range(2)]
    y, x = np.indices(first_pixels.shape)
    radius_mm = 0.2 * np.hypot(x - camera.hole_px[0], y - camera.hole_px[1])
    assert first_pixels[radius_mm < 6].max() < 20
    assert first_pixels[radius_mm > 7].std() > 40
    assert (first_pixels - second_pixels).std() / np.sqrt(2) == pytest.approx(1.5, rel=0.05)


async def test_capture_loaded_specimen_shifts_speckle_by_true_displacement():
    specimen = Specimen()
    camera = await connect_camera(specimen, noise_counts=0)
    unloaded_pixels = (await camera.capture()).pixels.astype(float)
    specimen.crack_mm, specimen.load_kn = 20, 20
    loaded_pixels = (await camera.capture()).pixels.astype(float)
    (u, v), (dy, dx) = camera.compute_displacement_px(), np.gradient(unloaded_pixels)
    for patch in (np.s_[20:60, 100:140], np.s_[100:140, 100:140]):
        gradients = np.column_stack([dx[patch].ravel(), dy[patch].ravel()])
        flow = np.linalg.lstsq(gradients, (unloaded_pixels - loaded_pixels)[patch].ravel())[0]
        assert abs(v[patch].mean()) > 0.1
        assert flow == pytest.approx([u[patch].mean(), v[patch].mean()], abs=0.025)


async def test_capture_load_changed_during_rendering_shows_state_at_trigger():
    specimen = Specimen()
    camera = await connect_camera(specimen, noise_counts=0)
    unloaded_image = await camera.capture()
    capture_task = asyncio.create_task(camera.capture())
    await asyncio.sleep(0)
    assert not capture_task.done()
    specimen.load_kn = 20
    assert np.array_equal((await capture_task).pixels, unloaded_image.pixels)
