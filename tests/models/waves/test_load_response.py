import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.waves.envelope import demodulate
from lambwatch.models.waves.load_response import LoadResponse, PathStrains

RATE_HZ, FREQUENCY_HZ = 6e6, 250e3
A, B, K_US_PER_MM = 40.0, 25.0, 6.0
DISTINCT_STRAINS = PathStrains(
    np.array([4e-5, 1e-5, 3e-5]), np.array([1e-5, 4e-5, 3e-5]), np.array([6e-3, 4e-3, 0.03])
)


def simulate_scan(load_kn, strains=DISTINCT_STRAINS):
    """Return a scaled and delayed burst on each path. The last is delayed by 0.9 periods at 20 kN."""
    gain = 1 + load_kn * (A * strains.actuator + B * strains.sensor)
    arrival_s = 40e-6 + load_kn * K_US_PER_MM * strains.stretch_mm * 1e-6
    t = (np.arange(1000) / RATE_HZ - arrival_s[:, None]) * FREQUENCY_HZ
    signals = gain[:, None] * np.sin(2 * np.pi * t) * np.sin(np.pi * np.clip(t / 5, 0, 1)) ** 2
    return demodulate(("1-4", "1-5", "1-6"), signals, None, RATE_HZ, FREQUENCY_HZ)


def fit_response(loads, true_strains=DISTINCT_STRAINS, strains=None):
    return LoadResponse.fit(
        simulate_scan(0, true_strains),
        0,
        [simulate_scan(load, true_strains) for load in loads],
        loads,
        strains,
    )


def test_load_response_unscanned_load_is_reconstructed():
    response = fit_response([20, -8, 7, 14])
    np.testing.assert_allclose(response.delay_us_per_kn, K_US_PER_MM * DISTINCT_STRAINS.stretch_mm, rtol=0.01)
    for load in (-4, 11):
        expected = simulate_scan(load).values * response.window
        error = np.linalg.norm(response.reconstruct_envelopes(load) - expected, axis=1) / np.linalg.norm(
            expected, axis=1
        )
        assert error.max() < 0.02


def test_load_response_constants_are_separable_only_if_strains_differ():
    constants = fit_response([7, 14], strains=DISTINCT_STRAINS).constants
    assert (constants.a, constants.b, constants.k_phase_us_per_mm) == pytest.approx(
        (A, B, K_US_PER_MM), rel=0.05
    )
    assert constants.separable
    proportional = PathStrains(
        DISTINCT_STRAINS.actuator, DISTINCT_STRAINS.actuator, DISTINCT_STRAINS.stretch_mm
    )
    constants = fit_response([7, 14], proportional, proportional).constants
    assert (constants.separable, constants.a + constants.b) == (False, pytest.approx(A + B, rel=0.05))


def test_load_response_single_load_raises():
    with pytest.raises(DataError, match="second known load"):
        fit_response([0, 0])
