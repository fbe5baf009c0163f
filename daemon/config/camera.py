"""The `[camera]` section, with one model for each backend."""

from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from lambwatch.daemon.config.base import DIRECTORY_CONTEXT_KEY, ConfigPath, PositiveFloat, Section

PixelCount = Annotated[int, Field(gt=0)]


class RealCameraConfig(Section):
    """The keys of all backends but the simulator."""

    mm_per_px: PositiveFloat | None = None
    """The image scale on the specimen."""
    timeout_s: PositiveFloat = 10.0
    """The timeout for one image."""


class GenicamCameraConfig(RealCameraConfig):
    """A GenICam machine-vision camera."""

    backend: Literal["genicam"]
    """Selects the backend."""
    producer: ConfigPath
    """The vendor's `.cti` file. No other producer is loaded."""
    serial_number: str | None = None
    """Selects one of several cameras."""
    features: dict[str, bool | int | float | str] = Field(default={})
    """A table of GenICam features, which are set in order."""


class OpenCvCameraConfig(RealCameraConfig):
    """A source that OpenCV can open."""

    backend: Literal["opencv"]
    """Selects the backend."""
    source: Annotated[int | str, Field(repr=False, exclude=True)]
    """A camera number, a device, a URL, a video or a pattern such as `f%03d.png`. It is omitted from the
    stored config, because a URL often holds a password.
    """
    size_px: Annotated[tuple[PixelCount, PixelCount], Field(strict=False)] | None = None
    """The image width and height; the source's own by default."""
    warm_up_frames: Annotated[int, Field(ge=0, le=1000)] = 5
    """The number of frames discarded while the exposure settles."""

    @field_validator("source")
    @classmethod
    def _resolve_source_path(cls, source: int | str, info: ValidationInfo) -> int | str:
        if isinstance(source, int) or source.isdecimal() or "://" in source or not info.context:
            return source
        return str(info.context[DIRECTORY_CONTEXT_KEY] / source)


class FolderCameraConfig(RealCameraConfig):
    """Images that a camera's own software saves to a directory."""

    backend: Literal["folder"]
    """Selects the backend."""
    folder: ConfigPath
    """The directory to which the camera's software saves."""
    timeout_s: PositiveFloat = 30.0
    """The timeout for one image."""
    settle_s: PositiveFloat = 0.25
    """The time for which a file must be unchanged before it is read."""
    clock_tolerance_s: Annotated[float, Field(ge=0)] = 2.0
    """The maximum lag of a new file's modification time behind this computer's clock."""


class SimulatedCameraConfig(Section):
    """A simulated camera."""

    backend: Literal["simulator"]
    """Selects the backend."""


CameraConfig = Annotated[
    GenicamCameraConfig | OpenCvCameraConfig | FolderCameraConfig | SimulatedCameraConfig,
    Field(discriminator="backend"),
]
