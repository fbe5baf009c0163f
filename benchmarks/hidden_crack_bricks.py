"""A model of the cracked bar with trilinear bricks, which gives `hidden_crack.py` its true strain fields.

It shares no mesh, element or quadrature with the estimator's model. Its layers are graded along the bar and
are not aligned with the measurement cells, so its fields have the discretisation error of a usual analysis.
"""

from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np
from scipy import linalg, sparse

from lambwatch.daemon.analysis.hidden_crack.method_comparison import BAR, X_MM, Z_MM
from lambwatch.daemon.common.cache_directory import get_cache_directory
from lambwatch.models.hidden_crack.bar import Mesh
from lambwatch.models.hidden_crack.condensation import build_symmetry_basis
from lambwatch.models.hidden_crack.ellipse import SemiEllipse

APPLIED_MICROSTRAIN = 1000
CACHE_VERSION = 1
CELL_MM = 2.0
HALF_LENGTH_MM = 75
FRONT_STIFFNESS = 3.0
"""The relative stiffness of the spring on a partly cracked node, for bricks that are cubes at the crack."""


@dataclass(frozen=True, eq=False)
class BrickModel:
    """Half of the bar, condensed onto the axial displacements of the crack plane, at unit Young's modulus."""

    mesh: Mesh
    stiffness: np.ndarray
    """Shape (nodes, nodes)."""
    cell_response: np.ndarray
    """The mean strain of each measurement cell per mm of opening at each node, shape (z, x, nodes)."""

    def compute_cell_strains(self, *cracks: SemiEllipse) -> np.ndarray:
        """Return the mean strain change that `cracks` cause in each cell, in microstrain, shape (z, x)."""
        fractions = np.max([crack.compute_cracked_fractions(self.mesh) for crack in cracks], axis=0)
        nodes = np.flatnonzero(fractions > 1e-6)
        matrix = self.stiffness[np.ix_(nodes, nodes)]
        matrix += np.diag(FRONT_STIFFNESS * matrix.diagonal() * (1 / fractions[nodes] - 1))
        opening_mm = linalg.solve(matrix, self.mesh.area_mm2[nodes], assume_a="pos")
        return APPLIED_MICROSTRAIN * self.cell_response[..., nodes] @ opening_mm


def load_brick_model(thickness_cell_count: int) -> BrickModel:
    """Load the model with this number of bricks through the thickness, or build and cache it."""
    mesh = Mesh.from_bar(BAR, thickness_cell_count, 10**5)
    path = get_cache_directory() / "benchmarks" / f"bricks-v{CACHE_VERSION}-{thickness_cell_count}.npz"
    if not path.exists():
        stiffness, cell_response = condense_bricks(mesh)
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(partial_path := path.with_suffix(".partial.npz"), stiffness, cell_response)
        partial_path.replace(path)
    with np.load(path) as arrays:
        return BrickModel(mesh, *arrays.values())


