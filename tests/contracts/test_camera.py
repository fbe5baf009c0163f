"""Contract tests for `Camera`. To add a backend, define a fixture and list its name in `BACKENDS`."""

import asyncio
import itertools

import cv2
import numpy as np
import pytest

from lambwatch.drivers.camera_folder import FolderCamera
from lambwatch.drivers.camera_genicam import GenicamCamera
from lambwatch.drivers.camera_opencv import OpenCvCamera
from lambwatch.drivers.errors import InstrumentError
from lambwatch.simulators import SimulatedCamera, Specimen
from support import get_gentl_producer

BACKENDS = ["simulated_camera", "gentl_camera", "opencv_camera", "directory_camera"]


@pytest.fixture
def simulated_camera():
    return SimulatedCamera(Specimen(), shape=(48, 64))


@pytest.fixture
def gentl_camera():
    return GenicamCamera(get_gentl_producer(), serial_number="0", timeout_s=60)


def save_image(directory, index):
    cv2.imwrite(
        directory / f"f{index:03}.png", np.random.default_rng(index).integers(256, size=(6, 8), dtype="u1")
    )


@pytest.fixture
def opencv_camera(tmp_path):
    for index in range(2):
        save_image(tmp_path, index)
    return OpenCvCamera(tmp_path / "f%03d.png", timeout_s=60)


@pytest.fixture
async def directory_camera(tmp_path):
    async def save_images():
        for index in itertools.count():
            save_image(tmp_path, index)
            await asyncio.sleep(0.02)

    writer_task = asyncio.create_task(save_images())
    yield FolderCamera(tmp_path, settle_s=0.01)
    writer_task.cancel()


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
async def camera(backend):
    await backend.connect()
    yield backend
    await backend.close()


async def test_capture_returns_greyscale_array(camera):
    image = await camera.capture()
    assert image.pixels.ndim == 2
    assert image.pixels.dtype in (np.uint8, np.uint16)
    assert image.mm_per_px is None or image.mm_per_px > 0


async def test_capture_returns_new_independent_array(camera):
    first = (await camera.capture()).pixels
    first_copy = first.copy()
    first[:] = 0
    second = (await camera.capture()).pixels
    assert not first.any()
    assert second.any()
    assert not np.array_equal(second, first_copy)


async def test_capture_requires_connection_and_close_is_idempotent(backend):
    await backend.close()
    for _ in range(2):
        with pytest.raises(InstrumentError):
            await backend.capture()
        await backend.connect()
        await backend.capture()
        await backend.close()
        await backend.close()
