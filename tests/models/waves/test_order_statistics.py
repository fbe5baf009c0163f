import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.waves.order_statistics import compute_row_medians, select_ranked


@given(st.lists(st.integers(-4, 4) | st.floats(-1e3, 1e3), min_size=1, max_size=30))
def test_order_statistics_values_with_ties_match_numpy(values):
    values = np.array(values, float)
    # Only kernels can call a compiled helper, so this tests the Python source.
    ranked = [select_ranked.__wrapped__(values.copy(), rank) for rank in range(len(values))]
    assert ranked == sorted(values)
    assert compute_row_medians(values[None]).item() == np.median(values)
