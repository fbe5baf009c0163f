import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lambwatch.drivers.scpi.resampling import Trace


@given(st.floats(5e6, 500e6), st.floats(50e3, 500e3))
def test_resample_retains_tone_and_removes_alias(scope_hz, tone_hz):
    time_s = np.arange(-4e-6, 24e-6, 1 / scope_hz)
    volts = np.sin(2 * np.pi * tone_hz * time_s)
    if scope_hz > 50e6:
        volts += np.sin(2 * np.pi * (24e6 + tone_hz) * time_s)
    resampled = Trace(volts, time_s[0], 1 / scope_hz).resample(24e6, 480)
    assert resampled == pytest.approx(np.sin(2 * np.pi * tone_hz * np.arange(480) / 24e6), abs=3e-3)
