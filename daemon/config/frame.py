"""The `[frame]` section, with one model for each backend."""

from typing import Annotated, Literal

from pydantic import Field

from lambwatch.daemon.config.base import ConfigPath, PositiveFloat, Section
from lambwatch.daemon.config.connection import LinkConfig


class InstronFrameConfig(LinkConfig):
    """An Instron controller."""

    backend: Literal["instron"]
    """Selects the backend."""
    pace_s: Annotated[float, Field(ge=0.001, le=2)] = 0.2
    """The minimum time between writes, and between polls. A shorter time can trip a real controller."""
    counter_wait_s: Annotated[float, Field(ge=0, le=10)] = 1.0
    """The wait between arming the cycle counter and starting a block."""


class ExportFrameConfig(Section):
    """A frame that is observed through the export file of its own software."""

    backend: Literal["export"]
    """Selects the backend."""
    file: ConfigPath
    """The export file that WaveMatrix or Bluehill is writing."""
    load_column: str | None = None
    """The load column. It is required if the file has several force columns."""
    stale_s: PositiveFloat = 60.0
    """The maximum time between rows."""


class SimulatedFrameConfig(Section):
    """A simulated frame."""

    backend: Literal["simulator"]
    """Selects the backend."""
    speed: Annotated[float, Field(gt=0, le=1e5)] = 1000.0
    """The simulation speed, as a multiple of real time."""


FrameConfig = Annotated[
    InstronFrameConfig | ExportFrameConfig | SimulatedFrameConfig, Field(discriminator="backend")
]
