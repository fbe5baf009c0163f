"""Stress intensity of a semi-elliptical surface crack under tension."""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Bar

_PARIS_EXPONENT = 3


def compute_newman_raju_intensity(bar: Bar, depth_mm: float, half_width_mm: float, angle: Floats) -> Floats:
    """Return K over the applied stress, in sqrt(mm), by the equations of Newman and Raju (1981).

        K / stress = sqrt(pi a / Q) (M1 + M2 (a / t)^2 + M3 (a / t)^4) g f_angle f_width

    They apply to a central crack of depth a no greater than its half-width, in a thickness t. `angle` is the
    parametric angle of the ellipse: 0 at the surface and pi / 2 at the deepest point.
    """
    aspect, depth_ratio = depth_mm / half_width_mm, depth_mm / bar.thickness_mm
    m1 = 1.13 - 0.09 * aspect
    m2 = -0.54 + 0.89 / (0.2 + aspect)
    m3 = 0.5 - 1 / (0.65 + aspect) + 14 * max(1 - aspect, 0) ** 24
    surface_factor = 1 + (0.1 + 0.35 * depth_ratio**2) * (1 - np.sin(angle)) ** 2
    angular_factor = ((aspect * np.cos(angle)) ** 2 + np.sin(angle) ** 2) ** 0.25
    width_factor = np.cos(np.pi * half_width_mm / bar.width_mm * np.sqrt(depth_ratio)) ** -0.5
    embedded_intensity = np.sqrt(np.pi * depth_mm / (1 + 1.464 * aspect**1.65))
    return np.asarray(
        embedded_intensity
        * (m1 + m2 * depth_ratio**2 + m3 * depth_ratio**4)
        * surface_factor
        * angular_factor
        * width_factor
    )


def compute_fatigue_aspect(depth_ratio: Floats) -> Floats:
    """Return depth over half-width at each `depth_ratio` (depth over thickness), for Paris-law growth."""
    plate, depths = Bar(20, 1), np.geomspace(0.005, 1, 200)
    half_widths = [depths[0]]
    for depth, step in zip(depths, np.diff(depths), strict=False):
        surface_intensity, deepest_intensity = compute_newman_raju_intensity(
            plate, depth, half_widths[-1], np.array([0, np.pi / 2])
        )
        # Newman and Raju's 0.9 allows for the slower growth at a free surface.
        half_widths.append(
            half_widths[-1] + step * (0.9 * surface_intensity / deepest_intensity) ** _PARIS_EXPONENT
        )
    return np.asarray(np.interp(depth_ratio, depths, depths / half_widths))
