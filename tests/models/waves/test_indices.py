import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import resample

from lambwatch.models.waves.indices import compute_damage_indices

ARRIVAL_MASK = np.ones((1, 64), bool)


def generate_envelope(rng):
    return resample(rng.normal(size=32) + 1j * rng.normal(size=32), 64)[None]


def modulate_envelope(values):
    """Return the real signal at 16 samples per period."""
    return (resample(values[0], 512) * np.exp(2j * np.pi * np.arange(512) / 16)).real


@given(st.integers(0, 10_000))
def test_damage_indices_random_envelopes_match_sums_over_real_signals(seed):
    rng = np.random.default_rng(seed)
    reference, signal = generate_envelope(rng), generate_envelope(rng)
    indices, y0, yu = (
        compute_damage_indices(signal, reference, ARRIVAL_MASK, 1e5),
        modulate_envelope(reference),
        modulate_envelope(signal),
    )
    normalised = yu / np.sqrt(np.sum(yu**2))
    assert indices.janapati == pytest.approx(
        np.sum((normalised - np.sum(y0 * normalised) / np.sum(y0**2) * y0) ** 2)
    )
    assert indices.rmsd == pytest.approx(np.sqrt(np.mean((y0 - yu) ** 2) / np.mean(y0**2)))
    assert indices.correlation == pytest.approx(1 - np.corrcoef(y0, yu)[0, 1])
    assert indices.energy == pytest.approx(1 - np.sum(yu**2) / np.sum(y0**2))


def test_damage_indices_tenth_period_at_100_khz_gives_one_microsecond():
    reference = generate_envelope(np.random.default_rng(0))
    assert compute_damage_indices(
        reference * np.exp(-0.2j * np.pi), reference, ARRIVAL_MASK, 1e5
    ).delay_us == pytest.approx(1)


def test_damage_indices_excluded_path_gives_nan():
    zeros = np.zeros((1, 64), complex)
    assert np.isnan(list(vars(compute_damage_indices(zeros, zeros, ARRIVAL_MASK, 1e5)).values())).all()
