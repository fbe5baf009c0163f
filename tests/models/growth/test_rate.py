import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.growth.rate import compute_polynomial_rates, compute_secant_rates


@given(st.lists(st.integers(1, 10**6), min_size=9, max_size=30), st.sampled_from([3, 5, 7, 9]))
def test_rate_methods_parabolic_growth_are_exact(steps, point_count):
    cycle = 1e6 + np.cumsum(steps, dtype=float)
    size = 1 + 1e-6 * cycle + 1e-13 * cycle**2
    for rates in (compute_secant_rates(cycle, size), compute_polynomial_rates(cycle, size, point_count)):
        assert rates.mm_per_cycle == pytest.approx(1e-6 + 2e-13 * rates.cycle, rel=1e-5)
