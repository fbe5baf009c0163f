"""The sizing kernel and its stored format."""

import numpy as np

from lambwatch.models.gp.kernels import compute_matern52
from lambwatch.models.sizing.covariance import CurveKernel, CurvePoints, StoredCurveKernel


def test_curve_kernel_stored_keys_map_to_fields_and_back():
    stored = {key: float(index) for index, key in enumerate(StoredCurveKernel.__annotations__)}
    kernel = CurveKernel.from_dict(stored)
    assert (kernel.deviation_length, kernel.deviation_amplitude) == (stored["stray_length"], stored["stray"])
    assert (kernel.monitored_scatter, kernel.source_scatter) == (stored["own_scatter"], stored["low_scatter"])
    assert kernel.to_dict() == stored


def test_curve_kernel_stored_without_onset_has_none():
    stored = CurveKernel(onset=0.1).to_dict()
    del stored["onset"]
    assert CurveKernel.from_dict(stored) == CurveKernel(onset=0.0)


def test_curve_kernel_covariance_matches_model_equations():
    kernel = CurveKernel(amplitude=1.3, rho=0.8, warp=1.1, warp_power=0.9, onset=0.1, load_length=0.7)
    rng = np.random.default_rng(0)
    points = CurvePoints(rng.random(20), rng.random(20) - 0.5, rng.integers(-1, 2, 20))

    def compute_term(sizes, length):
        x = (np.hypot(sizes, 0.1) - 0.1) / (np.hypot(1, 0.1) - 0.1)
        anchors = compute_matern52(x / length)
        anchored = compute_matern52(np.abs(x[:, None] - x) / length) - anchors[:, None] - anchors + 1
        return anchored / (2 - 2 * compute_matern52(0.5 / length)) + 0.5**2 * np.outer(x, x) + 1e-6

    gains = np.where(points.is_monitored, 0.8, 1.0)
    common = compute_term(np.where(points.is_monitored, 1.1 * points.size**0.9, points.size), 0.7)
    deviation = 0.5**2 * compute_term(points.size, 0.5) * (points.source[:, None] == points.source)
    load_correlation = compute_matern52(np.abs(points.load[:, None] - points.load) / 0.7)
    expected = 1.3**2 * (np.outer(gains, gains) * common + deviation) * load_correlation
    covariance, variances = kernel.compute_moments(points, points, 2)
    np.testing.assert_allclose(covariance, expected, atol=1e-13)
    np.testing.assert_allclose(variances.common + variances.deviation, expected.diagonal(), atol=1e-13)
