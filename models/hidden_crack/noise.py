"""Models of a strain field's noise covariance."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy  # Its submodules load on first use, which keeps them out of start-up.

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.strain_field import StrainCells

KernelKind = Literal["white", "gaussian", "exponential", "differentiated"]


@dataclass(frozen=True)
class NoiseKernel:
    """A mixture of white noise and noise that is correlated over `length_mm`.

    With (dx, dz) the separation over `x_length_mm` and `z_length_mm`, and d its norm, the correlated part is

        gaussian:        exp(-d^2 / 2)
        exponential:     exp(-d)
        differentiated:  (1 - dz^2) exp(-d^2 / 2)

    The last is the noise in the axial strain that results from smooth noise in the displacements.
    """

    kind: KernelKind = "white"
    length_mm: float = 0.0
    white_logit: float = np.inf
    log_anisotropy: float = 0.0
    """Half the logarithm of `x_length_mm` over `z_length_mm`, whose geometric mean is `length_mm`."""

    @property
    def x_length_mm(self) -> float:
        return float(self.length_mm * np.exp(self.log_anisotropy))

    @property
    def z_length_mm(self) -> float:
        return float(self.length_mm / np.exp(self.log_anisotropy))

    @property
    def white_fraction(self) -> float:
        return float(scipy.special.expit(self.white_logit))


@dataclass(frozen=True)
class NoiseModel:
    """The estimated noise of one field."""

    kernel: NoiseKernel
    microstrain: float
    """The standard deviation of one cell."""
    effective_sample_size: float
    """The number of independent noise samples in the field, which limits the estimate's precision."""


class CellGeometry:
    """The distances between cells, in single precision, which halves the time of the kernel search."""

    def __init__(self, cells: StrainCells, thickness_mm: float) -> None:
        x, z = (
            (coordinate - coordinate.mean()).astype(np.float32) for coordinate in (cells.x_mm, cells.z_mm)
        )
        self.pitch_mm, self.white_variance = cells.pitch_mm, np.median(cells.count) / cells.count
        self._squared_z_distance = np.subtract.outer(z, z) ** 2
        self._squared_x_distance = np.subtract.outer(x, x) ** 2
        self.max_length_mm = max(thickness_mm / 2, 5 * cells.pitch_mm)
        """The maximum correlation length. Smoother noise could absorb the whole field of a deep crack."""

    def compute_correlation(self, kernel: NoiseKernel) -> Floats:
        """Return the correlation matrix of `kernel`, shape (cells, cells)."""
        if kernel.kind == "white":
            return np.diag(self.white_variance)
        axial_term = self._squared_z_distance * np.float32(kernel.z_length_mm**-2)
        matrix = self._squared_x_distance * np.float32(kernel.x_length_mm**-2)
        matrix += axial_term
        if kernel.kind == "exponential":
            np.negative(np.sqrt(matrix, out=matrix), out=matrix)
        else:
            matrix *= -0.5
        # The lower bound keeps subnormal numbers, which are slow, out of the factorisation.
        np.exp(np.maximum(matrix, -14, out=matrix), out=matrix)
        if kernel.kind == "differentiated":
            matrix *= 1 - np.minimum(axial_term, 28)
        matrix *= 1 - kernel.white_fraction
        matrix[np.diag_indices(len(matrix))] += kernel.white_fraction * self.white_variance
        return np.asarray(matrix)
