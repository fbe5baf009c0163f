"""Hidden-crack estimates as JSON models and as text."""

from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, ConfigDict, Field

from lambwatch.daemon.messages.core import IntervalEstimate, format_crack_size
from lambwatch.models.hidden_crack.result import CrackClassification, CrackEstimate

if TYPE_CHECKING:
    from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack

_DIMENSIONS = ("depth_mm", "width_mm", "area_mm2", "centre_mm", "plane_mm")
_OUTLINE_STRIDE = 4


class HiddenCrackResult(BaseModel):
    """The estimate of a hidden crack from one strain field."""

    model_config = ConfigDict(frozen=True, json_schema_serialization_defaults_required=True)

    verdict: CrackClassification = Field(description="The classification; `sound` means undamaged")
    probability: float = Field(
        description="The probability of a crack, from even prior odds; above 0.95 the verdict is `crack`"
    )
    depth_mm: IntervalEstimate = Field(
        description="The crack depth in mm; `low` is 0 if no crack is plausible"
    )
    width_mm: IntervalEstimate = Field(
        description="The crack width in mm; `low` is 0 if no crack is plausible"
    )
    area_mm2: IntervalEstimate = Field(
        description="The crack area in square mm; `low` is 0 if no crack is plausible"
    )
    centre_mm: IntervalEstimate = Field(description="The x of the crack's centre in mm, assuming a crack")
    plane_mm: IntervalEstimate = Field(description="The z of the crack's plane in mm, assuming a crack")
    misfit: bool = Field(
        description="True if no single semi-ellipse explains the field, so the sizes are unreliable"
    )
    reason: str | None = Field(description="Why the model does not fit or the verdict is `unsure`")
    visible_depth_mm: float | None = Field(
        description="The smallest detectable depth in mm; null if no depth is detectable"
    )
    noise_microstrain: float = Field(description="The estimated noise level of the strain field")
    noise: str = Field(description="The noise model: white, gaussian, exponential or differentiated")
    outline_mm: tuple[tuple[float, float], ...] = Field(
        description="The crack front as pairs of x and depth in mm; empty without a crack"
    )

    @classmethod
    def from_estimate(cls, estimate: CrackEstimate) -> Self:
        outline, visible_mm = estimate.outline, estimate.visible_depth_mm
        points = zip(
            outline.x_mm[::_OUTLINE_STRIDE].round(3),
            outline.depth_mm[::_OUTLINE_STRIDE].round(3),
            strict=True,
        )
        return cls(
            verdict=estimate.classification,
            probability=round(estimate.probability, 6),
            **{name: IntervalEstimate.from_interval(getattr(estimate, name)) for name in _DIMENSIONS},
            misfit=estimate.misfit_reason is not None,
            reason=estimate.misfit_reason
            or (_describe_uncertainty(estimate) if estimate.classification == "unsure" else None),
            visible_depth_mm=visible_mm and round(visible_mm, 2),
            noise_microstrain=round(estimate.noise.microstrain, 2),
            noise=estimate.noise.kernel.kind,
            outline_mm=tuple(points) if estimate.classification == "crack" else (),
        )

    @property
    def headline(self) -> str:
        probability = "over 0.999" if self.probability > 0.999 else f"{self.probability:.3f}"
        return f"{self.verdict} (probability of a crack: {probability})"

    def format_lines(self) -> list[str]:
        lines = [self.headline, *([f"  ! {self.reason}"] if self.reason else [])]
        if self.verdict == "crack":
            for name in _DIMENSIONS:
                quantity, unit = name.split("_")
                lines.append(f"  {quantity:7}{format_crack_size(getattr(self, name)).replace('mm', unit)}")
        elif self.visible_depth_mm:
            lines.append(f"  a crack less than {self.visible_depth_mm:.1f} mm deep could be undetected")
        return [*lines, f"  noise  {self.noise_microstrain:.0f} microstrain, {self.noise}"]


class NodalResult(BaseModel):
    """The estimate of a reference method, which gives no probability and no intervals."""

    method: str
    depth_mm: float
    width_mm: float
    area_mm2: float
    centre_mm: float
    plane_mm: float
    tuned: dict[str, float]

    @classmethod
    def from_crack(cls, method: str, crack: NodalCrack) -> Self:
        sizes = {name: round(getattr(crack, name), 4) for name in _DIMENSIONS}
        return cls(method=method, tuned=crack.hyperparameters, **sizes)

    @property
    def headline(self) -> str:
        return f"{self.method}, which reports a crack even in an undamaged part"

    def format_lines(self) -> list[str]:
        sizes = ((*name.split("_"), getattr(self, name)) for name in _DIMENSIONS)
        return [self.headline, *(f"  {quantity:7}{value:.1f} {unit}" for quantity, unit, value in sizes)]


def _describe_uncertainty(estimate: CrackEstimate) -> str:
    if estimate.visible_depth_mm is None:
        return "the field is too noisy, or too far from the plane, to show even a deep crack"
    return "the field suggests a crack, but noise could have caused it"
