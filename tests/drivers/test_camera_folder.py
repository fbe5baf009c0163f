"""Tests of the camera that reads images from a directory."""

import asyncio
import os
import time

import cv2
import numpy as np
import pytest

from lambwatch.drivers.camera_folder import FolderCamera, _NewImagePoller
from lambwatch.drivers.errors import InstrumentError, SettingsError
from lambwatch.drivers.file_io.directory_listing import NoNewFileError
from support.cameras import save_image
from support.polling import wait_until


def count_polls(polls):
    poll_directory = _NewImagePoller.poll_directory

    def poll_and_count(poller):
        pixels = poll_directory(poller)
        polls.append(1)
        return pixels

    return poll_and_count


async def test_folder_camera_ignores_old_and_incomplete_files(tmp_path, monkeypatch):
    polls = []
    monkeypatch.setattr("lambwatch.drivers.camera_folder._NewImagePoller.poll_directory", count_polls(polls))
    camera = FolderCamera(tmp_path, settle_s=0.005)
    await camera.connect()
    save_image(tmp_path / "before.png", 1)
    capture = asyncio.create_task(camera.capture())
    await wait_until(lambda: polls)
    save_image(tmp_path / ".copied.png", 2)
    os.utime(tmp_path / ".copied.png", (0, time.time() - 3600))
    (tmp_path / ".copied.png").rename(tmp_path / "copied.png")
    file_content = cv2.imencode(".bmp", np.full((6, 8), 3, "u1"))[1].tobytes()
    (tmp_path / "new.BMP").write_bytes(file_content[:-10])
    polls.clear()
    await wait_until(lambda: len(polls) > 3)
    assert not capture.done()
    (tmp_path / "new.BMP").write_bytes(file_content)
    assert ((await capture).pixels == 3).all()


async def test_folder_camera_missing_or_idle_directory_raises(tmp_path):
    with pytest.raises(InstrumentError, match=r"none: the \w+ cannot be listed"):
        await FolderCamera(tmp_path / "none").connect()
    camera = FolderCamera(tmp_path, timeout_s=0.01, settle_s=0.01)
    await camera.connect()
    with pytest.raises(NoNewFileError, match="no new image within"):
        await camera.capture()
    with pytest.raises(SettingsError, match="mm_per_px"):
        FolderCamera(tmp_path, mm_per_px=0)
