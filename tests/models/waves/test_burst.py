import numpy as np
import pytest

from lambwatch.models.waves.burst import measure_cycles


@pytest.mark.parametrize("value", [0.0, 0.3, np.nan, np.inf])
def test_measure_cycles_constant_or_not_finite_drive_returns_none(value):
    drive = np.full(200, 0.3 if value else 0.0)
    drive[50] = value
    assert measure_cycles(drive, 10.0) is None
