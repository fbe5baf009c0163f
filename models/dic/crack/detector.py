"""Crack detection in an image: the analytic search at a hole, combined with a ridge search everywhere."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from lambwatch.models.array_types import Bools, Complexes, Singles
from lambwatch.models.dic.correlator import Correlator
from lambwatch.models.dic.crack.analytic_fields import (
    DEFAULT_POISSON,
    Hole,
    compute_hole_basis,
    compute_kolosov_constant,
    compute_polynomial_basis,
)
from lambwatch.models.dic.crack.edge_detection import find_crack_root, find_hole
from lambwatch.models.dic.crack.geometry import compute_path_distance
from lambwatch.models.dic.crack.hole_search import HoleSearch
from lambwatch.models.dic.crack.optical_flow import OpticalFlow, decompose_field
from lambwatch.models.dic.crack.results import Elastic
from lambwatch.models.dic.crack.ridges import compute_detection_limit, find_ridges
from lambwatch.models.dic.crack.tip import MIN_LENGTH_SDS, CrackTip
from lambwatch.models.dic.crack.tip_refinement import refine_tip
from lambwatch.models.dic.crack.williams_fit import fit_ridge_tips, fit_williams_tip
from lambwatch.models.dic.field import DisplacementField
from lambwatch.models.dic.windows import find_bounding_window

_HOLE_MARGIN_PX = 2.0
"""Pixels this near to the hole's edge are blurred with the hole, and are excluded."""
_HOLE_SURROUND_PX = 14
"""Pixels this near to the hole count as material even if the texture segmentation excluded them."""
_EXCLUSION_BAND_PX = 5.0
"""Pixels this near to a ridge are excluded from its fit, because it locates the path only approximately."""
_MODEL_SD_PX = 0.3
"""The error that the residuals of a fit do not reveal: series truncation and interpolation bias."""


@dataclass(frozen=True, eq=False)
class Detection:
    """The cracks detected in one image, in pixels."""

    tips: list[CrackTip]
    """Longest first."""
    paths: list[Complexes]
    """The path of every displacement discontinuity, whether or not a tip was fitted to it."""
    compute_detection_limit_px: Callable[[float], float]
    """Returns the shortest detectable crack length at a nominal strain."""
    failure_reason: str | None
    """The reason that the detection is unreliable, or None."""


