"""The image type, and the protocol that every camera backend implements."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from lambwatch.drivers.errors import SettingsError

Pixels = NDArray[np.uint8] | NDArray[np.uint16]


@dataclass(frozen=True, eq=False)
class Image:
    """A greyscale image, with its scale if that is known."""

    pixels: Pixels
    """Shape (rows, columns); x is right and y is down."""
    mm_per_px: float | None = None


class Camera(Protocol):
    """Takes images of the specimen."""

    async def connect(self) -> None: ...

    async def capture(self) -> Image:
        """Expose a new image. The caller owns its pixels."""

    async def close(self) -> None:
        """Release the camera. It may be called twice, or before `connect`."""


def validate_camera_settings(name: str, mm_per_px: float | None, timeout_s: float) -> None:
    """Raise `SettingsError` for the camera `name` unless the values are positive and finite."""
    for setting, value in (("mm_per_px", mm_per_px), ("timeout_s", timeout_s)):
        if value is not None and not 0 < value < math.inf:
            raise SettingsError(f"{name}: {setting} must be positive, not {value}")
