"""Validation of an image array, and its conversion to normalised B-spline coefficients."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lambwatch.models.array_types import Singles
from lambwatch.models.dic.interpolation import SPLINE_TAPS
from lambwatch.models.dic.padded_image import allocate_image, fill_padding, filter_image, remove_padding
from lambwatch.models.errors import DataError, SignalError

MAX_PIXELS = 80_000_000
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_SAMPLED_ROW_COUNT = 64
_MIN_VARIANCE_RATIO = 1.15
"""Minimum ratio of the variance of 3-pixel differences to that of 1-pixel differences.

A speckle pattern exceeds it. Sensor noise and shading have a ratio of about 1.
"""


def validate_image(image: ArrayLike, name: str) -> NDArray[Any]:
    """Return `image` as an array.

    Raises `DataError`, which refers to the image as `name`, unless it is a finite numeric array of shape
    (rows, columns) or (rows, columns, channels) with at most `MAX_PIXELS` pixels.
    """
    pixels: NDArray[Any] = np.asarray(image)
    if pixels.dtype.kind not in "buif" or not (
        pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    ):
        raise DataError(
            f"{name} must be a numeric array of rows and columns, not {pixels.dtype} of shape {pixels.shape}"
        )
    if not pixels.size or pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise DataError(
            f"{name} is {format_image_size(pixels.shape)}; the limit is {MAX_PIXELS // 10**6} megapixels"
        )
    if pixels.dtype.kind == "f" and not np.isfinite(pixels).all():
        raise DataError(f"{name} has pixels that are not finite")
    return pixels


def format_image_size(shape: tuple[int, ...]) -> str:
    """Format an array shape as "width x height pixels"."""
    return f"{shape[1]} x {shape[0]} pixels"


def fit_spline(pixels: NDArray[Any], name: str) -> Singles:
    """Return the coefficients of `pixels`, a result of `validate_image`, as a padded image.

    The image is converted to greyscale with a mean near 0 and a standard deviation near 1. Raises
    `SignalError`, which refers to the image as `name`, if it has no texture.
    """
    spline = allocate_image(pixels.shape)
    grey = remove_padding(spline, pixels.shape)
    if pixels.ndim == 3 and pixels.shape[2] >= 3:
        # Unlike a matrix product, einsum converts the dtype without a copy of the image.
        np.einsum("rck,k->rc", pixels[..., :3], _LUMA_WEIGHTS, out=grey, casting="same_kind")
    else:
        grey[:] = np.atleast_3d(pixels)[..., 0]
    sample = grey[::7, ::7].astype(np.float64)
    mean = sample.mean()
    sd = sample.std(mean=mean) or 1
    rows = grey[:: max(len(grey) // _SAMPLED_ROW_COUNT, 1)]
    if not _compute_difference_variance(rows, 3) > (
        _MIN_VARIANCE_RATIO * _compute_difference_variance(rows, 1) + 1e-9 * sd**2
    ):
        raise SignalError(f"{name} has no texture: check the speckle, the lighting and the lens cap")
    fill_padding(spline, grey.shape)
    filter_image(spline, grey.shape, SPLINE_TAPS, offset=mean, scale=1 / sd)
    return spline


def _compute_difference_variance(rows: Singles, lag: int) -> float:
    """Return the mean over `rows` of the variance of the differences between pixels `lag` apart."""
    differences = rows[:, lag:] - rows[:, :-lag]
    differences -= differences.mean(axis=1, keepdims=True)
    return float(np.einsum("rc,rc->", differences, differences) / differences.size)