class CrackDetector:
    """Detects cracks in images of the specimen of `correlator`. `origin`, if set, is where they start."""

    def __init__(self, correlator: Correlator, elastic: Elastic | None, origin: complex | None) -> None:
        self._correlator, self._origin = correlator, origin
        self._kappa = compute_kolosov_constant(elastic.poisson if elastic else DEFAULT_POISSON)
        self.hole = hole = find_hole(correlator.smoothed_reference, correlator.material)
        self._material, self._hole_search = correlator.material, None
        if hole:
            self._material = _refine_material(correlator, hole)
            self._hole_search = HoleSearch(hole, correlator.shape, self._kappa)

    def detect_cracks(self, spline: Singles, field: DisplacementField) -> Detection:
        """Detect cracks from the deformed image's displacement `field` and `spline`, which is overwritten."""
        # Without a hole or a ridge, the optical flow is not needed.
        get_flow = cache(
            partial(OpticalFlow, self._correlator.smoothed_reference, spline, self._material, field)
        )
        stride = max(field.subset // (3 * field.step), 1) if min(field.x.shape) > 20 else 1
        spacing, cells = stride * field.step, np.s_[::stride, ::stride]
        corner = complex(field.x[0, 0], field.y[0, 0])
        ridges, detectable_opening = find_ridges(
            decompose_field(field)[0][cells] / spacing, self._correlator.usable[cells]
        )
        hole_result = self._hole_search.find_cracks(get_flow()) if self._hole_search else None
        tips = hole_result.tips if hole_result else []
        paths, failure_reason = [], None
        for ridge in ridges:
            path = corner + spacing * ridge.path
            overlapping_tips = [
                tip for tip in tips if compute_path_distance(path, tip.path).min() < field.subset
            ]
            if overlapping_tips and hole_result and hole_result.explains_field:
                continue
            paths.append(path)
            ridge_fits = fit_ridge_tips(
                ridge, corner, spacing, lambda initial_tip: self._fit_tip(initial_tip, get_flow())
            )
            if not ridge_fits:
                failure_reason = (
                    "the displacement jumps along a line, but no crack tip fits: it may be out of view"
                )
            else:
                separate_tips = [tip for tip in tips if tip not in overlapping_tips]
                tips = [tip for tip in separate_tips if tip.length > MIN_LENGTH_SDS * tip.sd] + ridge_fits
        if uncertain_tips := [tip for tip in tips if tip.sd > field.subset]:
            tips = [tip for tip in tips if tip not in uncertain_tips]
            failure_reason = "the displacement field has an anomaly, but no crack model fits it"
        tips = [self._apply_origin(replace(tip, sd=math.hypot(tip.sd, _MODEL_SD_PX))) for tip in tips]

        def compute_detection_limit_px(strain: float) -> float:
            if self._hole_search and hole_result:
                return self._hole_search.compute_detection_limit_px(hole_result.residual_scores, strain)
            return field.subset + spacing * compute_detection_limit(detectable_opening, strain)

        tips.sort(key=lambda tip: -tip.length)
        return Detection(tips, paths + [tip.path for tip in tips], compute_detection_limit_px, failure_reason)

    def _fit_tip(self, initial_tip: CrackTip, flow: OpticalFlow) -> CrackTip | None:
        if initial_tip.origin == "view":
            initial_tip = self._attach_to_boundary(initial_tip)
        tip = fit_williams_tip(
            initial_tip,
            partial(flow.blocks.select_samples, other_paths=[]),
            self._compute_background_basis,
            _EXCLUSION_BAND_PX,
            self._kappa,
        )
        return tip and refine_tip(tip, flow, self._kappa)

    def _compute_background_basis(self, z: Complexes, tip: complex, _: complex, radius: float) -> Complexes:
        """Return the crack-free basis around `tip`.

        The crack faces are not assumed traction-free: relative to a loaded reference image, they carry the
        stress of that load.
        """
        fields, hole = compute_polynomial_basis(z, tip, radius, 3, self._kappa), self.hole
        if hole and abs(tip - hole.centre) < 2 * hole.radius + radius:
            return np.vstack([fields, compute_hole_basis(z, hole, 3, self._kappa)])
        return fields

    def _attach_to_boundary(self, tip: CrackTip) -> CrackTip:
        """Extend or trim the start of the path to a nearby hole or specimen edge, if there is one."""
        radius, hole = 2 * self._correlator.subset + self._correlator.step, self.hole
        if hole and abs(tip.path[0] - hole.centre) < hole.radius + radius:
            path = tip.path[np.abs(tip.path - hole.centre) > hole.radius + 5]
            if len(path):
                mouth = hole.compute_edge_point(float(np.angle(path[0] - hole.centre)))
                return replace(tip, path=np.append(mouth, path), origin="hole", origin_sd=hole.sd)
        root = find_crack_root(
            self._correlator.smoothed_reference, self._correlator.material, tip.path, radius
        )
        return replace(tip, path=root[0], origin="edge", origin_sd=root[1]) if root else tip

    def _apply_origin(self, tip: CrackTip) -> CrackTip:
        """Make the path start at the configured origin, if there is one."""
        if self._origin is None:
            return tip
        is_past_origin = (
            np.abs(tip.path - tip.path[-1]) < abs(self._origin - tip.path[-1]) - self._correlator.step
        )
        is_past_origin[-1] = True
        return replace(
            tip, path=np.append(self._origin, tip.path[is_past_origin]), origin="given", origin_sd=0.0
        )


def _refine_material(correlator: Correlator, hole: Hole) -> Bools:
    """Return the correlator's material mask, with its boundary at `hole` replaced by the fitted circle."""
    material = correlator.material.copy()
    window = find_bounding_window(np.array([hole.centre]), hole.radius + _HOLE_SURROUND_PX, material.shape)
    rows, columns = np.ogrid[window]
    squared_distance = (columns - hole.centre.real) ** 2 + (rows - hole.centre.imag) ** 2
    material[window] |= (squared_distance < (hole.radius + _HOLE_SURROUND_PX) ** 2) & correlator.mask[window]
    material[window] &= squared_distance > (hole.radius + _HOLE_MARGIN_PX) ** 2
    return material
