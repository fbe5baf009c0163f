"""The paper's formulation: an unknown opening at each node of a coarse mesh."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lambwatch.models.array_types import Bools, Floats
from lambwatch.models.hidden_crack.bar import Bar, Mesh
from lambwatch.models.hidden_crack.ellipse import compute_cracked_fractions
from lambwatch.models.hidden_crack.forward_model import CondensedBar
from lambwatch.models.hidden_crack.strain_field import StrainCells, StrainField

_CRACK_THRESHOLD_RATIO = 0.1
"""The paper's rule: a node is cracked if its opening exceeds this fraction of the maximum."""


def create_coarse_mesh(bar: Bar) -> Mesh:
    """Return the mesh of the reference methods; 25 x 12 elements for the paper's bar."""
    return Mesh.from_bar(bar, 12, 450)


@dataclass(frozen=True, eq=False)
class NodalProblem:
    """The linear inverse problem `microstrain` = `response` u + noise.

    `response` has shape (cells, nodes), and u is the opening in mm at the applied strain.
    """

    model: CondensedBar
    response: Floats
    microstrain: Floats
    applied_strain: float
    """Dimensionless, not in microstrain."""
    plane_mm: float

    @classmethod
    def from_field(
        cls, model: CondensedBar, field: StrainField, applied_microstrain: float, plane_mm: float = 0
    ) -> Self:
        """Validate `field`, locate the crack plane and build the response matrix."""
        bar = model.mesh.bar
        cells = StrainCells.from_field(field.validate(bar, applied_microstrain), bar)
        plane_mm = locate_plane(cells, bar, plane_mm)
        table = model.grid.average_over_cells(
            model.tabulate_strain(np.eye(len(model.stiffness))), *cells.variances_mm2
        )
        response = 1e6 * model.grid.interpolate(table, cells.x_mm, cells.z_mm - plane_mm)
        return cls(model, response, cells.microstrain, applied_microstrain / 1e6, plane_mm)


def locate_plane(cells: StrainCells, bar: Bar, expected_plane_mm: float) -> float:
    """Return the z of the crack plane: the mode of the columns' peak positions, averaged with nearby peaks.

    A peak near the end of the data could lie beyond it, so `expected_plane_mm` is returned in that case.
    """
    column = np.round((cells.x_mm - cells.x_mm.min()) / cells.pitch_mm)
    order = np.lexsort((-np.abs(cells.microstrain), column))
    peaks_mm = cells.z_mm[order[np.unique(column[order], return_index=True)[1]]]
    peak_distances = np.abs(np.subtract.outer(peaks_mm, peaks_mm)) / cells.pitch_mm
    peak_plane_mm = float(peaks_mm[peak_distances[(peak_distances < 0.5).sum(axis=1).argmax()] < 2.5].mean())
    margin_mm = min(peak_plane_mm - cells.z_mm.min(), cells.z_mm.max() - peak_plane_mm)
    return peak_plane_mm if margin_mm > bar.thickness_mm / 4 else expected_plane_mm


@dataclass(frozen=True, eq=False)
class NodalCrack:
    """A crack as the union of the tributary cells of its nodes.

    The reference methods return a crack even for an undamaged bar.
    """

    mesh: Mesh
    opening_mm: Floats
    is_cracked: Bools
    plane_mm: float
    hyperparameters: dict[str, float]
    """The hyperparameters that the method selected from the data."""

    @classmethod
    def from_opening(cls, problem: NodalProblem, opening_mm: Floats, **hyperparameters: float) -> Self:
        """Create the crack by thresholding `opening_mm`, shape (nodes,)."""
        cracked = opening_mm > _CRACK_THRESHOLD_RATIO * max(opening_mm.max(), 0)
        return cls(problem.model.mesh, opening_mm, cracked, problem.plane_mm, hyperparameters)

    @property
    def area_mm2(self) -> float:
        return float(self.mesh.area_mm2 @ self.is_cracked)

    @property
    def width_mm(self) -> float:
        return float(np.ptp(self._find_extent(self.mesh.x_edges_mm, 1)))

    @property
    def centre_mm(self) -> float:
        return float(self._find_extent(self.mesh.x_edges_mm, 1).mean())

    @property
    def depth_mm(self) -> float:
        return float(self._find_extent(self.mesh.y_edges_mm, 0)[1])

    def compute_overlap(self, front_mm: Floats) -> float:
        """Return the intersection over union with a crack whose depth at the strip centres is `front_mm`."""
        true_mm2 = compute_cracked_fractions(self.mesh, front_mm) * self.mesh.area_mm2
        intersection_mm2 = true_mm2 @ self.is_cracked
        return float(intersection_mm2 / (true_mm2.sum() + self.area_mm2 - intersection_mm2))

    def _find_extent(self, edges_mm: Floats, reduced_axis: int) -> Floats:
        indices = np.flatnonzero(self.is_cracked.reshape(self.mesh.shape).any(axis=reduced_axis))
        return edges_mm[[indices[0], indices[-1] + 1]] if len(indices) else np.zeros(2)
