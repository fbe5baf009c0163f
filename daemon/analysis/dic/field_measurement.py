"""Measures cracks in displacement fields that other programs exported."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lambwatch.daemon.analysis.dic.field_summary import summarize_field
from lambwatch.daemon.analysis.dic.formatting import format_crack_length, serialize_crack
from lambwatch.daemon.common.error_context import add_path_to_errors
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.formats.dic_field import PIXELS, DicField
from lambwatch.models.dic import Crack, Elastic, find_cracks
from lambwatch.models.dic.crack.external_field import measure_data_gap
from lambwatch.models.errors import SignalError


@dataclass(frozen=True, eq=False)
class FieldMeasurement:
    """The cracks in the field of the file `path`, longest first, with lengths in the field's unit."""

    path: Path
    field: DicField
    cracks: list[Crack]
    failure_reason: str | None = None
    """The reason that a crack could be neither measured nor excluded. If set, `cracks` are doubtful."""

    def to_summary(self) -> dict[str, Any]:
        """Return JSON data, with the keys that `lambwatch dic` uses for the same values."""
        summary = {"file": str(self.path), "points": len(self.field.x), **summarize_field(self.field)}
        cracks = [serialize_crack(crack, self.field.unit) for crack in self.cracks]
        if self.failure_reason:
            return summary | {
                "result": "failed",
                "reason": self.failure_reason,
                "doubtful": next(iter(cracks), None),
            }
        return summary | (
            {"result": "crack", "crack": cracks[0], "others": cracks[1:]} if cracks else {"result": "none"}
        )

    def format_text(self) -> str:
        """Return a line about the file, and one for each crack tip."""
        field = self.field
        point_counts = f"{field.is_valid.sum():,} of {len(field.x):,} points"
        heading = f"{self.path}: {field.program} field in {field.unit}, {point_counts}"
        if self.failure_reason:
            heading += f"; crack not measured: {self.failure_reason}"
        elif not self.cracks:
            heading += "; no crack detected"
        lines, noun = [heading], "possible crack" if self.failure_reason else "crack"
        for crack in self.cracks:
            length = format_crack_length(serialize_crack(crack, field.unit), field.unit)
            intensity = "" if crack.k1_mpa_sqrt_m is None else f", K {crack.k1_mpa_sqrt_m:.1f} MPa m^0.5"
            lines.append(
                f"  {noun} {length}, tip at ({crack.tip_mm[0]:z.2f}, {crack.tip_mm[1]:z.2f}){intensity}"
            )
        return "\n".join(lines)


def measure_field(path: Path, field: DicField, elastic: Elastic | None) -> FieldMeasurement:
    """Find the cracks in `field`, which was read from `path`. `elastic` enables stress intensity factors.

    Raises `InputError` if the field has too few points, or if it is in pixels and `elastic` is given.
    """
    if elastic and field.unit == PIXELS:
        raise InputError(f"{path}: is in pixels, so --modulus-gpa needs --mm-per-px")
    components, reason = (field.x, field.y, field.u, field.v), None
    with add_path_to_errors(path):
        try:
            if cracks := find_cracks(*components, elastic):
                return FieldMeasurement(path, field, cracks)
        except SignalError as error:
            # The model names every length's unit mm.
            reason = re.sub(r"\bmm\b", field.unit, str(error))
        gap, cracks = measure_data_gap(*components, elastic)
    if gap:
        reason = (
            f"a band {gap.length:.3g} {field.unit} long, centred at ({gap.centre.real:.4g}, "
            f"{gap.centre.imag:.4g}), has no valid points; unless it is a notch, it hides a crack"
        )
    return FieldMeasurement(path, field, cracks, reason)
