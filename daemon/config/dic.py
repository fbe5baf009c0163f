"""The `[dic]` section."""

from typing import Annotated

from pydantic import Field

from lambwatch.daemon.config.base import PositiveFloat, Section


class DicConfig(Section):
    """The settings of digital image correlation in the daemon."""

    enabled: bool | None = None
    """If false, images are only stored. By default true with a `[camera]` and no `[hidden_crack]`."""
    subset: Annotated[int, Field(ge=5, le=1001)] = 31
    """The side length of a subset, in pixels."""
    step: Annotated[int, Field(ge=1, le=1000)] = 10
    """The spacing of the measurement points, in pixels."""
    origin_px: Annotated[tuple[float, float], Field(strict=False)] | None = None
    """The x and y from which the crack length is measured; by default the detected hole or edge."""
    tolerance_mm: PositiveFloat = 0.2
    """A length becomes a label only if three standard uncertainties are within this tolerance."""
    disagree_mm: PositiveFloat = 1.0
    """The gap between the camera's and the guided waves' intervals that counts as a disagreement."""
