"""Reads webcams, video streams and recorded image sequences through OpenCV."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from lambwatch.drivers.camera import Pixels
from lambwatch.drivers.camera_worker_client import ProcessCamera
from lambwatch.drivers.errors import EndOfRecording, InstrumentError, SettingsError
from lambwatch.drivers.images import convert_to_greyscale


class OpenCvCamera(ProcessCamera):
    """A live source (an index, a path in ``/dev`` or a URL) or a recording (a video, or ``f%03d.png``).

    `size_px` is (width, height). A live source discards `warm_up_frames` frames before each image.
    """

    def __init__(
        self,
        source: int | str | Path,
        *,
        size_px: tuple[int, int] | None = None,
        warm_up_frames: int = 5,
        mm_per_px: float | None = None,
        timeout_s: float = 10.0,
    ) -> None:
        source_text = str(source)
        # A stream's URL often contains its password.
        display_name = urlsplit(source_text).hostname if "://" in source_text else source_text
        device = OpenCvDevice(
            int(source_text) if source_text.isdecimal() else source_text, size_px, warm_up_frames
        )
        super().__init__(f"OpenCV camera {display_name}", device, mm_per_px=mm_per_px, timeout_s=timeout_s)


@dataclass
class OpenCvDevice:
    """The blocking OpenCV calls, which run in the worker process."""

    source: int | str
    size_px: tuple[int, int] | None
    warm_up_frames: int
    _capture: Any = None

    @property
    def is_live(self) -> bool:
        return isinstance(self.source, int) or self.source.startswith("/dev/") or "://" in self.source

    def open(self) -> None:
        self._open_capture()
        if self.is_live:
            self.close()

    def grab_pixels(self) -> Pixels:
        if not self.is_live:
            return self._read_frame(EndOfRecording("has no further readable image"))
        # Drivers queue frames from the moment of opening, and OpenCV has no reliable way to empty that queue.
        self._open_capture()
        try:
            for _ in range(self.warm_up_frames):
                self._capture.grab()
            return self._read_frame(InstrumentError("returned no image"))
        finally:
            self.close()

    def close(self) -> None:
        capture, self._capture = self._capture, None
        if capture is not None:
            capture.release()

    def _open_capture(self) -> None:
        try:
            import cv2
        except ImportError as error:
            raise SettingsError(f"needs the extra lambwatch[opencv]: {error}") from None
        # FFmpeg would also open a sequence, but truncate it to 8 bits.
        is_sequence = not self.is_live and "%" in str(self.source)
        self._capture = cv2.VideoCapture(self.source, cv2.CAP_IMAGES if is_sequence else cv2.CAP_ANY)
        if not self._capture.isOpened():
            raise InstrumentError("cannot be opened; it is absent, in use or not permitted")
        if self.size_px:
            self._capture.set(cv2.CAP_PROP_FRAME_WIDTH, self.size_px[0])
            self._capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self.size_px[1])

    def _read_frame(self, no_frame_error: Exception) -> Pixels:
        has_frame, frame = self._capture.read()
        if not has_frame:
            raise no_frame_error
        if frame.dtype.kind != "u" or frame.itemsize > 2:
            raise SettingsError(f"delivers {frame.dtype} pixels, and only 8 or 16 bits are supported")
        if self.size_px and frame.shape[1::-1] != tuple(self.size_px):
            raise SettingsError(f"delivers {frame.shape[1]} x {frame.shape[0]} pixels, not {self.size_px}")
        return convert_to_greyscale(frame[..., 2::-1] if frame.ndim == 3 else frame)
