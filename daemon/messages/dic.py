"""The message of the `dic` topic, and the strain field that is stored with it."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from lambwatch.daemon.messages.core import Message, SanitizedText

TOPIC = "dic"

MicrostrainGrid = list[list[int | None]]


class _FrozenModel(BaseModel):
    """An immutable object inside a message."""

    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)


class MeasuredCrack(_FrozenModel):
    """A crack measured in an image."""

    length_mm: float = Field(description="The crack length in mm, measured from the origin")
    sd_mm: float = Field(description="The standard uncertainty, without any error in the scale")
    origin: str = Field(description="Where the length is measured from: hole, edge, given, centre or view")
    tip_mm: tuple[float, float] = Field(
        description="The tip's x and y in mm from the reference image's top left corner; y is down"
    )
    opening_mm: float = Field(description="The maximum distance between the crack faces, in mm")


class StrainStatistics(_FrozenModel):
    """A summary of the strain relative to the reference image."""

    exx: float = Field(description="The median normal strain along x")
    eyy: float = Field(description="The median normal strain along y")
    exy: float = Field(description="The median shear strain")
    peak: float = Field(description="The largest principal strain")
    gauge_px: int = Field(description="The size of the virtual strain gauge in pixels")
    gauge_mm: float | None = Field(
        description="The size of the virtual strain gauge in mm; null without a scale"
    )


class DicResult(_FrozenModel):
    """The result of correlating one image with the reference image."""

    result: Literal["reference", "crack", "doubtful", "none", "unchanged", "unscaled", "failed"] = Field(
        description="Only `crack` has passed every check, and only `none` indicates an undamaged specimen. "
        "`unchanged` replaces `none` if the reference image may contain a crack"
    )
    reason: SanitizedText | None = Field(default=None, description="Why there is no length or no label")
    crack: MeasuredCrack | None = Field(
        default=None, description="The longest crack, for `crack` and `doubtful`"
    )
    smallest_mm: float | None = Field(
        default=None, description="For `none`: the smallest detectable crack length in mm"
    )
    strain: StrainStatistics | None = Field(
        default=None, description="The strain summary; null if no strain was measured"
    )
    coverage: float | None = Field(
        default=None, description="The fraction of the speckle pattern that was matched"
    )


class DicMessage(DicResult, Message):
    """The digital image correlation result of one inspection."""

    seq: int = Field(description="The seq of the inspection that captured the image")
    cycle: int | None = Field(description="The load frame's cycle count; null if it is unknown")
    agrees: bool | None = Field(
        description="True if it agrees with that inspection's guided waves; null if they cannot be compared"
    )
    label: str | None = Field(description="The id of the label that was added from this image, if any")


class StrainField(_FrozenModel):
    """Grids of microstrain, in rows from top to bottom, with None where nothing was measured."""

    version: Literal[1] = 1
    seq: int = 0
    cycle: int | None = None
    mm_per_px: float | None
    x_px: list[int]
    y_px: list[int]
    exx: MicrostrainGrid
    eyy: MicrostrainGrid
    exy: MicrostrainGrid
    principal: MicrostrainGrid
    cracks_px: list[list[tuple[float, float]]]
    """The path of each crack, from its origin to its tip."""
