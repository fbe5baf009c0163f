"""Displacement fields with known cracks at any load. Points and displacements are complex, x + iy."""

import numpy as np
from scipy import ndimage

from lambwatch.models.dic.crack.analytic_fields import compute_polynomial_basis, compute_williams_basis

DLR_CELL_MM = 70 / 255
DLR_TIP_CELLS = (40 + 128j, 99 + 129j, 155 + 122j)
KAPPA = 2.0


def make_grid(size, spacing=1.0):
    y, x = spacing * np.indices((size, size))
    return x + 1j * y


def split_components(points, displacement):
    """Return the x, y, u and v arguments of `find_cracks`."""
    return points.real, points.imag, displacement.real, displacement.imag


def load_dlr_field(data, index):
    """Return a measured displacement field, and its noise: the residual of an elastic fit off the crack."""
    with np.load(data / "dic" / "dlr_fatigue_fields.npz") as fields:
        u, v = fields["displacement"][index].astype(float)
    rows, tip = np.r_[:108, 148:256], DLR_TIP_CELLS[index]
    points, measured = make_grid(256)[rows].ravel(), (u + 1j * v)[rows].ravel()
    basis = np.vstack(
        [
            compute_polynomial_basis(points, 128 + 128j, 128, 5, KAPPA),
            compute_williams_basis(points, tip, 1, 128, 3, KAPPA),
        ]
    )
    design = np.hstack([basis.real, basis.imag]).T
    amplitudes = np.linalg.lstsq(design[::7], np.append(measured.real, measured.imag)[::7])[0]
    return u + 1j * v, (measured - amplitudes @ basis).reshape(len(rows), -1)


def resample_noise(noise, shape, rng):
    """Return a random window of the mirror-tiled `noise`, with its spatial correlation and outliers."""
    row, column = rng.integers(0, 2 * np.array(noise.shape))
    tiled = np.pad(noise, ((0, row + shape[0]), (0, column + shape[1])), mode="symmetric")
    return rng.choice([-1, 1]) * tiled[row : row + shape[0], column : column + shape[1]]


def generate_noise(shape, rng, correlation_cells=1.5):
    """Return spatially correlated Gaussian noise with unit standard deviation in each component."""
    u, v = ndimage.gaussian_filter(rng.standard_normal((2, *shape)), (0, *[correlation_cells] * 2))
    return u / u.std() + 1j * v / v.std()


def compute_crack_displacement(points, centre, half_length, strain, closed_length=0.0):
    """Return Westergaard's field for a horizontal centre crack under uniaxial tension along y.

    The faces are in contact over `closed_length` behind each tip. A uniform closing traction on the outer
    quarter of the open part cancels the stress singularity there, as contact requires.
    """
    z, open_length = points - centre + 1e-9j, half_length - closed_length

    def compute_potential(length):
        root = np.sqrt(z - length) * np.sqrt(z + length)
        return root - z, z / root - 1

    potential, derivative = compute_potential(open_length)
    if closed_length:
        # A superposition of cracks with distributed tips has the r^(3/2) opening of smooth contact.
        lengths = open_length * np.linspace(0.75, 1, 40)
        potential, derivative = np.mean([compute_potential(length) for length in lengths], axis=0)
    poisson = (3 - KAPPA) / (1 + KAPPA)
    u = (KAPPA - 1) / 2 * potential.real - z.imag * derivative.imag
    v = (KAPPA + 1) / 2 * potential.imag - z.imag * derivative.real
    return strain * ((1 + poisson) * (u + 1j * v) - poisson * z.real + 1j * z.imag)
