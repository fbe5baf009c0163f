"""Flood-fill propagation: each matched subset provides the initial warp of its neighbours."""

import numpy as np

from lambwatch.models.array_types import Bools, Floats, Ints, Singles
from lambwatch.models.dic.affine_resampling import allocate_strip
from lambwatch.models.dic.icgn import OUTSIDE, refine_warp
from lambwatch.models.dic.padded_image import PREFETCH_DISTANCE_PX
from lambwatch.models.dic.subsets import Subsets
from lambwatch.models.jit import jit_releasing_gil

MIN_QUALITY = 0.75
_RETRY_QUALITY_MARGIN = 0.05
"""A matched subset is refined again from a neighbour whose quality is higher by this margin."""


class SubsetMatches:
    """The best warp so far of each subset, shape (points, 6), and its quality, which is 0 if unmatched."""

    def __init__(self, subsets: Subsets, spline: Singles, grid_shape: tuple[int, ...]) -> None:
        self.subsets, self.spline, self.grid_shape = subsets, spline, grid_shape
        self.warps, self.quality = np.zeros((len(subsets.x), 6)), np.zeros(len(subsets.x))

    def propagate_from(self, point: int, initial_warp: Floats, requested: Bools) -> int:
        """Match `point` from `initial_warp` and flood-fill the `requested` points; return the match count."""
        return _propagate(
            self.subsets,
            self.spline,
            self.grid_shape[1],
            requested,
            int(point),
            np.array(initial_warp, dtype=np.float64),
            self.warps,
            self.quality,
            np.empty(len(requested) + 1, dtype=np.int64),
            np.zeros_like(requested),
            allocate_strip(self.subsets.size),
        )


@jit_releasing_gil
def _propagate(
    subsets: Subsets,
    spline: Singles,
    column_count: int,
    requested: Bools,
    seed: int,
    warp: Floats,
    warps: Floats,
    quality: Floats,
    stack: Ints,
    is_queued: Bools,
    strip: Singles,
) -> int:
    # A stack with the horizontal neighbours on top traverses row by row, which keeps the images in the CPU
    # cache.
    stack_size, match_count, source, direction, point = 0, 0, -1, 3, seed
    # With a literal as the initial value, numba would compile `refine_warp` twice.
    prefetch_offset = int(PREFETCH_DISTANCE_PX)
    while True:
        if point >= 0:
            correlation = refine_warp(subsets, point, spline, warp, prefetch_offset, strip)
            if correlation >= MIN_QUALITY and correlation > quality[point] + 1e-3:
                match_count += quality[point] <= 0
                quality[point] = correlation
                for i in range(6):
                    warps[point, i] = warp[i]
                if not is_queued[point]:
                    stack[stack_size], is_queued[point] = point, True
                    stack_size += 1
            elif correlation == OUTSIDE and source >= 0 and quality[point] == 0:
                quality[point] = OUTSIDE
        direction += 1
        if direction == 4:
            if stack_size == 0:
                return match_count
            stack_size, direction = stack_size - 1, 0
            if abs(stack[stack_size] - source) == 1:
                prefetch_offset = (stack[stack_size] - source) * PREFETCH_DISTANCE_PX
            source = stack[stack_size]
            is_queued[source] = False
        point = source + (-column_count, column_count, -1, 1)[direction]
        on_grid = 0 <= point < len(requested) and (
            direction < 2 or point // column_count == source // column_count
        )
        if on_grid and requested[point] and quality[point] < quality[source] - _RETRY_QUALITY_MARGIN:
            dx, dy = subsets.x[point] - subsets.x[source], subsets.y[point] - subsets.y[source]
            for i in range(6):
                warp[i] = warps[source, i]
            warp[0] += warp[1] * dx + warp[2] * dy
            warp[3] += warp[4] * dx + warp[5] * dy
        else:
            point = -1
