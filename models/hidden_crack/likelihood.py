"""The marginal likelihood of a strain field, for each crack and crack plane."""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.surface_grid import locate_intervals

GAIN_SD = 0.03
"""The relative uncertainty of a field's amplitude. It is the RMS error of the reduced basis against converged
meshes, which is mostly interpolation error for cracks whose mouth ends near a side of the bar.
"""


class Likelihood:
    """The likelihood with the nuisance terms, the noise scale and the amplitude gain integrated out.

        likelihood ~ (r^T r)^(-degrees_of_freedom / 2)

    where r is the whitened residual. `basis` has shape (planes, cells, modes), and is interpolated linearly
    between the plane `shifts`. `data` has shape (cells,), and `nuisance_basis`, such as a uniform offset,
    (cells, terms). All three must be whitened.
    """

    def __init__(self, shifts: Floats, basis: Floats, data: Floats, nuisance_basis: Floats) -> None:
        nuisance_basis = np.linalg.qr(nuisance_basis)[0]
        self.shifts, self.degrees_of_freedom = shifts, len(data) - nuisance_basis.shape[1]
        self.data = data - nuisance_basis @ (data @ nuisance_basis)
        modes = basis.mT - (basis.mT @ nuisance_basis) @ nuisance_basis.T
        self.basis = modes.mT
        pairs = np.concatenate([modes[:-1], np.diff(modes, axis=0)], axis=1)
        self._grams, self._projections = pairs @ pairs.mT, pairs @ self.data
        self.total_squares = float(self.data @ self.data)
        self.squares_offset = 0.0
        """Added to every r^T r when the noise in the data is below the error of the model."""

    def find_nearest_plane(self, shift: float) -> int:
        """Return the index of the tabulated plane nearest to `shift`."""
        return int(np.abs(self.shifts - shift).argmin())

    def fit_unconstrained(self, plane_index: int, mode_count: int) -> tuple[float, int]:
        """Return r^T r and its degrees of freedom after a linear fit of the leading modes near a plane."""
        nearby_planes = self.basis[max(plane_index - 1, 0) : plane_index + 2]
        shift_derivatives = np.diff(nearby_planes, axis=0)[..., : mode_count // 4]
        design = np.hstack([self.basis[plane_index, :, :mode_count], *shift_derivatives])
        projections = self.data @ np.linalg.qr(design)[0]
        return max(
            self.total_squares - float(projections @ projections), 0
        ), self.degrees_of_freedom - design.shape[1]

    def compute_residual_squares(self, coefficients: Floats, shift: Floats) -> tuple[Floats, Floats]:
        """Return each crack's r^T r at its optimal gain, and the sum of squares of its own field.

        `coefficients` has shape (cracks, modes). `shift` and both results have shape (cracks,).
        """
        interval, fraction = locate_intervals(self.shifts, shift)
        stacked_coefficients = np.hstack([coefficients, fraction[:, None] * coefficients])
        power = np.empty(len(stacked_coefficients))
        for i in np.bincount(interval).nonzero()[0]:
            is_in_interval = interval == i
            interval_coefficients = stacked_coefficients[is_in_interval]
            power[is_in_interval] = np.vecdot(interval_coefficients @ self._grams[i], interval_coefficients)
        projection = np.vecdot(stacked_coefficients, self._projections[interval])
        squares = (
            self.total_squares - 2 * projection + power - (projection - power) ** 2 / (power + GAIN_SD**-2)
        )
        return np.maximum(squares, 0), power

    def compute_log_ratio(self, coefficients: Floats, shift: Floats) -> Floats:
        """Return each crack's log likelihood ratio against no crack, shape (cracks,)."""
        squares, power = self.compute_residual_squares(coefficients, shift)
        return np.asarray(self.compute_log_gain(squares) - np.log1p(power * GAIN_SD**2) / 2)

    def compute_log_gain(self, squares: Floats) -> Floats:
        """Return the increase in log likelihood when r^T r falls from `total_squares` to `squares`."""
        remaining_fraction = (squares + self.squares_offset + 1e-9) / (
            self.total_squares + self.squares_offset + 1e-9
        )
        return np.asarray(-self.degrees_of_freedom / 2 * np.log(remaining_fraction))
