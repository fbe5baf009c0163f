import numpy as np
import pytest

from lambwatch.models.errors import DataError
from lambwatch.models.waves.baseline import Baseline
from lambwatch.models.waves.compensation import Conditions
from lambwatch.models.waves.envelope import demodulate


def test_kernel_callers_mismatched_shapes_raise():
    """Numba kernels do not check bounds, so their callers must validate shapes."""
    t = np.arange(1200) / 24
    drive, echo = (np.sin(2 * np.pi * t) * np.exp(-((t - centre) ** 2) / 2) for centre in (3, 14))
    one_path, two_paths = (
        demodulate(tuple("ab"[:n]), np.tile(echo, (n, 1)), drive[None], 24, 1) for n in (1, 2)
    )
    with pytest.raises(DataError, match="1 paths, and the baseline has 2"):
        Baseline.from_scan(two_paths, Conditions()).compare_scan(one_path, Conditions())
    with pytest.raises(DataError, match="drive's shape"):
        demodulate(("a",), echo[None], drive[None, :600], 24, 1)
