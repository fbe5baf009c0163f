import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.waves.chirp_transform import ChirpTransform


@given(st.integers(1, 300), st.integers(3, 100), st.floats(1e-4, 0.1))
def test_chirp_transform_any_grid_matches_direct_sum(bin_count, time_count, spacing):
    frequencies, times = spacing * np.arange(bin_count) - 0.6, 0.5 * np.arange(time_count) - 24
    coefficients = np.random.default_rng(0).normal(size=(2, 2 * bin_count)).view(complex)
    transform = ChirpTransform(frequencies, times)
    chirped = np.zeros((2, transform.fft_length), np.complex64)
    chirped[:, :bin_count] = coefficients * transform.input_chirp
    expected = coefficients @ np.exp(2j * np.pi * np.outer(frequencies, times[2:]))
    actual = transform.evaluate_sums(chirped, slice(2, time_count + 5))
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.linalg.norm(coefficients))
