"""Correction of local changes of brightness and contrast between two aligned images."""

import numpy as np

from lambwatch.models.array_types import Bools, Singles
from lambwatch.models.dic.crack.block_sums import expand_blocks, sum_blocks
from lambwatch.models.dic.smoothed_image import SmoothedImage
from lambwatch.models.dic.windows import reduce_squares, split_into_tiles

_WINDOW_BLOCKS = 25
_OUTLIER_MEDIANS = 6


def compute_intensity_error(
    warped: Singles, reference: SmoothedImage, material: Bools, error: Singles
) -> None:
    """Fill `error` with `warped`, at the reference's local brightness and contrast, minus `reference`.

    The lighting is fitted to the pixels of the mask `material`, and then again without the outliers.
    """
    _fill_error(warped, reference, material, error)
    limit = _OUTLIER_MEDIANS * np.median(np.abs(error[::5, ::5][material[::5, ::5]]))
    is_used = material.copy()
    for window, _, _ in split_into_tiles(error.shape):
        is_used[window] &= np.abs(error[window]) <= limit
    _fill_error(warped, reference, is_used, error)


def _fill_error(warped: Singles, reference: SmoothedImage, is_used: Bools, error: Singles) -> None:
    """Fit the lighting to the pixels of the mask `is_used`, and write the remaining difference to `error`."""
    for core, extended, core_in_extended in split_into_tiles(error.shape, _WINDOW_BLOCKS + 1):
        weights, reference_tile = is_used[extended].astype(np.float32), reference[extended]
        f, g = reference_tile * weights, warped[extended] * weights
        count, f, g, ff, gg = (
            reduce_squares(np.add, sum_blocks(values), _WINDOW_BLOCKS) / _WINDOW_BLOCKS**2
            for values in (weights, f, g, f * f, g * g)
        )
        count = np.maximum(count, 1e-3)
        gain = np.sqrt(np.maximum(ff - f * f / count, 1e-6) / np.maximum(gg - g * g / count, 1e-6))
        pixel_gain, pixel_offset = (
            expand_blocks(values, weights.shape)[core_in_extended]
            for values in (gain, (f - gain * g) / count)
        )
        error[core] = warped[core] * pixel_gain + pixel_offset - reference_tile[core_in_extended]
