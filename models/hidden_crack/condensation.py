"""Static condensation of the three-dimensional elastic bar onto the axial displacements of the crack plane.

The elements are finite prisms: bilinear over the section, with a Fourier integral along the bar. A crack
opening of 2 w(x, y) is the eigenstrain

    2 w delta(z) = (2 / pi) * integral of w cos(k z) dk

At each wavenumber k, the displacements (U cos kz, V cos kz, W sin kz) solve a sparse problem on the section
alone. The section's two mirror symmetries split it into four independent problems.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy import sparse
from scipy.interpolate import make_interp_spline
from scipy.sparse.linalg import splu

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Mesh, ProgressCallback, ignore_progress
from lambwatch.models.hidden_crack.forward_model import CondensedBar
from lambwatch.models.hidden_crack.surface_grid import FaceGrid

_QUADRATURE_STEP = 0.36
"""The step in t, where k = k0 sinh t. The integrands are even and smooth in t, so the midpoint rule converges
fast.
"""
_MAX_WAVENUMBER_PER_CELL = 12.0


@dataclass(frozen=True, eq=False)
class _SectionMatrices:
    """Sparse matrix polynomials in k: A(k) = sum(stiffness[i] k^i) and B(k) = sum(load[i] k^i).

    A has shape (3 nodes, 3 nodes). B, of shape (3 nodes, nodes), maps an opening w to its load vector.
    """

    stiffness: tuple[Any, ...]
    load: tuple[Any, ...]
    clamped_stiffness: Any
    """C, which maps w to the nodal forces when all other displacements are fixed."""


def condense_bar(mesh: Mesh, progress: ProgressCallback = ignore_progress) -> CondensedBar:
    """Return the condensed model of `mesh`, with the stiffness S of shape (nodes, nodes).

    S = (2 / pi) * integral of (C - B(k)^T A(k)^-1 B(k)) dk
    """
    bar, (columns, rows) = mesh.bar, mesh.shape
    k0 = 1.5 / max(bar.width_mm, bar.thickness_mm)
    max_wavenumber = _MAX_WAVENUMBER_PER_CELL / min(mesh.x_mm[1], mesh.y_mm[1])
    t = np.arange(_QUADRATURE_STEP / 2, np.arcsinh(max_wavenumber / k0) + _QUADRATURE_STEP, _QUADRATURE_STEP)
    weights = 2 / np.pi * k0 * np.cosh(t) * _QUADRATURE_STEP
    weights[-1] /= 1 - np.exp(-_QUADRATURE_STEP)  # Adds the tail of the integral, which decays as 1 / k^2.

    section = _assemble_section(mesh)
    stiffness = np.zeros((columns * rows, columns * rows))
    spectra = np.zeros((len(t), columns, columns * rows), dtype=np.float32)
    for symmetry_index, (sign_x, sign_y) in enumerate(product((1, -1), repeat=2)):
        u, v, w = (
            sparse.kron(
                build_symmetry_basis(columns, sign_x * flip_x),
                build_symmetry_basis(rows, sign_y * flip_y),
                format="csr",
            )
            for flip_x, flip_y in ((-1, 1), (1, -1), (1, 1))
        )
        symmetry_basis = sparse.block_diag([u, v, w], format="csr")
        a0, a1, a2 = (symmetry_basis.T @ term @ symmetry_basis for term in section.stiffness)
        b0, b1 = (symmetry_basis.T @ term @ w for term in section.load)
        observed_face = w[rows - 1 :: rows]
        reduced_stiffness = weights.sum() * (w.T @ section.clamped_stiffness @ w).toarray()
        for i, k in enumerate(k0 * np.sinh(t)):
            load = b0 + k * b1
            matrix = (a0 + k * a1 + k * k * a2).tocsc()
            factors = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
            displacement = factors.solve(load.toarray(order="F"))
            reduced_stiffness -= weights[i] * (load.T @ displacement)
            spectra[i] += (k * (observed_face @ displacement[-w.shape[1] :]) - observed_face.toarray()) @ w.T
            progress((symmetry_index + (i + 1) / len(t)) / 4)
        stiffness += w @ (w @ reduced_stiffness).T
    grid = FaceGrid.from_mesh(mesh)
    return CondensedBar(mesh, grid, stiffness, spectra, _build_cosine_transform(k0, t, grid.z_mm))


def _assemble_section(mesh: Mesh) -> _SectionMatrices:
    """Assemble the section's matrices at unit Young's modulus."""
    poisson = mesh.bar.poisson
    shear, lame = 1 / (2 + 2 * poisson), poisson / ((1 + poisson) * (1 - 2 * poisson))
    axial = lame + 2 * shear
    (mx, gx, sx), (my, gy, sy) = _assemble_line(mesh.x_mm), _assemble_line(mesh.y_mm)
    mass, xx, yy = sparse.kron(mx, my), sparse.kron(sx, my), sparse.kron(mx, sy)
    dx, dy, xy = sparse.kron(gx, my), sparse.kron(mx, gy), sparse.kron(gx, gy.T)
    uv, uw, vw = lame * xy + shear * xy.T, lame * dx - shear * dx.T, lame * dy - shear * dy.T
    zero_block = 0 * mass
    in_plane = sparse.block_array([[axial * xx + shear * yy, uv], [uv.T, axial * yy + shear * xx]])
    return _SectionMatrices(
        (
            sparse.block_diag([in_plane, shear * (xx + yy)]),
            sparse.block_array([[None, None, uw], [None, None, vw], [uw.T, vw.T, None]]),
            sparse.block_diag([shear * mass, shear * mass, axial * mass]),
        ),
        (
            sparse.vstack([lame * dx, lame * dy, zero_block]),
            sparse.vstack([zero_block, zero_block, axial * mass]),
        ),
        axial * mass,
    )


def _assemble_line(nodes: Floats) -> tuple[Any, Any, Any]:
    """Return the integrals of N N, N' N and N' N' for linear shape functions N along one axis."""
    cell_size, node_count = nodes[1], len(nodes)
    left = sparse.eye_array(node_count - 1, node_count)
    right = sparse.eye_array(node_count - 1, node_count, k=1)
    mean, derivative = (left + right) / 2, (right - left) / cell_size
    stiffness = cell_size * derivative.T @ derivative
    return (
        cell_size * mean.T @ mean + cell_size**2 / 12 * stiffness,
        cell_size * derivative.T @ mean,
        stiffness,
    )


def build_symmetry_basis(node_count: int, sign: int) -> Any:
    """Return orthonormal columns that span the even (`sign` 1) or odd (-1) functions on a row of nodes."""
    pairs = (np.eye(node_count) + sign * np.eye(node_count)[::-1])[:, : (node_count + (sign > 0)) // 2]
    return sparse.csr_array(pairs / np.linalg.norm(pairs, axis=0))


def _build_cosine_transform(k0: float, t: Floats, z_mm: Floats) -> Floats:
    """Return the matrix, shape (z, k), from samples of a spectrum to its cosine transform.

    The spectrum is interpolated by a spline in t.
    """
    spline = make_interp_spline(np.append(-t[::-1], t), np.vstack([np.eye(len(t))[::-1], np.eye(len(t))]), 5)
    step = 0.5 / z_mm[-1]
    k = np.arange(step / 2, k0 * np.sinh(t[-1]), step)
    return np.asarray(2 / np.pi * step * np.cos(np.outer(z_mm, k)) @ spline(np.arcsinh(k / k0)))
