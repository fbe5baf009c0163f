from itertools import product

import numpy as np
import pytest

from lambwatch.models.hidden_crack.reference.je_map import find_minimum_cut


@pytest.mark.parametrize("seed", range(5))
def test_find_minimum_cut_small_grid_matches_exhaustive_search(seed):
    gain = np.random.default_rng(seed).normal(0, 0.7, (3, 3))

    def compute_objective(is_selected):
        return gain[is_selected].sum() - 0.3 * (
            np.diff(is_selected, axis=0).sum() + np.diff(is_selected, axis=1).sum()
        )

    best_objective = max(
        compute_objective(np.reshape(labels, (3, 3))) for labels in product([False, True], repeat=9)
    )
    assert compute_objective(find_minimum_cut(gain, 0.3)) == pytest.approx(best_objective, abs=1e-3)
