"""Displacement at a finer resolution than subsets give, by optical flow on the correlation's residual.

Each pixel measures the displacement along its intensity gradient (gx, gy):

    reading = gx u + gy v + noise

Readings are pooled into non-overlapping cells, so their errors are independent and a cell can lie close to a
crack without spanning it.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lambwatch.models.array_types import Bools, Complexes, Floats, Ints, Singles
from lambwatch.models.dic.crack.block_sums import (
    SUM_COUNT,
    BlockSums,
    compute_block_shape,
    convert_to_blocks,
    expand_blocks,
    sum_blocks,
)
from lambwatch.models.dic.crack.lighting import compute_intensity_error
from lambwatch.models.dic.crack.ridges import MAD_TO_SD
from lambwatch.models.dic.field import DisplacementField
from lambwatch.models.dic.interpolation import SPLINE_TAPS, interpolate_image
from lambwatch.models.dic.padded_image import remove_padding
from lambwatch.models.dic.smoothed_image import VALUE_TAPS, SmoothedImage
from lambwatch.models.dic.windows import Window, erode_mask, extend_window, reduce_squares, split_into_tiles

SMOOTHING_TAPS = np.convolve(SPLINE_TAPS, VALUE_TAPS)
_NOISE_GAIN = float(np.square(SMOOTHING_TAPS).sum() ** 2)
"""The fraction of the sensor's noise variance that remains in a pixel after smoothing."""
_OUTLIER_ENERGY_MEDIANS = 12
_OUTLIER_HALO_PX = 4
"""The distance over which a pixel affects whether another is an outlier."""
_BORDER_PX = 4
"""Pixels this near to the border of either image have no reading."""
_MAX_LINEAR_MOTION_PX = 0.25


def decompose_field(field: DisplacementField) -> tuple[Complexes, complex, complex]:
    """Return the deformation, rotation and translation of z + u = rotation (z + deformation) + translation.

    The complex `rotation` includes a uniform scale. `deformation` has the grid's shape, and each invalid
    point takes the value of the nearest valid one.
    """
    z, displacement = field.x + 1j * field.y, field.u + 1j * field.v
    source, target = z[field.valid], (z + displacement)[field.valid]
    rotation = np.vdot(source - source.mean(), target) / np.vdot(
        source - source.mean(), source - source.mean()
    )
    translation = target.mean() - rotation * source.mean()
    nearest = ndimage.distance_transform_edt(~field.valid, return_distances=False, return_indices=True)
    return (
        ((z + displacement - translation) / rotation - z)[tuple(nearest)],
        complex(rotation),
        complex(translation),
    )


