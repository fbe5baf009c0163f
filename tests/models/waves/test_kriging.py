import numpy as np
import pytest

from lambwatch.models.gp.kernels import compute_matern52
from lambwatch.models.waves.kriging import compute_semivariance


def test_semivariance_known_conditions_follows_matern_kernel():
    semivariance = compute_semivariance(np.array([[0.0, np.nan]]), np.array([[0.04, 9.0], [0.01, 0.0]]))[0]
    assert semivariance[0, 0] / semivariance[1, 0] == pytest.approx(
        np.divide(*1 - compute_matern52(np.array([1, 0.25])))
    )
    assert not semivariance[:, 1].any()