def condense_bricks(mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
    """Return the `stiffness` and `cell_response` of a `BrickModel`, summed over four mirror symmetries."""
    z_mm, (column_count, row_count) = make_layer_positions_mm(mesh.y_mm[1]), mesh.shape
    blocks = assemble_bricks(z_mm, mesh)
    stiffness, face_displacement = 0, 0
    for sign_x, sign_y in product((1, -1), repeat=2):
        bases = [
            sparse.kron(
                build_symmetry_basis(column_count, sign_x * flip_x),
                build_symmetry_basis(row_count, sign_y * flip_y),
                format="csr",
            )
            for flip_x, flip_y in ((-1, 1), (1, -1), (1, 1))
        ]
        # The unknowns are ordered by layer, then by component, so that the matrix is block tridiagonal.
        layer_basis = sparse.block_diag(bases, format="csr")
        component_bases = [
            sparse.kron(sparse.eye_array(len(z_mm)), rows, format="csr")
            for rows in (layer_basis[indices] for indices in np.split(np.arange(layer_basis.shape[0]), 3))
        ]
        matrix = sum(component_bases[i].T @ block @ component_bases[j] for (i, j), block in blocks.items())
        axial_basis = bases[2]
        plane_stiffness, displacements = eliminate_layers(matrix.tocsr(), len(z_mm), axial_basis.shape[1])
        stiffness += axial_basis @ (axial_basis @ plane_stiffness).T
        face_basis = axial_basis[row_count - 1 :: row_count]
        face_displacement += np.array([face_basis @ layer @ axial_basis.T for layer in displacements])
    z_edges_mm = np.append(Z_MM[:, 0] - CELL_MM / 2, Z_MM[-1, 0] + CELL_MM / 2)
    z_derivative = np.diff(build_interpolation(z_mm, z_edges_mm), axis=0) / CELL_MM
    x_samples_mm = X_MM[0, :, None] + CELL_MM * (np.arange(20) - 9.5) / 20
    x_mean = build_interpolation(mesh.x_mm, x_samples_mm).mean(axis=1)
    return stiffness, x_mean @ np.tensordot(z_derivative, face_displacement, 1)


def make_layer_positions_mm(first_layer_mm: float) -> np.ndarray:
    """Return the z of the node layers. Layers grow to one cell in the observed region, and faster beyond."""
    positions_mm, layer_mm = [0.0], first_layer_mm
    while positions_mm[-1] < HALF_LENGTH_MM:
        positions_mm.append(positions_mm[-1] + layer_mm)
        layer_mm = min(1.2 * layer_mm, CELL_MM) if positions_mm[-1] < Z_MM.max() + 1 else 1.5 * layer_mm
    return np.array(positions_mm)


def assemble_bricks(z_mm: np.ndarray, mesh: Mesh) -> dict[tuple[int, int], sparse.csr_array]:
    """Return the stiffness block of each pair of displacement components (x, y, z); nodes vary as z, x, y."""
    shear = 1 / (2 + 2 * BAR.poisson)
    lame = 2 * shear * BAR.poisson / (1 - 2 * BAR.poisson)

    def integrate_gradients(i: int, j: int) -> sparse.csr_array:
        axes = ((2, z_mm), (0, mesh.x_mm), (1, mesh.y_mm))
        factors = [integrate_line(nodes_mm, axis == i, axis == j) for axis, nodes_mm in axes]
        return reduce(lambda left, right: sparse.kron(left, right, format="csr"), factors)

    gradients = {pair: integrate_gradients(*pair) for pair in product(range(3), repeat=2)}
    laplacian = sum(gradients[i, i] for i in range(3))
    return {
        (i, j): lame * gradients[i, j] + shear * gradients[j, i] + (i == j) * shear * laplacian
        for i, j in gradients
    }


def integrate_line(nodes_mm: np.ndarray, is_left_derivative: bool, is_right_derivative: bool) -> np.ndarray:
    """Integrate the products of linear shape functions or their derivatives, by Gauss quadrature."""
    lengths_mm = np.diff(nodes_mm)[:, None]
    points_mm = nodes_mm[:-1, None] + lengths_mm * (0.5 + np.array([-0.5, 0.5]) / np.sqrt(3))
    values = build_interpolation(nodes_mm, points_mm.ravel())
    derivatives = np.repeat(np.diff(np.eye(len(nodes_mm)), axis=0) / lengths_mm, 2, axis=0)
    left, right = (derivatives if flag else values for flag in (is_left_derivative, is_right_derivative))
    return left.T @ (np.repeat(lengths_mm / 2, 2, axis=0) * right)


def build_interpolation(nodes_mm: np.ndarray, points_mm: np.ndarray) -> np.ndarray:
    """Return the linear shape functions of `nodes_mm` at `points_mm`, shape (*points, nodes)."""
    return np.stack([np.interp(points_mm, nodes_mm, row) for row in np.eye(len(nodes_mm))], axis=-1)


def eliminate_layers(
    matrix: sparse.csr_array, layer_count: int, axial_count: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Condense a block-tridiagonal `matrix` onto the last `axial_count` unknowns of its first layer.

    Returns the condensed matrix, and the same unknowns of each layer per unit value of the retained ones.
    """
    size = matrix.shape[0] // layer_count
    layers = [slice(index * size, (index + 1) * size) for index in range(layer_count)]
    schur_complement, transfers = matrix[layers[-1], layers[-1]].toarray(), []
    for outer, inner in zip(layers[:0:-1], layers[-2::-1], strict=True):
        coupling = matrix[inner, outer]
        transfers.append(-(coupling @ linalg.inv(schur_complement, assume_a="pos")).T)
        schur_complement = matrix[inner, inner].toarray() + coupling @ transfers[-1]
    in_plane, axial = slice(-axial_count), slice(-axial_count, None)
    # A weak spring removes the rigid motions in the plane.
    in_plane_stiffness = schur_complement[in_plane, in_plane] + 1e-8 * np.eye(size - axial_count)
    displacement = np.vstack(
        [-np.linalg.solve(in_plane_stiffness, schur_complement[in_plane, axial]), np.eye(axial_count)]
    )
    plane_stiffness, axial_displacements = schur_complement[axial] @ displacement, [displacement[axial]]
    while transfers:
        displacement = transfers.pop() @ displacement
        axial_displacements.append(displacement[axial].copy())
    return plane_stiffness, axial_displacements
