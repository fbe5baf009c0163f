import numpy as np
import pytest

from lambwatch.models.waves.compensation_jit import adjust_reference
from lambwatch.models.waves.envelope import build_usable_mask


@pytest.mark.parametrize("max_sds", [0.05, 100.0])
@pytest.mark.parametrize("direction_count", [0, 1, 3])
def test_adjust_reference_partly_usable_paths_matches_clipped_least_squares(direction_count, max_sds):
    usable_counts = np.array([20, 0, 11])
    mask = build_usable_mask(usable_counts, 20)
    arrays = np.random.default_rng(0).normal(size=(direction_count + 2, 3, 40)).view(complex)
    signal, reference, directions = arrays[0] * mask, arrays[1] * mask, arrays[2:]
    basis = (directions * mask).reshape(direction_count, mask.size).view(float)
    coefficients = np.linalg.lstsq(basis.T, (signal - reference).ravel().view(float))[0]
    expected = reference + np.tensordot(coefficients.clip(-max_sds, max_sds), directions * mask, 1)
    assert adjust_reference(directions, reference, signal, usable_counts, max_sds) == bool(direction_count)
    np.testing.assert_allclose(reference, expected, atol=1e-9)
