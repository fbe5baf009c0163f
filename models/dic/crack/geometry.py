"""Distances and image sampling at complex points."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from lambwatch.models.array_types import Complexes, Floats
from lambwatch.models.dic.smoothed_image import SmoothedImage
from lambwatch.models.dic.windows import find_bounding_window


def compute_segment_distance(z: Complexes, start: complex, end: complex) -> Floats:
    """Return the distance of each point `z` from the line segment between `start` and `end`."""
    fraction = ((z - start) / (end - start + 1e-12)).real
    return np.abs(z - start - np.clip(fraction, 0, 1) * (end - start))


def compute_path_distance(z: Complexes, path: Complexes) -> Floats:
    """Return the distance of each point `z` from the polyline `path`."""
    distance = np.full(z.shape, np.inf)
    for start, end in pairwise(path):
        np.minimum(distance, compute_segment_distance(z, start, end), out=distance)
    return distance


def sample_bilinear(image: NDArray[Any] | SmoothedImage, z: Complexes) -> Floats:
    """Interpolate `image` bilinearly at the points `z`; NaN outside the image."""
    is_inside = (
        (z.real >= 0) & (z.real <= image.shape[1] - 1) & (z.imag >= 0) & (z.imag <= image.shape[0] - 1)
    )
    values = np.full(z.shape, np.nan)
    if is_inside.any():
        window = find_bounding_window(z[is_inside], 1, image.shape)
        coordinates = [z.imag[is_inside] - window[0].start, z.real[is_inside] - window[1].start]
        values[is_inside] = ndimage.map_coordinates(image[window], coordinates, np.float64, order=1)
    return values
