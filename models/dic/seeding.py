"""Selection of seed points for the flood fill, repeated until no large region of subsets is untried."""

from collections.abc import Iterator

import numpy as np
from scipy import ndimage

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.dic.field import MIN_REGION_POINTS
from lambwatch.models.dic.flood_fill import SubsetMatches
from lambwatch.models.dic.initial_guess import generate_initial_warps
from lambwatch.models.dic.smoothed_image import SmoothedImage

_MAX_FAILED_SEEDS = 8
_MAX_GLOBAL_SEARCHES = 3
_LOCAL_SEARCH_RADIUS_PX = 40
_SEARCH_ANGLES = np.radians(sorted(range(-168, 181, 12), key=abs))


class Seeder:
    """Fills `matches` at the `requested` points. `previous_warps` holds each point's last matched warp."""

    def __init__(self, matches: SubsetMatches, requested: Bools, previous_warps: Floats) -> None:
        self._matches, self._requested, self._previous_warps = matches, requested, previous_warps
        self._remaining_global_searches = _MAX_GLOBAL_SEARCHES

    def match_all(self) -> None:
        """Seed the flood fill at the innermost untried point, until none remains or too many seeds fail."""
        matches, failure_count = self._matches, 0
        untried = self._requested.reshape(matches.grid_shape).copy()
        while failure_count < _MAX_FAILED_SEEDS:
            untried &= matches.quality.reshape(matches.grid_shape) == 0
            if not untried.any():
                return
            boundary_distance = ndimage.distance_transform_cdt(np.pad(untried, 1))[1:-1, 1:-1]
            point = int(boundary_distance.argmax())
            row, column = divmod(point, matches.grid_shape[1])
            radius = max(int(boundary_distance[row, column]) // 2, 1)
            allow_global_search = radius > 1 or not (matches.quality[self._requested] > 0).any()
            if not any(
                self._try_seed(point, warp) for warp in self._generate_warps(point, allow_global_search)
            ):
                failure_count += 1
            top, left = max(row - radius, 0), max(column - radius, 0)
            untried[top : row + radius + 1, left : column + radius + 1] = False

    def _try_seed(self, point: int, warp: Floats) -> bool:
        """Flood-fill from `point`. If too few points match, discard the new matches and return False."""
        quality = self._matches.quality
        previous_quality = quality[self._requested]
        match_count = self._matches.propagate_from(point, warp, self._requested)
        if match_count >= min(MIN_REGION_POINTS, max(len(previous_quality) // 4, 1)):
            return True
        quality[self._requested] = np.where(previous_quality > 0, quality[self._requested], previous_quality)
        return False

    def _generate_warps(self, point: int, allow_global_search: bool) -> Iterator[Floats]:
        """Yield initial warps in order of increasing cost.

        The order is: the previous warp, the extrapolation of the nearest match, a local search around that,
        and a search of the whole image at any angle.
        """
        subsets, warp = self._matches.subsets, self._previous_warps[point]
        yield warp
        x, y = int(subsets.x[point]), int(subsets.y[point])
        matched_points = np.flatnonzero((self._matches.quality > 0) & self._requested)
        if len(matched_points):
            nearest = matched_points[
                np.hypot(subsets.x[matched_points] - x, subsets.y[matched_points] - y).argmin()
            ]
            warp = self._matches.warps[nearest].copy()
            warp[::3] += warp[1::3] * (x - subsets.x[nearest]) + warp[2::3] * (y - subsets.y[nearest])
            yield warp
        shape = subsets.rows, subsets.columns
        reference, image = SmoothedImage(subsets.spline, shape), SmoothedImage(self._matches.spline, shape)
        search_arguments = reference, image, (x, y), subsets.size
        angle = np.arctan2(warp[4] - warp[2], 2 + warp[1] + warp[5])
        target_x, target_y = round(x + warp[0]), round(y + warp[3])
        yield from generate_initial_warps(
            *search_arguments, [angle], (target_x, target_y, _LOCAL_SEARCH_RADIUS_PX)
        )
        in_view = 0 <= target_x < subsets.columns and 0 <= target_y < subsets.rows
        if allow_global_search and self._remaining_global_searches and (in_view or not len(matched_points)):
            self._remaining_global_searches -= 1
            yield from generate_initial_warps(
                *search_arguments, list(angle + _SEARCH_ANGLES[: 3 if len(matched_points) else None])
            )
