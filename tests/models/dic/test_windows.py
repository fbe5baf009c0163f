import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from lambwatch.models.dic.windows import TILE_SIDE, erode_mask, reduce_squares, split_into_tiles


@settings(max_examples=40)
@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 30))
def test_reduce_squares_any_shape_and_side_equals_scipy(row_count, column_count, side):
    image = np.random.default_rng(0).random((row_count, column_count))
    assert reduce_squares(np.add, image, side) / side**2 == pytest.approx(ndimage.uniform_filter(image, side))


def test_erode_mask_random_mask_equals_scipy():
    mask = np.random.default_rng(0).random((50, 70)) > 0.02
    assert np.array_equal(erode_mask(mask, 7), ndimage.binary_erosion(mask, np.ones((7, 7)), border_value=1))


@pytest.mark.parametrize(
    "shape", [(5, 7), (TILE_SIDE, TILE_SIDE + 1), (2 * TILE_SIDE + 3, 2 * TILE_SIDE - 1)]
)
def test_split_into_tiles_filter_within_halo_equals_whole_image(shape):
    image, result = np.random.default_rng(0).random(shape), np.zeros(shape)
    for core, extended, core_in_extended in split_into_tiles(shape, 2):
        result[core] += ndimage.maximum_filter(image[extended], 5)[core_in_extended]
    assert np.array_equal(result, ndimage.maximum_filter(image, 5))
