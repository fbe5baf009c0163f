"""The geometry and material of the bar, and the mesh of its cross-section."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.quadrature import compute_cell_edges

ProgressCallback = Callable[[float], None]
"""A callback that receives the completed fraction of a long computation, from 0 to 1."""

MAX_WIDTH_RATIO, MIN_WIDTH_RATIO = 20.0, 0.2
"""Limits of the ratio of width to thickness."""


def ignore_progress(fraction: float) -> None:
    """Do nothing; the default progress callback."""


@dataclass(frozen=True)
class Bar:
    """A long, rectangular, isotropic bar. Raises `DataError` for a value out of range.

    Young's modulus is not needed, because the load is specified as a strain.
    """

    width_mm: float
    thickness_mm: float
    poisson: float = 0.3

    def __post_init__(self) -> None:
        for name, size_mm in (("width", self.width_mm), ("thickness", self.thickness_mm)):
            if not 0.01 <= size_mm <= 1e5:
                raise DataError(f"the bar's {name} must be between 0.01 and 100,000 mm, not {size_mm:g}")
        if not MIN_WIDTH_RATIO <= self.width_mm / self.thickness_mm <= MAX_WIDTH_RATIO:
            raise DataError(
                f"the bar is {self.width_mm:g} mm wide and {self.thickness_mm:g} mm thick; "
                f"the width must be from {MIN_WIDTH_RATIO:g} to {MAX_WIDTH_RATIO:g} times the thickness"
            )
        if not 0 <= self.poisson <= 0.45:
            raise DataError(f"Poisson's ratio must be between 0 and 0.45, not {self.poisson:g}")


@dataclass(frozen=True)
class Mesh:
    """A uniform rectangular mesh of the cross-section. Nodal values are flattened from `shape`.

    A node's tributary cell is the part of the section that is nearer to it than to any other node.
    """

    bar: Bar
    x_cell_count: int
    y_cell_count: int

    @classmethod
    def from_bar(cls, bar: Bar, short_side_cells: int = 24, max_cells: int = 2400) -> Mesh:
        """Create a mesh of nearly square cells, coarsened if necessary to about `max_cells` in total."""
        sides = bar.width_mm, bar.thickness_mm
        cell_mm = max(min(sides) / short_side_cells, math.sqrt(math.prod(sides) / max_cells))
        return cls(bar, round(bar.width_mm / cell_mm), round(bar.thickness_mm / cell_mm))

    @property
    def shape(self) -> tuple[int, int]:
        """The node counts in x and y."""
        return self.x_cell_count + 1, self.y_cell_count + 1

    @cached_property
    def x_mm(self) -> Floats:
        return np.linspace(0, self.bar.width_mm, self.x_cell_count + 1)

    @cached_property
    def y_mm(self) -> Floats:
        return np.linspace(0, self.bar.thickness_mm, self.y_cell_count + 1)

    @cached_property
    def x_edges_mm(self) -> Floats:
        """The x boundaries of the tributary cells."""
        return compute_cell_edges(self.x_mm)

    @cached_property
    def y_edges_mm(self) -> Floats:
        """The y boundaries of the tributary cells."""
        return compute_cell_edges(self.y_mm)

    @cached_property
    def area_mm2(self) -> Floats:
        """The tributary area of each node, which is also its force under unit stress; shape (nodes,)."""
        return np.outer(np.diff(self.x_edges_mm), np.diff(self.y_edges_mm)).ravel()
