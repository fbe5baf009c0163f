"""Checks that a gridded displacement field has the signal to measure a crack, or to exclude one."""

import math

import numpy as np
from scipy import ndimage

from lambwatch.models.array_types import Bools, Complexes
from lambwatch.models.dic.crack.ridges import (
    MIN_RIDGE_LENGTH_CELLS,
    OPENING_PER_HEIGHT,
    Ridge,
    compute_detection_limit,
    compute_ridge_height,
)
from lambwatch.models.dic.crack.tip import MIN_LENGTH_SDS, CrackTip
from lambwatch.models.errors import SignalError

_MIN_SIGNAL_TO_NOISE = 3.0
"""Correlated noise and outliers alone are fitted as a crack tip with a ratio of up to about 1.5."""
_MAX_MOUTH_GAP = 4
"""Maximum distance from a crack's mouth to the boundary of the data, in half widths of its ridge."""
_MAX_UNDETECTED_FRACTION = 0.05
"""Maximum detection limit, as a fraction of the field's longer side."""
_REMEDY = "use a field at a higher tensile load"


def find_rejection_reason(
    tips: list[CrackTip], ridge: Ridge, material: Bools, corner: complex, spacing_mm: float
) -> str | None:
    """Return the reason that the `tips` fitted to `ridge` give no valid length, or None if they do."""
    if not tips:
        return (
            "the displacement jumps along a line, but no crack tip fits the field: "
            "the tip is out of view, or the opening is near the noise"
        )
    for tip in tips:
        if tip.signal_to_noise < _MIN_SIGNAL_TO_NOISE:
            return (
                f"the opening of a possible crack is near the noise (signal-to-noise ratio "
                f"{tip.signal_to_noise:.2g}, minimum {_MIN_SIGNAL_TO_NOISE:g}): {_REMEDY}"
            )
        if tip.length <= MIN_LENGTH_SDS * tip.sd:
            return (
                f"the length of a possible crack, {tip.length:.3g} mm, has a standard uncertainty of "
                f"{tip.sd:.2g} mm because of the noise: {_REMEDY}"
            )
        max_gap_mm = _MAX_MOUTH_GAP * ridge.half_width * spacing_mm
        if tip.origin == "view" and measure_mouth_gap(tip, material, corner, spacing_mm) > max_gap_mm:
            return (
                f"a crack is traced to ({tip.path[0].real:.4g}, {tip.path[0].imag:.4g}) mm, which is neither "
                f"a tip nor a boundary of the data, so part of it may be below the noise: {_REMEDY}, "
                "and set the points inside a hole or notch to NaN"
            )
    return None


def check_detection_limit(
    displacement_mm: Complexes, material: Bools, spacing_mm: float, poisson: float
) -> None:
    """Raise `SignalError` unless a field without ridges excludes all but short cracks."""
    displacement = displacement_mm / spacing_mm
    strain = _estimate_tensile_strain(displacement, material, poisson)
    threshold = compute_ridge_height(displacement, material)[1]
    limit = compute_detection_limit(OPENING_PER_HEIGHT * threshold, strain) if strain > 0 else math.inf
    if limit > max(2 * MIN_RIDGE_LENGTH_CELLS, _MAX_UNDETECTED_FRACTION * max(material.shape)):
        extent = f"of up to {limit * spacing_mm:.3g} mm" if limit < max(material.shape) else "of any length"
        raise SignalError(
            f"a crack cannot be excluded: at a tensile strain of {max(strain, 0):.2g}, the opening of a "
            f"crack {extent} would be below the noise; {_REMEDY}"
        )


def _estimate_tensile_strain(displacement: Complexes, material: Bools, poisson: float) -> float:
    """Return the median field's largest principal stress over the modulus, without isotropic tension.

    Motion towards a single camera appears as isotropic tension, and opens no crack.
    """
    du_dy, du_dx, dv_dy, dv_dx = (
        float(np.median(np.asarray(gradient)[material]))
        for component in (displacement.real, displacement.imag)
        for gradient in np.gradient(ndimage.uniform_filter(component, 3, mode="nearest"))
    )
    deviatoric = math.hypot(du_dx - dv_dy, du_dy + dv_dx) / (2 * (1 + poisson))
    isotropic = (du_dx + dv_dy) / (2 * (1 - poisson))
    return deviatoric + min(isotropic, deviatoric)


def measure_mouth_gap(tip: CrackTip, material: Bools, corner: complex, spacing_mm: float) -> float:
    """Return the distance in mm from the start of the path, backwards along it, to the data's boundary."""
    path = (tip.path - corner) / spacing_mm
    direction = path[0] - path[min(5, len(path) - 1)]
    distances = np.arange(0, sum(material.shape), 0.5)
    extension = path[0] + direction / abs(direction) * distances
    is_inside = ndimage.map_coordinates(material.astype(np.uint8), [extension.imag, extension.real], order=0)
    return float(spacing_mm * distances[np.argmin(is_inside)])
