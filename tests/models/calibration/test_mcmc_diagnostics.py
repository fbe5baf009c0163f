import numpy as np
import pytest

from lambwatch.models.calibration.mcmc_diagnostics import compute_effective_sample_size, compute_r_hat


def test_diagnostics_autocorrelated_or_offset_chains_are_detected():
    draws = np.random.default_rng(0).normal(size=(1000, 16, 1))
    for step in range(1, 1000):
        draws[step] += 0.8 * draws[step - 1]
    assert compute_effective_sample_size(draws)[0] == pytest.approx(16_000 / 9, rel=0.2)
    assert compute_r_hat(draws)[0] < 1.02
    draws[:, 0] += 5
    assert compute_r_hat(draws)[0] > 1.05
