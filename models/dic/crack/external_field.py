"""Crack measurement in a displacement field from another correlation program or from finite elements."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import scipy  # Its submodules load on first use, which keeps them out of the gauge's start-up.
from numpy.typing import ArrayLike
from scipy import ndimage

from lambwatch.models.array_types import Bools, Complexes, Floats
from lambwatch.models.dic.crack.analytic_fields import (
    DEFAULT_POISSON,
    compute_kolosov_constant,
    compute_traction_free_basis,
)
from lambwatch.models.dic.crack.data_gaps import DataGap, find_slender_gap
from lambwatch.models.dic.crack.geometry import compute_path_distance
from lambwatch.models.dic.crack.results import Crack, Elastic
from lambwatch.models.dic.crack.ridges import MAD_TO_SD, find_ridges, measure_opening
from lambwatch.models.dic.crack.signal_checks import (
    check_detection_limit,
    find_rejection_reason,
    measure_mouth_gap,
)
from lambwatch.models.dic.crack.tip import CrackTip
from lambwatch.models.dic.crack.variable_projection import DisplacementSamples
from lambwatch.models.dic.crack.williams_fit import fit_ridge_tips, fit_williams_tip
from lambwatch.models.errors import DataError, SignalError

_MIN_POINTS = 100
_MAX_GRID_SIDE = 600
"""Regularly spaced points may have a grid up to 1.5 times as large."""
_MAX_REGULAR_SPACING_RATIO = 1.01
_MATERIAL_MARGIN_SPACINGS = 3
_STEEPEST_DECAY_RATIO = 0.6
"""The elastic opening, measured at a distance d on each side, decays fastest this times d behind the tip."""


def find_cracks(
    x_mm: ArrayLike, y_mm: ArrayLike, u_mm: ArrayLike, v_mm: ArrayLike, elastic: Elastic | None = None
) -> list[Crack]:
    """Return one `Crack` per tip in the displacements `u_mm`, `v_mm` at `x_mm`, `y_mm`, longest first.

    The points need not form a grid, and NaN marks a missing one. `elastic` enables stress intensity factors.
    An empty list excludes an open crack longer than 5% of the field or 10 point spacings, whichever is more.

    Raises `DataError` if the sizes differ or there are too few points, and `SignalError` if the load is too
    low, relative to the noise, to exclude or to measure a crack.
    """
    z, displacement = _select_points(x_mm, y_mm, u_mm, v_mm)
    corner, spacing, grid, material = _resample_to_grid(z, displacement)
    noise = (
        MAD_TO_SD * np.median(np.abs(ndimage.laplace(grid.imag)[material])) / 2
        + 1e-4 * np.std(displacement)
        + 1e-30
    )
    weights = np.outer([1, 1j], np.ones(len(z))) / noise
    all_samples = DisplacementSamples(z, weights, np.array([displacement.real, displacement.imag]) / noise)

    def select_samples(path: Complexes, radius: float, exclusion_band: float) -> DisplacementSamples:
        nearby_samples = all_samples.select(np.abs(z - path[-1]) < radius)
        return nearby_samples.select(compute_path_distance(nearby_samples.z, path) > exclusion_band)

    poisson = elastic.poisson if elastic else DEFAULT_POISSON
    kappa = compute_kolosov_constant(poisson)

    def fit_tip(initial_tip: CrackTip) -> CrackTip | None:
        tip = fit_williams_tip(
            initial_tip,
            select_samples,
            partial(compute_traction_free_basis, kappa=kappa),
            initial_tip.sd,
            kappa,
        )
        tip = tip and _move_tip_to_surface_trace(tip, initial_tip, grid, corner, spacing)
        if tip and tip.origin == "view":
            # The mouth lies between the start of the ridge and the boundary of the data.
            return replace(tip, origin_sd=measure_mouth_gap(tip, material, corner, spacing) / 2)
        return tip

    ridges = find_ridges(grid / spacing, material)[0]
    if not ridges:
        check_detection_limit(grid, material, spacing, poisson)
    cracks: list[Crack] = []
    for ridge in ridges:
        tips = fit_ridge_tips(ridge, corner, spacing, fit_tip)
        reason = find_rejection_reason(tips, ridge, material, corner, spacing)
        if reason is None:
            cracks += [tip.to_crack(1.0, elastic) for tip in tips]
        elif ridge is ridges[0]:
            # Outliers also produce short ridges, so only the longest ridge must be resolved.
            raise SignalError(reason)
    return sorted(cracks, key=lambda crack: -crack.length_mm)


def measure_data_gap(
    x_mm: ArrayLike, y_mm: ArrayLike, u_mm: ArrayLike, v_mm: ArrayLike, elastic: Elastic | None = None
) -> tuple[DataGap | None, list[Crack]]:
    """Return the longest slender gap in a field, or None, and the cracks that are found across it.

    `find_cracks`, which has the same parameters, treats a wide gap as a notch. Here the field is downsampled
    until the gap is a few points wide. The list is empty if no crack is resolved in that field.
    """
    z, displacement = _select_points(x_mm, y_mm, u_mm, v_mm)
    corner, spacing, _, material = _resample_to_grid(z, displacement)
    if (gap := find_slender_gap(material, corner, spacing, _MATERIAL_MARGIN_SPACINGS)) is None:
        return None, []
    # A whole number of spacings keeps a regular grid regular.
    stride = math.ceil(gap.width / spacing / (2 * _MATERIAL_MARGIN_SPACINGS))
    cells = np.round((z - corner) / spacing)
    indices = np.unique(cells.real // stride + 1j * (cells.imag // stride), return_index=True)[1]
    z, displacement = z[indices], displacement[indices]
    try:
        return gap, find_cracks(z.real, z.imag, displacement.real, displacement.imag, elastic)
    except DataError:
        return gap, []


def _select_points(*components: ArrayLike) -> tuple[Complexes, Complexes]:
    """Return the positions and displacements of the valid points, given x, y, u and v."""
    arrays = [np.asarray(array, dtype=np.float64).ravel() for array in components]
    if len({len(array) for array in arrays}) > 1:
        raise DataError(f"x, y, u and v must have the same size, not {[len(array) for array in arrays]}")
    x, y, u, v = np.array(arrays)[:, np.isfinite(arrays).all(axis=0)]
    # Drop coincident points: they are nodes on the two faces of a crack.
    z, index, count = np.unique(x + 1j * y, return_index=True, return_counts=True)
    z, displacement = z[count == 1], (u + 1j * v)[index[count == 1]]
    if len(z) < _MIN_POINTS or not (np.ptp(x) and np.ptp(y)):
        raise DataError(f"a field needs {_MIN_POINTS} points or more, spread over an area; this has {len(z)}")
    return z, displacement


def _move_tip_to_surface_trace(
    tip: CrackTip, initial_tip: CrackTip, grid: Complexes, corner: complex, spacing: float
) -> CrackTip:
    """Move the tip onto the ridge, halfway to where the opening beside it decays fastest.

    The far-field fit puts the tip inside its plastic zone, and beside the surface trace if the crack is
    slanted through the thickness.
    """
    # Near the tip the ridge forks, so its last part is replaced by a straight line.
    stable_path = initial_tip.path[: max(int(np.abs(initial_tip.path - tip.path[-1]).argmin()) - 1, 2)]
    chord = stable_path[-1] - stable_path[max(len(stable_path) - 10, 0)]
    direction, offset = chord / abs(chord), 0.75 * initial_tip.sd
    s = (stable_path - tip.path[-1]) / direction
    distances = offset * np.arange(-40, 41) / 10
    line = tip.path[-1] + direction * (distances + 1j * np.interp(distances, s.real, s.imag))
    openings, shift = measure_opening(grid, (line - corner) / spacing, direction, offset / spacing), 0.0
    if np.isfinite(openings).all():
        opening_slope = ndimage.gaussian_filter1d(openings, 6, order=1, mode="nearest")
        shift = (distances[20 + opening_slope[20:51].argmin()] + _STEEPEST_DECAY_RATIO * offset) / 2
    is_behind_tip = (s.real < shift - 1e-3 * offset) | (s == s[0])
    path = np.append(stable_path[is_behind_tip], np.interp(shift, distances, line))
    # The measurement blurs the tip as much as it blurs the path.
    sd = math.hypot(tip.sd, shift, initial_tip.sd / 5)
    # The linearised covariance is too small where spatially correlated noise approaches the opening.
    return replace(tip, path=path, sd=max(sd, 2 * initial_tip.sd / tip.signal_to_noise))


def _choose_grid_spacing(neighbour_distance: Floats, extent: float) -> float:
    """Return the spacing of a grid of side `extent`, given each point's distance to its nearest neighbour."""
    point_spacing, high_spacing = np.quantile(neighbour_distance, [0.1, 0.9])
    spacing = max(point_spacing, extent / _MAX_GRID_SIDE)
    if high_spacing < _MAX_REGULAR_SPACING_RATIO * point_spacing:
        # At a whole multiple of a regular spacing, the cells coincide with points and need no interpolation.
        spacing = point_spacing * round(spacing / point_spacing)
    return float(spacing)


