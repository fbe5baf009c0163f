import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from lambwatch.models.waves.clipping import count_extreme_samples, find_extremes


@given(arrays(np.float32, (2, 40), elements=st.floats(allow_nan=False, width=32)), st.integers(0, 39))
def test_clipping_kernels_any_floats_match_numpy(records, start):
    window = records[:, start:]
    assert find_extremes(records[0]) == (records[0].min(), records[0].max())
    is_extreme = (window == window.min(axis=1, keepdims=True)) | (window == window.max(axis=1, keepdims=True))
    np.testing.assert_array_equal(count_extreme_samples(records, start), is_extreme.sum(axis=1))
