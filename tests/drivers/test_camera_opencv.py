"""Tests of the OpenCV camera."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from lambwatch.drivers.camera_opencv import OpenCvCamera, OpenCvDevice
from lambwatch.drivers.errors import EndOfRecording, InstrumentError
from support.cameras import list_worker_processes, save_image


async def test_opencv_image_sequence_is_read_exactly_once(tmp_path):
    for index in range(2):
        save_image(tmp_path / f"f{index:03}.png", 40_000 + index, "u2")
    camera = OpenCvCamera(tmp_path / "f%03d.png")
    await camera.connect()
    assert [(await camera.capture()).pixels[0, 0] for _ in range(2)] == [40_000, 40_001]
    for _ in range(2):
        with pytest.raises(EndOfRecording):
            await camera.capture()
    (tmp_path / "f000.png").unlink()
    (tmp_path / "f001.png").unlink()
    with pytest.raises(InstrumentError, match="cannot be opened"):
        await camera.connect()
    assert not list_worker_processes()


def test_opencv_live_source_discards_queued_frames(monkeypatch):
    scene = SimpleNamespace(value=1)

    class QueueingCapture:
        def __init__(self, *_):
            self.queue = [np.full((2, 2, 3), scene.value, "u1")] * 50
            self.isOpened, self.release, self.grab = lambda: True, self.queue.clear, self.queue.pop
            self.read = lambda: (True, self.queue.pop())

    monkeypatch.setattr(cv2, "VideoCapture", QueueingCapture)
    device = OpenCvDevice(0, None, 5)
    device.open()
    for value in (2, 3):
        scene.value = value
        assert device.grab_pixels()[0, 0] == scene.value
