"""A reference image, with everything that can be precomputed before a deformed image arrives."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from lambwatch.models.array_types import Bools, Floats, Singles
from lambwatch.models.dic.flood_fill import SubsetMatches
from lambwatch.models.dic.seeding import Seeder
from lambwatch.models.dic.smoothed_image import SmoothedImage
from lambwatch.models.dic.specimen_mask import find_speckled_pixels
from lambwatch.models.dic.subsets import build_subsets
from lambwatch.models.dic.windows import erode_mask

_MIN_BAND_ROWS = 8


class ReferenceImage:
    """The subsets of one reference image, prepared for matching."""

    def __init__(
        self,
        image: SmoothedImage,
        mask: Bools | None,
        subset_size: int,
        initial_warps: Floats,
        grid: Floats,
    ) -> None:
        """Prepare the subsets of `image`.

        `grid` is x and y in the first reference image, shape (2, rows, columns). `initial_warps` maps each
        point from the first reference to this image, shape (points, 2, 3), and is NaN where unknown.
        """
        self._grid_shape = grid.shape[1:]
        self.material = find_speckled_pixels(image, subset_size)
        if mask is not None:
            # Smoothing mixes masked pixels into the boundary pixels.
            self.material &= erode_mask(mask, 3)
        positions = grid.reshape(2, -1).T + np.nan_to_num(initial_warps[:, :, 0])
        centres = np.clip(
            np.rint(positions), subset_size // 2, np.array(image.shape[::-1]) - 1 - subset_size // 2
        )
        # Subsets are centred on whole pixels, up to half a pixel from the points that they track.
        self._centre_offsets, self._initial_warps = positions - centres, initial_warps
        self.usable: Bools = np.isfinite(initial_warps[:, 0, 0]) & (np.abs(self._centre_offsets) <= 0.5).all(
            axis=1
        )
        x, y = np.ascontiguousarray(centres.T, dtype=np.int64)
        self._subsets = build_subsets(image.spline, self.material, x, y, subset_size, self.usable)
        self._previous_warps = np.zeros((len(x), 6))

    def match(self, spline: Singles, requested: Bools, threads: int) -> tuple[Floats, Floats]:
        """Match the `requested` points in the deformed image whose coefficients are `spline`.

        Returns the warps from the first reference image, shape (points, 2, 3), and their quality, (points,).
        """
        matches, requested = SubsetMatches(self._subsets, spline, self._grid_shape), requested & self.usable
        band_count = min(threads, self._grid_shape[0] // _MIN_BAND_ROWS)
        if band_count > 1:
            band_index = np.arange(len(requested)) // self._grid_shape[1] * band_count // self._grid_shape[0]
            seeders = [
                Seeder(matches, requested & (band_index == index), self._previous_warps)
                for index in range(band_count)
            ]
            with ThreadPoolExecutor(band_count) as pool:
                list(pool.map(Seeder.match_all, seeders))
        Seeder(matches, requested, self._previous_warps).match_all()
        np.copyto(self._previous_warps, matches.warps, where=matches.quality[:, None] > 0)
        warps = matches.warps.reshape(-1, 2, 3)
        if self._initial_warps.any():
            gradients = warps[:, :, 1:]
            local_warps = np.concatenate(
                [self._centre_offsets[:, :, None], self._initial_warps[:, :, 1:]], axis=2
            )
            warps = warps + self._initial_warps + gradients @ local_warps
        return warps, np.maximum(matches.quality, 0)
