import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.waves.decimation import Decimator


@given(st.floats(3.3, 2000), st.integers(0, 1000))
def test_decimator_white_noise_preserves_passband(samples_per_period, seed):
    sample_count, decimator = round(30 * samples_per_period), Decimator(samples_per_period, 0)
    size = 8 * (sample_count // 7 + 8)
    records = np.random.default_rng(seed).normal(3, 1, (2, sample_count)).astype(np.float32)
    decimated, variance = decimator(records[:1], records[1:], size)
    bins = np.arange(1, int(1.6 * size / samples_per_period))
    expected = np.fft.rfft(records - records.mean(axis=1, keepdims=True), size)[:, bins]
    error = np.fft.rfft(decimated)[:, bins] / decimator.compute_response(bins / size) - expected
    assert np.linalg.norm(error) < 5e-4 * np.linalg.norm(expected)
    np.testing.assert_allclose(variance, records.var(axis=1), rtol=1e-4)
