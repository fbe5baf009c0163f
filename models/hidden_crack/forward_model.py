"""The forward model: from a crack to its opening, and to the strain change on the observed face."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Mesh
from lambwatch.models.hidden_crack.surface_grid import FaceGrid

FRONT_STIFFNESS = 6.0
"""The relative stiffness of the spring on a partly cracked node, chosen to minimise mesh dependence."""


@dataclass(frozen=True, eq=False)
class CondensedBar:
    """The bar's elastic response to an opening of the crack plane, per unit of applied strain.

    An opening is the axial displacement of one crack face.
    """

    mesh: Mesh
    grid: FaceGrid
    stiffness: Floats
    """S, shape (nodes, nodes). With an opening u, the forces on the plane are `mesh.area_mm2 - S u`."""
    spectra: NDArray[np.float32]
    """Shape (wavenumbers, x, nodes): the spectrum of the face's axial strain per unit opening of a node."""
    transform: Floats
    """The cosine transform from wavenumbers to `grid.z_mm`, shape (z, wavenumbers)."""

    def solve_opening_mm(self, cracked_fractions: Floats) -> Floats:
        """Return the opening u, shape (nodes,), from the cracked fraction q of each tributary cell.

        On the nodes with q > 0 it solves (S + diag(k)) u = area. The springs k_i = `FRONT_STIFFNESS` S_ii (1
        - q_i) / q_i allow the crack front to lie between nodes.
        """
        cracked_nodes = np.flatnonzero(cracked_fractions > 1e-6)
        opening = np.zeros(len(cracked_fractions))
        if len(cracked_nodes):
            matrix = self.stiffness[cracked_nodes].take(cracked_nodes, axis=1)
            fraction = cracked_fractions[cracked_nodes]
            matrix[np.diag_indices(len(cracked_nodes))] *= 1 + FRONT_STIFFNESS * (1 - fraction) / fraction
            factor = cho_factor(matrix.T, lower=True, overwrite_a=True, check_finite=False)
            opening[cracked_nodes] = cho_solve(factor, self.mesh.area_mm2[cracked_nodes], check_finite=False)
        return opening

    def tabulate_strain(self, openings_mm: Floats) -> Floats:
        """Return the strain change on `grid`, shape (x, z, fields), from openings (fields, nodes)."""
        spectra = self.spectra @ openings_mm.T.astype(np.float32)
        return np.asarray(self.transform @ spectra.transpose(1, 0, 2))

    def compute_strain(self, cracked_fractions: Floats, x_mm: Floats, z_mm: Floats) -> Floats:
        """Return the change of axial strain at points of the observed face, for a crack plane at z = 0."""
        return self.grid.interpolate(
            self.tabulate_strain(self.solve_opening_mm(cracked_fractions)[None]), x_mm, z_mm
        )[..., 0]
