"""Initial warps from the normalised cross-correlation of one subset with part or all of an image."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import fft, ndimage

from lambwatch.models.array_types import Floats
from lambwatch.models.dic.smoothed_image import SmoothedImage
from lambwatch.models.dic.windows import find_bounding_window

_MIN_TEMPLATE_HALF_PX = 15
"""A smaller template has too many false matches in a whole image."""
_MIN_PEAK = 0.5
_IMMEDIATE_PEAK = 0.85
"""A correlation peak above this is yielded without trying the remaining angles first."""
_MAX_WEAK_CANDIDATES = 3


def generate_initial_warps(
    reference: SmoothedImage,
    deformed: SmoothedImage,
    centre: tuple[int, int],
    subset_size: int,
    angles: Sequence[float],
    search_window: tuple[int, int, int] | None = None,
) -> Iterator[Floats]:
    """Yield warps of shape (6,) for the subset at `centre` (x, y), the most likely first.

    The template is rotated by each of `angles`, in radians. `search_window` is (x, y, radius) in pixels;
    without it, the whole image is searched at half resolution.
    """
    half_size = max(subset_size // 2, _MIN_TEMPLATE_HALF_PX)
    rows, columns, stride = slice(0, deformed.shape[0]), slice(0, deformed.shape[1]), 2
    if search_window:
        x, y, radius = search_window
        rows, columns = find_bounding_window(np.array([complex(x, y)]), radius + half_size, deformed.shape)
        stride = 1
    top, left = rows.start, columns.start
    half_size = min(half_size, (min(rows.stop - top, columns.stop - left) - 2) // 2) // stride
    if half_size < 2:
        return
    image, template_size = deformed[top : rows.stop : stride, left : columns.stop : stride], 2 * half_size + 1
    fft_shape = [fft.next_fast_len(length, real=True) for length in image.shape]
    spectrum = fft.rfft2(image, fft_shape)
    mean, mean_square = (
        ndimage.uniform_filter(values, template_size)[half_size:-half_size, half_size:-half_size]
        for values in (image, image * image)
    )
    offsets = stride * (
        np.arange(-half_size, half_size + 1) + 1j * np.arange(-half_size, half_size + 1)[:, None]
    )
    variance, candidates = mean_square - mean * mean, []
    # The lower bound on the variance prevents textureless areas from matching every template.
    normalization = 1 / (template_size * np.sqrt(np.maximum(variance, 0.01 * variance.max() + 1e-12)))
    for angle in angles:
        source = complex(*centre) + offsets * np.exp(-1j * angle)
        window = find_bounding_window(source, 1, reference.shape)
        coordinates = [source.imag - window[0].start, source.real - window[1].start]
        template = ndimage.map_coordinates(reference[window], coordinates, order=1, mode="nearest")
        template -= template.mean()
        template /= np.linalg.norm(template) + 1e-12
        correlation = fft.irfft2(spectrum * fft.rfft2(template, fft_shape).conj(), fft_shape)
        score = correlation[: normalization.shape[0], : normalization.shape[1]] * normalization
        row, column = np.unravel_index(score.argmax(), score.shape)
        u, v = left + stride * (column + half_size) - centre[0], top + stride * (row + half_size) - centre[1]
        cos, sin = np.cos(angle), np.sin(angle)
        warp = np.array([u, cos - 1, -sin, v, sin, cos - 1])
        if score[row, column] > _IMMEDIATE_PEAK:
            yield warp
        elif score[row, column] > _MIN_PEAK:
            candidates.append((score[row, column], warp))
    yield from (warp for _, warp in sorted(candidates, key=lambda pair: -pair[0])[:_MAX_WEAK_CANDIDATES])
