import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.models.waves.envelope import get_sample_times
from lambwatch.models.waves.time_stretch import fit_stretch, remove_stretch


@given(st.floats(-0.04, 0.04), st.sampled_from([40, 150, 1024]))
def test_time_stretch_known_stretch_is_estimated_and_removed(stretch, sample_count):
    def generate_echoes(scale):
        t = get_sample_times(sample_count)
        packets = sum(
            np.exp(-(((t * scale - centre) / 6) ** 2) + 1j * centre) for centre in np.arange(8, 520, 11)
        )
        return (packets * np.exp(2j * np.pi * t * (scale - 1)))[None]

    stretch *= min(1, 60 / sample_count)
    stretched, output_length = generate_echoes(1 / (1 + stretch)), sample_count - 8
    estimate = fit_stretch(stretched, generate_echoes(1), np.array([sample_count]), 0.0, 0.004)
    assert estimate == pytest.approx(stretch, abs=1e-5 + 0.1 * abs(stretch))
    np.testing.assert_allclose(
        remove_stretch(stretched, stretch, output_length)[:, 4:],
        generate_echoes(1)[:, 4:output_length],
        atol=0.02,
    )
