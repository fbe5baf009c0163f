import numpy as np
import pytest

from lambwatch.models.dic.crack.block_sums import BlockSums, compute_block_centres, compute_block_shape
from lambwatch.models.dic.crack.geometry import compute_path_distance


def test_select_samples_whole_squares_conserve_sums_of_selected_blocks():
    shape = compute_block_shape((700, 900))
    gx, gy = np.random.default_rng(0).normal(size=(2, *shape))
    blocks = BlockSums(np.array([gx * gx + 0.1, gx * gy, gy * gy + 0.1, gx, gy], dtype=np.float32))
    path, other_path = np.array([100 + 300j, 250 + 340j, 420 + 333j]), np.array([500 + 50j, 610 + 200j])
    samples = blocks.select_samples(path, 330, 2.5, [other_path])
    z = compute_block_centres(np.s_[0 : shape[0], 0 : shape[1]])
    is_selected = np.abs(z - path[-1]) < 330
    is_selected &= np.minimum(compute_path_distance(z, path), compute_path_distance(z, other_path)) > 2.5
    expected_weights = (gx * gx + gy * gy + 0.2)[is_selected]
    weights = np.square(np.abs(samples.weights)).sum(axis=0)
    assert weights.sum() == pytest.approx(expected_weights.sum(), rel=1e-6)
    assert weights @ samples.z == pytest.approx(expected_weights @ z[is_selected], rel=1e-6)
    assert len(samples.z) < is_selected.sum() / 50
