"""Serves a camera's requests in the child process that runs its SDK."""

import contextlib
from typing import Literal, Protocol

from lambwatch.drivers.camera import Pixels
from lambwatch.drivers.errors import DriverError, EndOfRecording, InstrumentError

type CameraRequest = Literal["open", "grab"]


class CameraDevice(Protocol):
    """A camera's blocking interface. It is pickled before it is opened, and imports its SDK in `open`."""

    def open(self) -> None: ...

    def grab_pixels(self) -> Pixels:
        """Return a greyscale image whose exposure began after this call, in memory the SDK does not own."""

    def close(self) -> None:
        """Release the camera. It is also called after a failed `open`."""


class CameraRequestHandler:
    """Opens the device on demand, and closes it after a failure so that the next request reopens it."""

    def __init__(self, device: CameraDevice) -> None:
        self._device = device
        self._is_open = False

    def handle_request(self, request: CameraRequest) -> Pixels | DriverError | None:
        """Return pixels for "grab" and None for "open". A failure is returned, not raised."""
        try:
            if request == "open":
                self.close()
            if not self._is_open:
                self._is_open = True
                self._device.open()
            return self._device.grab_pixels() if request == "grab" else None
        except EndOfRecording as error:
            # Reopening a recording would return its first image as a new one.
            return error
        except Exception as error:  # SDKs raise their own types, which the parent could not unpickle.
            self.close()
            if isinstance(error, DriverError):
                return error
            return InstrumentError(f"{type(error).__name__}: {error}")

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            with contextlib.suppress(Exception):  # Closing an unplugged camera raises.
                self._device.close()
