"""The `[hidden_crack]` section."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lambwatch.daemon.config.base import ExistingFile, PositiveFloat, Section
from lambwatch.models.hidden_crack.bar import Bar

_DEFAULT_WARNING_FRACTION = 0.6
_MAX_DEPTH_FRACTION = 0.75


class HiddenCrackConfig(Section):
    """The settings for detecting a crack on the back face of a bar."""

    width_mm: float
    """The bar's width."""
    thickness_mm: float
    """The bar's thickness."""
    microstrain: Annotated[float, Field(ge=1, le=1e5)]
    """The tensile strain at which the images are taken."""
    load_kn: PositiveFloat | None = None
    """The load that gives `microstrain`. Set it if the load varies and a frame measures it."""
    poisson: float = 0.3
    """The bar's Poisson's ratio."""
    axis: Literal["vertical", "horizontal"] = "vertical"
    """The direction of the load in the image."""
    edge_px: float | None = None
    """The position of the bar's left or top edge. By default the bar is centred in the image."""
    plane_mm: float = 0.0
    """The expected position of the crack, from the centre of the image."""
    shape: Literal["any", "fatigue"] = "any"
    """The prior on the crack's shape. `fatigue` expects a nearly semicircular crack."""
    sound: ExistingFile | None = None
    """An image of the undamaged part. Without it, the first image is stored as the reference."""
    reference: Annotated[int, Field(ge=1)] = 1
    """Increase it to store a new first image as the reference, after a repair or moving the camera."""
    warning_mm: PositiveFloat | None = None
    """The crack depth of the `warning` state; 0.6 times `critical_mm` by default."""
    critical_mm: PositiveFloat | None = None
    """The crack depth of the `critical` state; half of the thickness by default."""

    @property
    def bar(self) -> Bar:
        return Bar(self.width_mm, self.thickness_mm, self.poisson)

    @property
    def limits_mm(self) -> tuple[float, float]:
        """The depths of `warning` and `critical`."""
        critical_mm = self.critical_mm or self.thickness_mm / 2
        return self.warning_mm or _DEFAULT_WARNING_FRACTION * critical_mm, critical_mm

    @model_validator(mode="after")
    def _validate_depths(self) -> Self:
        max_depth_mm = _MAX_DEPTH_FRACTION * self.bar.thickness_mm
        warning_mm, critical_mm = self.limits_mm
        if not warning_mm < critical_mm <= max_depth_mm:
            raise ValueError(
                f"warning_mm ({warning_mm:g}) must be below critical_mm ({critical_mm:g}), "
                f"which must be at most {max_depth_mm:g}, three quarters of the thickness"
            )
        return self
