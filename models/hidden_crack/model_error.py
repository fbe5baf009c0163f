"""The covariance of the difference between the forward model and a noise-free strain field.

Smooth noise leaves the fine detail of a field almost free of noise, so the likelihood gives that detail a
high weight. An error in the detail that the covariance omits then biases the depth and the plane.
"""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.noise import CellGeometry, NoiseKernel
from lambwatch.models.hidden_crack.strain_field import StrainCells

_CORRELATED_SD, _WHITE_SD = 0.006, 0.004
"""Standard deviations relative to the field's peak strain."""
_ROW_SD = 0.015
"""The standard deviation of a row's gain."""
_MIN_ROW_HEIGHT_RATIO = 1 / 48
"""Relative to the thickness."""


def compute_row_errors(cells: StrainCells, crack_field: Floats, thickness_mm: float) -> Floats:
    """Return the error due to one standard deviation of each row's gain, shape (cells, rows), largest first.

    Axial strain is a difference of displacements along z, in a finite-element model and in image correlation.
    Its discretisation error therefore changes from one row of cells to the next, but is coherent across the
    bar, and scales with `crack_field`, shape (cells,).
    """
    row_height_mm = max(cells.pitch_mm, _MIN_ROW_HEIGHT_RATIO * thickness_mm)
    rows = np.round((cells.z_mm - cells.z_mm.min()) / row_height_mm)
    errors = _ROW_SD * crack_field[:, None] * (rows[:, None] == np.unique(rows))
    return np.asarray(errors[:, np.argsort(-np.linalg.norm(errors, axis=0))])


def compute_error_covariance(
    geometry: CellGeometry, crack_field: Floats, row_errors: Floats, thickness_mm: float
) -> Floats:
    """Return the covariance, shape (cells, cells), of a smooth error, a white error and `row_errors`."""
    peak = np.abs(crack_field).max()
    covariance = row_errors @ row_errors.T
    covariance += (_CORRELATED_SD * peak) ** 2 * geometry.compute_correlation(
        NoiseKernel("gaussian", thickness_mm / 4, -7)
    )
    covariance[np.diag_indices(len(covariance))] += (_WHITE_SD * peak) ** 2
    return covariance
