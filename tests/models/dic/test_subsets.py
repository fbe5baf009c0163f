import numpy as np
import pytest
from scipy import ndimage

from lambwatch.models.dic.image_input import fit_spline
from lambwatch.models.dic.interpolation import SPLINE_TAPS, WEIGHT_SUM, interpolate_image
from lambwatch.models.dic.padded_image import remove_padding
from lambwatch.models.dic.smoothed_image import GRADIENT_SCALE, SmoothedImage
from lambwatch.models.dic.subsets import BASIS_SIZE, COUNT, build_subsets
from support.speckle import render_speckle_image

PIXELS = render_speckle_image(shape=(90, 150))


def test_fit_spline_speckle_equals_scipy_filter():
    sample = PIXELS[::7, ::7]
    expected = ndimage.correlate(
        (PIXELS - sample.mean()) / sample.std(), np.outer(SPLINE_TAPS, SPLINE_TAPS), mode="nearest"
    )
    assert np.abs(remove_padding(fit_spline(PIXELS, "the image"), PIXELS.shape) - expected).max() < 1e-5


def test_interpolate_image_random_positions_equals_scipy():
    spline = fit_spline(PIXELS, "the image")
    x, y = np.random.default_rng(0).uniform(-38, 38, (2, 7, 9)).astype(np.float32)
    expected = ndimage.map_coordinates(
        remove_padding(spline, PIXELS.shape), [y + 45, x + 70], prefilter=False
    )
    assert interpolate_image(spline, (70, 45), x, y) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("size", [9, 16, 35])
def test_build_subsets_complete_and_masked_subsets_equal_direct_inverse(size):
    image = SmoothedImage(fit_spline(PIXELS, "the image"), PIXELS.shape)
    material = np.ones(PIXELS.shape, dtype=bool)
    material[:38, 70:74] = False
    # The centres overlap, skip ahead, go back and change rows.
    x, y = np.array([20, 23, 40, 72, 76, 100, 130, 25, 27]), np.array([40] * 8 + [60])
    usable = np.ones(len(x), dtype=bool)
    subsets = build_subsets(image.spline, material, x, y, size, usable)
    assert usable.all()
    assert 0 < np.count_nonzero(subsets.weight_offsets) < len(x)
    derivative_filter, coefficients = (
        np.outer([1, 4, 1], [-1, 0, 1]) / 12,
        remove_padding(image.spline, PIXELS.shape),
    )
    gradient_x, gradient_y = (
        ndimage.correlate(coefficients, taps) for taps in (derivative_filter, derivative_filter.T)
    )
    offset_y, offset_x = np.indices((size, size)) - size // 2
    for point, (left, top) in enumerate(zip(x - size // 2, y - size // 2, strict=True)):
        window, weights = np.s_[top : top + size, left : left + size], np.ones((size, size))
        if offset := subsets.weight_offsets[point]:
            weights = subsets.weights[offset:][: size * subsets.x_powers.shape[1]].reshape(size, -1)[:, :size]
        terms = [np.ones((size, size)), WEIGHT_SUM**2 * image[window]]
        for gradient in (gradient_x[window], gradient_y[window]):
            terms += [
                WEIGHT_SUM**2 * GRADIENT_SCALE * gradient * factor for factor in (1, offset_x, offset_y)
            ]
        basis = (np.array(terms) * weights).reshape(BASIS_SIZE, -1)
        expected = np.linalg.inv(basis @ basis.T)[2:].ravel()
        assert subsets.statistics[point, COUNT] == weights.sum()
        assert subsets.statistics[point, :COUNT] == pytest.approx(expected, abs=1e-3 * np.abs(expected).max())
