"""A `Camera` that waits for the camera's own software to save an image in a directory."""

import asyncio
import time
from pathlib import Path

from lambwatch.drivers.blocking import OneAtATime
from lambwatch.drivers.camera import Image, Pixels, validate_camera_settings
from lambwatch.drivers.errors import FormatError, InstrumentError
from lambwatch.drivers.file_io.directory_listing import (
    FILE_ACCESS_TIMEOUT_S,
    FileSignature,
    NoNewFileError,
    get_file_signature,
    list_file_names,
)
from lambwatch.drivers.images import IMAGE_SUFFIXES, read_image


class FolderCamera:
    """`capture` returns the first image that is saved in `folder` under a new name after the call.

    A file counts as complete when it is unchanged for `settle_s`. One that is dated more than
    `clock_tolerance_s` before the call is ignored.
    """

    def __init__(
        self,
        folder: Path | str,
        *,
        mm_per_px: float | None = None,
        timeout_s: float = 30.0,
        settle_s: float = 0.25,
        clock_tolerance_s: float = 2.0,
    ) -> None:
        validate_camera_settings(str(folder), mm_per_px, timeout_s)
        self._directory = Path(folder)
        self._mm_per_px = mm_per_px
        self._timeout_s = timeout_s
        self._settle_s = settle_s
        self._clock_tolerance_s = clock_tolerance_s
        self._executor = OneAtATime(str(folder))
        self._is_connected = False

    async def connect(self) -> None:
        await self._executor.run(
            lambda: list_file_names(self._directory, IMAGE_SUFFIXES), FILE_ACCESS_TIMEOUT_S
        )
        self._is_connected = True

    async def capture(self) -> Image:
        poller = _NewImagePoller(self._directory, time.time() - self._clock_tolerance_s)
        deadline_s = time.monotonic() + self._timeout_s
        while self._is_connected:
            if (pixels := await self._executor.run(poller.poll_directory, FILE_ACCESS_TIMEOUT_S)) is not None:
                return Image(pixels, self._mm_per_px)
            if time.monotonic() > deadline_s:
                raise NoNewFileError(
                    f"{self._directory}: no new image within {self._timeout_s:g} s; {poller.wait_reason}"
                )
            await asyncio.sleep(self._settle_s)
        raise InstrumentError(f"{self._directory}: is not connected")

    async def close(self) -> None:
        self._is_connected = False


class _NewImagePoller:
    """Finds the image for one capture, among the files that appear after its first poll."""

    def __init__(self, directory: Path, min_mtime_s: float) -> None:
        self.wait_reason = "each image needs a new file name"
        self._directory = directory
        self._min_mtime_s = min_mtime_s
        self._initial_names: set[str] | None = None
        self._signatures: dict[str, FileSignature] = {}

    def poll_directory(self) -> Pixels | None:
        """Return the oldest complete new image, or None after updating `wait_reason`."""
        names = list_file_names(self._directory, IMAGE_SUFFIXES)
        if self._initial_names is None:
            self._initial_names = names
        previous_signatures = self._signatures
        self._signatures = {
            name: signature
            for name in names - self._initial_names
            if (signature := get_file_signature(self._directory / name))
        }
        for name, signature in sorted(self._signatures.items(), key=lambda item: item[1]):
            if signature.mtime_ns < 1e9 * self._min_mtime_s:
                self.wait_reason = (
                    f"{name} is dated before the request: it is old, or its computer's clock is behind"
                )
            elif signature != previous_signatures.get(name):
                self.wait_reason = f"{name} is still being written"
            else:
                try:
                    pixels = read_image(self._directory / name)
                except FormatError as error:
                    self.wait_reason = str(error)
                    continue
                if get_file_signature(self._directory / name) == signature:
                    return pixels
        return None
