"""Tests of the binned ray sum."""

import numpy as np

from lambwatch.simulators.ray_summation import RaySum


def test_ray_sum_random_rays_matches_direct_sum():
    rng = np.random.default_rng(0)
    length_mm, amplitude = rng.uniform(0, 900, (3, 200)), rng.normal(size=(3, 200))
    k_per_mm = np.linspace(0.1, 0.5, 50)
    ray_sum = RaySum(900, k_per_mm[-1])
    expected = (amplitude[..., None] * np.exp(-1j * length_mm[..., None] * k_per_mm)).sum(axis=1)
    error = ray_sum.compute_spectrum(ray_sum.build_profile(length_mm, amplitude), k_per_mm) - expected
    assert np.linalg.norm(error) < 0.01 * np.linalg.norm(expected)
