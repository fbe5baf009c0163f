"""A measured displacement field, and the validation of its points."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from lambwatch.models.array_types import Bools, Floats

MIN_REGION_POINTS = 6
"""Minimum size of a connected region of matches. False matches form smaller regions."""
_MISMATCH_MARGIN, _MAX_MISMATCH_RATIO = 0.05, 4
"""A point is invalid if 1 - quality exceeds the margin plus the ratio times the median of 1 - quality."""


@dataclass(frozen=True, eq=False)
class DisplacementField:
    """Displacements `u`, `v` at grid points `x`, `y`, in pixels of the first reference image; y is down.

    Arrays have the grid's shape, (rows, columns). Displacement and gradient are NaN where `valid` is false.
    """

    x: Floats
    y: Floats
    u: Floats
    v: Floats
    valid: Bools
    quality: Floats
    """The zero-normalised correlation coefficient; 0 where nothing matched."""
    gradient: Floats
    """Each subset's own [[du/dx, du/dy], [dv/dx, dv/dy]], on the last two axes."""
    links: Bools
    """Shape (rows, columns, 2): whether the material is continuous to the next point in x, and in y."""
    subset: int
    step: int

    def exclude_points(self, points: Bools) -> DisplacementField:
        """Return a copy in which the points selected by the mask `points` are invalid and unlinked."""
        valid = self.valid & ~points
        nan_where_invalid = np.where(valid, 0, np.nan)
        gradient, links = self.gradient + nan_where_invalid[..., None, None], self.links & valid[..., None]
        links[:, :-1, 0] &= valid[:, 1:]
        links[:-1, :, 1] &= valid[1:]
        return replace(
            self,
            u=self.u + nan_where_invalid,
            v=self.v + nan_where_invalid,
            valid=valid,
            gradient=gradient,
            links=links,
        )


def build_validated_field(
    grid: Floats, warps: Floats, quality: Floats, links: Bools, subset: int, step: int
) -> DisplacementField:
    """Build a field from raw subset matches, and invalidate the unreliable points.

    `grid` has shape (2, rows, columns), `warps` (points, 2, 3) and `quality` (points,). `links` is like
    `DisplacementField.links`, but derived from the material mask alone.
    """
    warps, quality = warps.reshape(*grid.shape[1:], 2, 3), quality.reshape(grid.shape[1:])
    u, v, is_matched = warps[..., 0, 0], warps[..., 1, 0], quality > 0
    if is_matched.any():
        # A subset with a much lower correlation than the median covers a crack, a scratch or glare.
        is_matched &= 1 - quality < _MISMATCH_MARGIN + _MAX_MISMATCH_RATIO * np.median(
            1 - quality[is_matched]
        )
    consistent_links = _find_consistent_links(warps, is_matched, subset, step)
    field = DisplacementField(
        grid[0], grid[1], u, v, is_matched, quality, warps[..., 1:], consistent_links & links, subset, step
    )
    # A line of points that is inconsistent with its neighbours on both sides is tracking an edge.
    is_isolated = (_has_link_per_axis(links) & ~_has_link_per_axis(consistent_links)).any(axis=-1)
    return field.exclude_points(_find_spurious_regions(is_matched, consistent_links) | is_isolated)


def _has_link_per_axis(links: Bools) -> Bools:
    """Return, per point and axis, whether the point is linked to the previous or the next point."""
    has_link = np.zeros_like(links)
    has_link[:, :-1, 0], has_link[:-1, :, 1] = links[:, :-1, 0], links[:-1, :, 1]
    has_link[:, 1:, 0] |= links[:, :-1, 0]
    has_link[1:, :, 1] |= links[:-1, :, 1]
    return has_link


def _find_consistent_links(warps: Floats, is_matched: Bools, subset: int, step: int) -> Bools:
    """Return whether each point's warp and its neighbour's predict each other, shape (rows, columns, 2)."""
    consistent_links = np.zeros((*is_matched.shape, 2), dtype=np.bool_)
    warps_by_component = np.ascontiguousarray(np.moveaxis(warps, (2, 3), (0, 1)))
    for axis, (current, neighbour) in enumerate(
        ((np.s_[:, :-1], np.s_[:, 1:]), (np.s_[:-1, :], np.s_[1:, :]))
    ):
        is_consistent = is_matched[current] & is_matched[neighbour]
        for displacement, *gradients in warps_by_component:
            prediction_error = (
                displacement[neighbour]
                - displacement[current]
                - step * (gradients[axis][neighbour] + gradients[axis][current]) / 2
            )
            is_consistent &= np.abs(prediction_error) < 0.5 + 0.02 * step
            for gradient in gradients:
                is_consistent &= np.abs(gradient[neighbour] - gradient[current]) < 0.05 + 2 / subset
        consistent_links[..., axis][current] = is_consistent
    return consistent_links


def _find_spurious_regions(is_matched: Bools, consistent_links: Bools) -> Bools:
    """Return the points of regions that are too small, or enclosed by the largest region.

    An enclosed region is background that is visible through a hole.
    """
    connectivity = np.zeros((2 * is_matched.shape[0], 2 * is_matched.shape[1]), dtype=np.bool_)
    connectivity[::2, ::2] = is_matched
    connectivity[::2, 1::2] = consistent_links[..., 0]
    connectivity[1::2, ::2] = consistent_links[..., 1]
    labels, region_count = ndimage.label(connectivity)
    labels = labels[::2, ::2]
    region_sizes = np.bincount(labels[is_matched], minlength=1)
    is_spurious: Bools = region_sizes[labels] < min(MIN_REGION_POINTS, is_matched.size // 4)
    if region_count > 1:
        in_largest_region = labels == region_sizes.argmax()
        is_spurious |= ndimage.binary_fill_holes(in_largest_region) & ~in_largest_region
    return is_spurious