def _resample_to_grid(z: Complexes, displacement: Complexes) -> tuple[complex, float, Complexes, Bools]:
    """Return the grid's corner and spacing, its displacements, and which of its cells are near a point."""
    points = np.column_stack([z.real, z.imag])
    tree, extent = scipy.spatial.KDTree(points), np.ptp(points, axis=0)
    neighbour_distance = np.asarray(tree.query(points, 2)[0])[:, 1]
    spacing = _choose_grid_spacing(neighbour_distance, extent.max())
    columns, rows = np.maximum(np.rint(extent / spacing).astype(np.int64) + 1, 2)
    cells = points.min(axis=0) + spacing * np.stack(np.meshgrid(np.arange(columns), np.arange(rows)), axis=-1)
    distance, nearest = tree.query(cells)
    material = distance < _MATERIAL_MARGIN_SPACINGS * np.maximum(neighbour_distance[nearest], spacing)
    grid = displacement[nearest]
    if (needs_interpolation := material & (distance > 0.05 * spacing)).any():
        # Triangulation dominates the time and memory, and a regular field needs it only around its gaps.
        is_near = ndimage.maximum_filter(needs_interpolation, 2 * _MATERIAL_MARGIN_SPACINGS + 3)
        column_indices, row_indices = np.rint((points - points.min(axis=0)) / spacing).astype(np.int64).T
        is_vertex = is_near[row_indices, column_indices]
        interpolated = scipy.interpolate.griddata(
            points[is_vertex], displacement[is_vertex], cells[needs_interpolation]
        )
        grid[needs_interpolation] = np.where(
            np.isfinite(interpolated), interpolated, grid[needs_interpolation]
        )
    return complex(*points.min(axis=0)), spacing, grid, material