class OpticalFlow:
    """Per-pixel displacement readings of one image.

    `reference` is the smoothed reference image, `spline` holds the deformed image's coefficients, `material`
    marks the pixels to use, and `field` is the displacement from subset correlation. To bound the memory,
    `spline` is overwritten with the intensity error, and the readings are computed from that by window.
    """

    def __init__(
        self, reference: SmoothedImage, spline: Singles, material: Bools, field: DisplacementField
    ) -> None:
        self.reference, self.black_level = reference, float(np.quantile(reference[::7, ::7], 0.01))
        self.material, self._field = np.zeros(material.shape, dtype=np.bool_), field
        interior = np.s_[_BORDER_PX:-_BORDER_PX, _BORDER_PX:-_BORDER_PX]
        self.material[interior] = material[interior]
        deformation, self._rotation, self._translation = decompose_field(field)
        self._deformation = deformation.astype(np.complex64)
        self._intensity_error = remove_padding(spline, reference.shape)
        compute_intensity_error(self._warp_image(spline), reference, self.material, self._intensity_error)
        sums, inlier_errors = self._sum_inliers()
        self.noise_sd = (
            max(MAD_TO_SD * float(np.median(inlier_errors)) / _NOISE_GAIN**0.5, 1e-3)
            if inlier_errors.size
            else 1.0
        )
        sums /= self.noise_sd**2
        self.blocks = BlockSums(sums)

    def compute_readings(self, window: Window) -> tuple[Singles, Singles, Singles]:
        """Return gx, gy and the reading of each pixel of `window`."""
        _, extended, core = extend_window(window, 2, self.reference.shape)
        # The mean of both images' gradients keeps the reading linear to second order.
        mean_image = np.pad(
            self.reference[extended] + self._intensity_error[extended] / 2, 2, mode="symmetric"
        )
        gx, gy = _differentiate_rows(mean_image.T).T[core], _differentiate_rows(mean_image)[core]
        displacement = self._interpolate_deformation(window)
        return gx, gy, gx * displacement.real + gy * displacement.imag - self._intensity_error[window]

    def _interpolate_deformation(self, window: Window) -> NDArray[np.complex64]:
        """Interpolate the deformation bilinearly at the pixels of `window`; it is constant past the grid."""
        (rows, row_fractions), (columns, column_fractions) = (
            _locate_in_grid(pixels, grid_axis, self._field.step)
            for pixels, grid_axis in zip(window, (self._field.y[:, 0], self._field.x[0]), strict=True)
        )
        grid = self._deformation[rows[0] : rows[-1] + 2]
        grid = grid.take(columns, 1) * (1 - column_fractions) + grid.take(columns + 1, 1) * column_fractions
        components, rows = grid.view(np.float32), rows - rows[0]
        pixels: Singles = components[rows] + np.diff(components, axis=0)[rows] * row_fractions[:, None]
        return pixels.view(np.complex64)

    def _warp_image(self, spline: Singles) -> Singles:
        """Return the deformed image at the displaced reference pixels. Clears `material` at the borders."""
        warped = np.empty(self.reference.shape, dtype=np.float32)
        last_row, last_column = (length - 1 for length in warped.shape)
        for window, _, _ in split_into_tiles(warped.shape):
            corner = complex(window[1].start, window[0].start)
            target_corner = self._rotation * corner + self._translation
            left, top = round(target_corner.real), round(target_corner.imag)
            # Positions are relative to (left, top), so that float32 resolves them.
            z = self._interpolate_deformation(window)
            z.real += np.arange(z.shape[1], dtype=np.float32)
            z.imag += np.arange(z.shape[0], dtype=np.float32)[:, None]
            z *= self._rotation
            z += target_corner - complex(left, top)
            x, y = z.real.clip(1 - left, last_column - 2 - left), z.imag.clip(1 - top, last_row - 2 - top)
            warped[window] = interpolate_image(spline, (left, top), x, y)
            self.material[window] &= (x >= _BORDER_PX - left) & (x <= last_column - _BORDER_PX - left)
            self.material[window] &= (y >= _BORDER_PX - top) & (y <= last_row - _BORDER_PX - top)
        return warped

    def _sum_inliers(self) -> tuple[Singles, Singles]:
        """Return each block's sums, not yet divided by the noise variance, and a sample of absolute errors.

        Both exclude the pixels whose error noise and a small motion do not explain: dust, glare or a crack.
        """
        shape, error, material = self.material.shape, self._intensity_error, self.material
        tiles, energy_samples, error_samples = list(split_into_tiles(shape, _OUTLIER_HALO_PX)), [], []
        for core, extended, inner in tiles:
            energy = _compute_local_energy(np.square(error[extended]), material[extended])
            energy_samples.append(energy[convert_to_blocks(inner)][::3, ::3][material[core][:-1:6, :-1:6]])
        noise_energy = _OUTLIER_ENERGY_MEDIANS * np.median(np.concatenate(energy_samples))
        sums = np.zeros((SUM_COUNT, *compute_block_shape(shape)), dtype=np.float32)
        for core, extended, inner in tiles:
            gx, gy, readings = self.compute_readings(extended)
            excess_squares = np.square(error[extended]) - _MAX_LINEAR_MOTION_PX**2 * (gx * gx + gy * gy)
            is_explained = erode_mask(
                _compute_local_energy(excess_squares, material[extended]) <= noise_energy, 3
            )
            is_inlier = material[core] & expand_blocks(is_explained, gx.shape)[inner]
            error_samples.append(np.abs(error[core][::3, ::3][is_inlier[::3, ::3]]))
            gx, gy, readings = gx[inner] * is_inlier, gy[inner] * is_inlier, readings[inner]
            for index, (a, b) in enumerate(((gx, gx), (gx, gy), (gy, gy), (gx, readings), (gy, readings))):
                sums[index][convert_to_blocks(core)] = sum_blocks(a * b)
        return sums, np.concatenate(error_samples)


def _locate_in_grid(pixels: slice, grid_axis: Floats, step: int) -> tuple[Ints, Singles]:
    """Return, per pixel, the index of the previous grid point and the fraction of `step` past it."""
    position = np.clip(
        (np.arange(pixels.start, pixels.stop) - grid_axis[0]) / step, 0, len(grid_axis) - 1.000001
    )
    return position.astype(np.int64), (position % 1).astype(np.float32)


def _differentiate_rows(padded: NDArray[np.floating]) -> Singles:
    """Return the fourth-order central difference between the rows of an image that is padded by 2 pixels."""
    image = padded[:, 2:-2]
    return np.asarray((8 * (image[3:-1] - image[1:-3]) - (image[4:] - image[:-4])) / 12)


def _compute_local_energy(squares: NDArray[np.floating], material: Bools) -> Singles:
    """Return, per block, the sum of `squares` over the `material` in 2 x 2 blocks."""
    return reduce_squares(np.add, sum_blocks(squares * material), 2)
