"""Subset-based two-dimensional image correlation."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from lambwatch.models.array_types import Bools, Floats, Singles
from lambwatch.models.dic.field import DisplacementField, build_validated_field
from lambwatch.models.dic.image_input import fit_spline, format_image_size, validate_image
from lambwatch.models.dic.reference_image import ReferenceImage
from lambwatch.models.dic.smoothed_image import SmoothedImage
from lambwatch.models.dic.specimen_mask import find_material_links
from lambwatch.models.dic.windows import split_into_tiles
from lambwatch.models.errors import DataError, SignalError

MAX_POINTS = 4_000_000
_MAX_SETTING = 10_000
"""Upper limit of `subset`, `step` and `threads`."""
_EDGE_MARGIN_PX = 3


class Correlator:
    """Tracks a grid of points from a reference image through deformed images. Not thread-safe.

    `subset` is the side of the square matched around each point, and the points lie at multiples of `step`,
    both in pixels. `mask` has the shape of the image and is 0 outside the specimen. `threads` is the number
    of row bands that are matched in parallel.

    Raises `DataError` for an invalid argument, and `SignalError` if the reference has no texture.
    """

    def __init__(
        self,
        reference: ArrayLike,
        subset: int = 31,
        step: int = 10,
        *,
        mask: ArrayLike | None = None,
        threads: int = 1,
    ) -> None:
        for name, value, minimum in (("subset", subset, 5), ("step", step, 1), ("threads", threads, 1)):
            if not isinstance(value, Integral) or not minimum <= value <= _MAX_SETTING:
                raise DataError(
                    f"{name} must be a whole number from {minimum} to {_MAX_SETTING}, not {value}"
                )
        self.subset, self.step, self._threads = int(subset), int(step), int(threads)
        pixels = validate_image(reference, "the reference image")
        self.shape = pixels.shape[:2]
        margin = self.subset // 2 + _EDGE_MARGIN_PX
        y, x = (
            np.arange(-(-margin // step) * step, length - margin, step, dtype=np.int64)
            for length in self.shape
        )
        if not 0 < len(x) * len(y) <= MAX_POINTS:
            raise DataError(
                f"subset {subset} and step {step} give {len(x) * len(y):,} points "
                f"in {format_image_size(self.shape)}; there must be from 1 to {MAX_POINTS:,}"
            )
        self._grid = np.array(np.meshgrid(x, y), dtype=np.float64)
        self._mask = None if mask is None else self._binarize_mask(mask)
        self.smoothed_reference = SmoothedImage(fit_spline(pixels, "the reference image"), self.shape)
        """The reference image as it is matched: smoothed, and scaled to a standard deviation near 1."""
        self._initial_reference = self._current_reference = ReferenceImage(
            self.smoothed_reference, self._mask, self.subset, np.zeros((len(x) * len(y), 2, 3)), self._grid
        )
        if not self._initial_reference.usable.any():
            qualifier = "" if mask is None else " inside the mask"
            raise SignalError(
                f"the reference image has no texture to track{qualifier}: apply a speckle pattern"
            )
        self._links = np.stack(find_material_links(self.material, x, y), axis=-1)

    @property
    def material(self) -> Bools:
        """Per pixel of the reference image, whether it is inside the mask and speckled."""
        return self._initial_reference.material

    @property
    def mask(self) -> Bools:
        """The binary mask, in the shape of the image; all true if none was passed."""
        return np.broadcast_to(np.True_, self.shape) if self._mask is None else self._mask

    @property
    def usable(self) -> Bools:
        """Per grid point, whether its subset has enough texture to be tracked."""
        return self._initial_reference.usable.reshape(self._grid.shape[1:])

    def correlate(self, image: ArrayLike) -> DisplacementField:
        """Return the displacement field from the first reference image to `image`.

        Every point is attempted in every image, so a point that is invalid in one image can be valid in the
        next. Raises `DataError` for a wrong shape or dtype, and `SignalError` if `image` has no texture.
        """
        return self.match_spline(self.compute_spline(image))

    def update_reference(self, image: ArrayLike) -> DisplacementField:
        """Correlate `image`, then make it the reference for later images.

        Results remain in the coordinates of the first reference. Raises `SignalError` if no point matches.
        """
        spline = self.compute_spline(image)
        field = self.match_spline(spline)
        if not field.valid.any():
            raise SignalError(
                "no subset of the image matches the reference, so it cannot be the new reference"
            )
        displacement = np.stack([field.u, field.v], axis=-1)[..., None]
        initial_warps = np.concatenate([displacement, field.gradient], axis=-1).reshape(-1, 2, 3)
        self._current_reference = ReferenceImage(
            SmoothedImage(spline, self.shape), self._warp_mask(field), self.subset, initial_warps, self._grid
        )
        return field

    def compute_spline(self, image: ArrayLike) -> Singles:
        """Validate `image` and return its B-spline coefficients, as a padded image, for `match_spline`."""
        pixels = validate_image(image, "the image")
        if pixels.shape[:2] != self.shape:
            raise DataError(
                f"the image is {format_image_size(pixels.shape)}, "
                f"but the reference is {format_image_size(self.shape)}"
            )
        return fit_spline(pixels, "the image")

    def create_empty_field(self) -> DisplacementField:
        """Return a field on this grid with no valid point."""
        point_count = self.usable.size
        return self._build_field(np.zeros((point_count, 2, 3)), np.zeros(point_count))

    def match_spline(self, spline: Singles) -> DisplacementField:
        """Return the displacement field of an image, given its coefficients from `compute_spline`."""
        warps, quality = self._current_reference.match(spline, self._initial_reference.usable, self._threads)
        if (
            self._current_reference is not self._initial_reference
            and (untracked := self._initial_reference.usable & ~self._current_reference.usable).any()
        ):
            warps[untracked], quality[untracked] = (
                values[untracked] for values in self._initial_reference.match(spline, untracked, 1)
            )
        return self._build_field(warps, quality)

    def _build_field(self, warps: Floats, quality: Floats) -> DisplacementField:
        return build_validated_field(self._grid.copy(), warps, quality, self._links, self.subset, self.step)

    def _binarize_mask(self, mask: ArrayLike) -> Bools:
        values = np.asarray(mask)
        if values.shape[:2] != self.shape or values.ndim > 3 or values.dtype.kind not in "buif":
            raise DataError(
                f"the mask must be a numeric array of the reference's shape {self.shape}, "
                f"not {values.dtype} of shape {values.shape}"
            )
        if values.ndim == 3:
            values = values[..., : 3 if values.shape[2] >= 3 else 1].max(axis=2)
        # Threshold at half the maximum, so that soft edges and JPEG artefacts do not enlarge the mask.
        return np.asarray(values > values.max() / 2)

    def _warp_mask(self, field: DisplacementField) -> Bools | None:
        """Return the mask in the deformed image, displacing each pixel like its nearest valid point."""
        if self._mask is None:
            return None
        displacement = np.array([field.v[field.valid], field.u[field.valid]])
        positions = np.array([field.y[field.valid], field.x[field.valid]])
        # The nearest point is found per cell of half a step, which bounds the memory.
        cell_px = max(self.step // 2, 1)
        point_index = np.full([length // cell_px + 1 for length in self.shape], -1, dtype=np.int32)
        point_index[*np.rint(displacement + positions).astype(np.int64) // cell_px] = range(
            positions.shape[1]
        )
        nearest_cell = ndimage.distance_transform_edt(
            point_index < 0, return_distances=False, return_indices=True
        )
        point_index, warped_mask = point_index[tuple(nearest_cell)], np.empty_like(self._mask)
        for window, _, _ in split_into_tiles(self.shape):
            rows, columns = np.ogrid[window]
            v, u = displacement[:, point_index[rows // cell_px, columns // cell_px]]
            warped_mask[window] = ndimage.map_coordinates(self._mask, [rows - v, columns - u], order=0)
        return warped_mask
