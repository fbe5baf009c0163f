"""Semi-elliptical cracks that open on the back face, clipped at the sides of the bar."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Mesh

_STRIPS_PER_CELL = 8


@dataclass(frozen=True, eq=False)
class SemiEllipse:
    """One crack, or many if the fields are arrays of the same shape."""

    centre_mm: Floats | float
    depth_mm: Floats | float
    half_width_mm: Floats | float

    def compute_front_mm(self, x_mm: Floats) -> Floats:
        """Return the depth of the crack front at `x_mm`: depth sqrt(1 - ((x - centre) / half_width)^2)."""
        relative_x = (x_mm - self.centre_mm) / self.half_width_mm
        return np.asarray(self.depth_mm * np.sqrt(np.maximum(1 - relative_x**2, 0)))

    def compute_width_mm(self, bar_width_mm: float) -> Floats:
        """Return the width of the part of the crack mouth that is inside the bar."""
        left, right = self._compute_mouth_ends(bar_width_mm)
        return np.asarray((right - left) * self.half_width_mm)

    def compute_area_mm2(self, bar_width_mm: float) -> Floats:
        """Return the area of the part of the crack that is inside the bar."""
        left, right = (
            np.arcsin(end) + end * np.sqrt(1 - end**2) for end in self._compute_mouth_ends(bar_width_mm)
        )
        return np.asarray((right - left) * self.depth_mm * self.half_width_mm / 2)

    def compute_cracked_fractions(self, mesh: Mesh) -> Floats:
        """Return the cracked fraction of each node's tributary cell, shape (nodes,)."""
        return compute_cracked_fractions(mesh, self.compute_front_mm(compute_strip_centres_mm(mesh)))

    def _compute_mouth_ends(self, bar_width_mm: float) -> tuple[Floats, Floats]:
        """Return the ends of the mouth inside the bar, in half-widths from the centre."""
        left, right = ((side - self.centre_mm) / self.half_width_mm for side in (0, bar_width_mm))
        return np.clip(left, -1, 1), np.clip(right, -1, 1)


def compute_strip_centres_mm(mesh: Mesh) -> Floats:
    """Return the centres in x of equal strips of each tributary cell, shape (x nodes, strips)."""
    edges = mesh.x_edges_mm
    return edges[:-1, None] + np.outer(np.diff(edges), (np.arange(_STRIPS_PER_CELL) + 0.5) / _STRIPS_PER_CELL)


def compute_cracked_fractions(mesh: Mesh, front_mm: Floats) -> Floats:
    """Return the cracked fraction of each tributary cell, shape (nodes,), for a crack of any outline.

    `front_mm` is the crack's depth at the positions from `compute_strip_centres_mm`.
    """
    edges = mesh.y_edges_mm
    return np.asarray(np.clip((front_mm[..., None] - edges[:-1]) / np.diff(edges), 0, 1).mean(axis=1).ravel())
