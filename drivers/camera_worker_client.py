"""A `Camera` whose SDK runs in a child process.

A thread is not enough. GenICam's bindings hold the GIL during every call, so a hung call would block the
event loop, and with it the load frame's stop command. They also leak memory on each connection.
"""

import zlib
from typing import Any

from lambwatch.drivers.camera import Image, Pixels, validate_camera_settings
from lambwatch.drivers.camera_worker import CameraDevice, CameraRequest
from lambwatch.drivers.errors import DriverError, InstrumentError
from lambwatch.drivers.worker_process import WorkerProcess

OPEN_TIMEOUT_S = 30.0
CLOSE_TIMEOUT_S = 1.0
MAX_OPENS_PER_PROCESS = 100
"""The process is then replaced, which bounds the memory that an SDK can leak."""
_HANDLER_FACTORY = "lambwatch.drivers.camera_worker:CameraRequestHandler"


class ProcessCamera:
    """Runs `device` in a worker process. After a failed `capture`, the next one reopens the camera."""

    def __init__(self, name: str, device: CameraDevice, *, mm_per_px: float | None, timeout_s: float) -> None:
        validate_camera_settings(name, mm_per_px, timeout_s)
        self._name = name
        self._device = device
        self._mm_per_px = mm_per_px
        self._timeout_s = timeout_s
        self._process: WorkerProcess | None = None
        self._open_count = 0
        self._is_connected = False
        self._previous_checksum: int | None = None

    async def connect(self) -> None:
        self._is_connected, self._previous_checksum = True, None
        try:
            await self._open_device()
        except BaseException:
            await self.close()
            raise

    async def capture(self) -> Image:
        if self._is_connected and not self._is_process_usable():
            await self._open_device()
        pixels: Pixels = await self._send_request("grab", self._timeout_s)
        checksum = zlib.crc32(pixels.data)
        # Sensor noise makes any two real exposures differ.
        if checksum == self._previous_checksum:
            raise InstrumentError(
                f"{self._name}: returned the same image twice; it is frozen, dark or saturated"
            )
        self._previous_checksum = checksum
        return Image(pixels, self._mm_per_px)

    async def close(self) -> None:
        """Close the camera. The process is killed if it has not exited after `CLOSE_TIMEOUT_S`."""
        process, self._process, self._is_connected = self._process, None, False
        if process:
            await process.close(CLOSE_TIMEOUT_S)

    def _is_process_usable(self) -> bool:
        is_running = self._process is not None and not self._process.is_closed
        return is_running and self._open_count <= MAX_OPENS_PER_PROCESS

    async def _open_device(self) -> None:
        timeout_s = max(OPEN_TIMEOUT_S, self._timeout_s)
        if not self._is_process_usable():
            old_process = self._process
            self._process = WorkerProcess(self._name, _HANDLER_FACTORY, self._device, max_timeout_s=timeout_s)
            self._open_count = 0
            if old_process:
                await old_process.close(CLOSE_TIMEOUT_S)
        await self._send_request("open", timeout_s)

    async def _send_request(self, request: CameraRequest, timeout_s: float) -> Any:
        if self._process is None:
            raise InstrumentError(f"{self._name}: is not connected")
        response = await self._process.send_request(request, timeout_s)
        # After a failure the child reopens the camera.
        if request == "open" or isinstance(response, InstrumentError):
            self._open_count += 1
        if isinstance(response, DriverError):
            raise type(response)(f"{self._name}: {response}")
        return response
