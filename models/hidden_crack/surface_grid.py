"""The grid on which the strain of the observed face is tabulated."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.hidden_crack.bar import Mesh
from lambwatch.models.quadrature import compute_cell_edges

_Z_POINT_COUNT = 64


@dataclass(frozen=True, eq=False)
class FaceGrid:
    """A grid on one side of the crack plane, out to where a crack has no effect.

    A table on it has shape (x, z, fields). The strain is symmetric about the plane.
    """

    x_mm: Floats
    z_mm: Floats

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> FaceGrid:
        """Create a grid at the x of the mesh's nodes, with z spacing that increases from the plane."""
        near_mm, far_mm = mesh.bar.thickness_mm / 4, 3 * max(mesh.bar.width_mm, mesh.bar.thickness_mm)
        return cls(mesh.x_mm, near_mm * np.sinh(np.linspace(0, np.arcsinh(far_mm / near_mm), _Z_POINT_COUNT)))

    def interpolate(self, table: Floats, x_mm: Floats, z_mm: Floats) -> Floats:
        """Interpolate `table` bilinearly at points on either side of the plane; shape (*points, fields)."""
        x_mm, z_mm = np.broadcast_arrays(x_mm, z_mm)
        (i, s) = locate_intervals(self.x_mm, x_mm.ravel())
        (j, t) = locate_intervals(self.z_mm, np.abs(z_mm).ravel())
        z_count = len(self.z_mm)
        corners = (i * z_count + j)[:, None] + np.array([0, 1, z_count, z_count + 1])
        weights = np.column_stack([(1 - s) * (1 - t), (1 - s) * t, s * (1 - t), s * t])
        interpolation = sparse.csr_array(
            (weights.ravel(), corners.ravel(), 4 * np.arange(len(s) + 1)), (len(s), len(self.x_mm) * z_count)
        )
        return np.asarray(interpolation @ table.reshape(-1, table.shape[-1])).reshape(*x_mm.shape, -1)

    def average_over_cells(self, table: Floats, x_variance_mm2: float, z_variance_mm2: float) -> Floats:
        """Return `table` averaged over points with these position variances, to second order.

        mean f = f + (x_variance d2f/dx2 + z_variance d2f/dz2) / 2
        """
        if not (x_variance_mm2 or z_variance_mm2):
            return table
        x_curvature = np.diff(table, 2, axis=0) / self.x_mm[1] ** 2
        slopes = np.diff(table, axis=1) / np.diff(self.z_mm)[:, None]
        # The strain is even in z, so its slope is 0 on the plane.
        z_curvature = (
            np.diff(slopes, axis=1, prepend=0, append=0) / np.diff(compute_cell_edges(self.z_mm))[:, None]
        )
        x_curvature = np.concatenate([x_curvature[:1], x_curvature, x_curvature[-1:]])
        return np.asarray(table + x_variance_mm2 / 2 * x_curvature + z_variance_mm2 / 2 * z_curvature)


def locate_intervals(knots: Floats, values: Floats) -> tuple[Ints, Floats]:
    """Return each value's interval index and its fractional position in it, clamped to the knots."""
    fractional_index = np.interp(values, knots, np.arange(len(knots)))
    interval = np.minimum(fractional_index.astype(np.int64), len(knots) - 2)
    return interval, fractional_index - interval
