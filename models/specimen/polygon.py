"""Simple polygons in the plane of the plate."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats

type Point = tuple[float, float]
"""x and y in mm."""

_ROUNDING_MM = 1e-6


def compute_cross_product(first: Floats, second: Floats) -> Floats:
    """Return the z component of the cross product of vectors of shape (..., 2)."""
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def compute_segment_distance(points_mm: Floats, start_mm: Floats, end_mm: Floats) -> Floats:
    """Return the distance from points of shape (..., 2) to one segment of positive length."""
    edge, offsets = end_mm - start_mm, points_mm - start_mm
    fraction = np.clip(offsets @ edge / (edge @ edge), 0, 1)
    return np.asarray(np.linalg.norm(offsets - fraction[..., None] * edge, axis=-1))


@dataclass(frozen=True)
class Polygon:
    """A polygon that does not cross itself. The last vertex joins the first, and the order is either way."""

    vertices_mm: tuple[Point, ...]

    @classmethod
    def from_size(cls, x_mm: float, y_mm: float) -> Self:
        """Return the rectangle from (0, 0) to (`x_mm`, `y_mm`)."""
        return cls(((0.0, 0.0), (float(x_mm), 0.0), (float(x_mm), float(y_mm)), (0.0, float(y_mm))))

    @property
    def edges_mm(self) -> Floats:
        """The start and end of each edge, of shape (edges, 2, 2)."""
        vertices = np.array(self.vertices_mm, float)
        return np.stack([vertices, np.roll(vertices, -1, axis=0)], axis=1)

    @property
    def bounds_mm(self) -> Floats:
        """The bounding box, as [[min x, min y], [max x, max y]]."""
        return np.array([np.min(self.vertices_mm, axis=0), np.max(self.vertices_mm, axis=0)], float)

    @property
    def area_mm2(self) -> float:
        edges = self.edges_mm
        return abs(float(compute_cross_product(edges[:, 0], edges[:, 1]).sum())) / 2

    @property
    def is_simple(self) -> bool:
        """Whether the polygon has an area, and no edge crosses another or touches another's vertex."""
        starts, ends = self.edges_mm.swapaxes(0, 1)
        if len(set(self.vertices_mm)) < len(self.vertices_mm) or not self.area_mm2:
            return False
        # Entry (i, j) is negative if the ends of edge j are on opposite sides of the line of edge i.
        start_side, end_side = (
            compute_cross_product((ends - starts)[:, None], points - starts[:, None])
            for points in (starts, ends)
        )
        straddles = start_side * end_side < 0
        touch_count = sum(
            np.count_nonzero(compute_segment_distance(starts, start, end) < _ROUNDING_MM)
            for start, end in self.edges_mm
        )
        return bool(touch_count == 2 * len(starts) and not (straddles & straddles.T).any())

    def compute_signed_distance(self, points_mm: ArrayLike) -> Floats:
        """Return the distance in mm from points of shape (..., 2) to the boundary, positive inside."""
        points = np.asarray(points_mm, float)
        distance, is_inside = np.full(points.shape[:-1], np.inf), np.zeros(points.shape[:-1], bool)
        for start, end in self.edges_mm:
            distance = np.minimum(distance, compute_segment_distance(points, start, end))
            # The even-odd rule, with a ray in +x.
            spans_point = (start[1] > points[..., 1]) != (end[1] > points[..., 1])
            is_left = compute_cross_product(end - start, points - start) > 0
            is_inside ^= spans_point & (is_left == (end[1] > start[1]))
        return np.where(is_inside, distance, -distance)
