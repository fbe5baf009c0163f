"""Tests of the child-process protocol."""

import os
import subprocess
import sys

import numpy as np
import pytest

from lambwatch.drivers.worker_process import WorkerExitedError, WorkerProcess

HANDLER_SOURCE = """
import ctypes, pathlib

class Handler:
    def handle_request(self, request):
        if isinstance(request, pathlib.Path):
            request.touch()
            ctypes.PyDLL(None).sleep(600)  # Holds the GIL.
        return request

    def close(self):
        pass
"""

PARENT_SOURCE = """
import asyncio, pathlib
from lambwatch.drivers import worker_process

async def main():
    worker_process.WATCHDOG_MARGIN_S = 0
    process = worker_process.WorkerProcess("echo", "echo_handler:Handler", max_timeout_s=2)
    marker = pathlib.Path("started")
    task = asyncio.create_task(process.send_request(marker, 600))
    while not marker.exists():
        await asyncio.sleep(0.01)

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def install_handler(tmp_path, monkeypatch):
    (tmp_path / "echo_handler.py").write_text(HANDLER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)


async def test_send_request_arrays_round_trip_until_closed():
    image = np.random.default_rng(0).normal(size=(700, 900))
    arrays = [image, image.T, image[::3, ::2], image[:0], np.arange(3, dtype="u1")]
    process = WorkerProcess("echo", "echo_handler:Handler", max_timeout_s=60)
    response = await process.send_request(arrays, 60)
    await process.close(grace_s=60)
    assert all(np.array_equal(actual, expected) for actual, expected in zip(response, arrays, strict=True))
    with pytest.raises(WorkerExitedError, match="echo: was closed"):
        await process.send_request(None, 60)


def test_worker_hung_when_parent_exits_terminates_itself(tmp_path):
    # The child inherits the stderr pipe, so this returns only when both processes have exited.
    result = subprocess.run(
        [sys.executable, "-c", PARENT_SOURCE],
        cwd=tmp_path,
        capture_output=True,
        timeout=120,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    assert result.returncode == 0
    assert b"Timeout" in result.stderr
