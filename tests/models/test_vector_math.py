"""The vectorisable elementary functions, against numpy's."""

import numpy as np

from lambwatch.models.vector_math import compute_exp, compute_log

# numba's `view` of a scalar has the same meaning in numpy, so the uncompiled functions are tested.
evaluate_exp, evaluate_log = (np.vectorize(item.__wrapped__) for item in (compute_exp, compute_log))


def test_compute_exp_whole_range_matches_numpy():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.uniform(-708, 708, 1000), rng.normal(size=1000), [0, -708, 708]])
    assert (np.abs(evaluate_exp(x) / np.exp(x) - 1) < 3e-16 * (2 + np.abs(x))).all()


def test_compute_exp_below_range_stays_positive():
    assert 0 < evaluate_exp(-np.inf) == evaluate_exp(-1e9) < 1e-307


def test_compute_log_whole_range_matches_numpy():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 1000)), rng.uniform(0.5, 2, 1000), [1, np.inf, np.nan]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(evaluate_log(x), np.log(x), rtol=1e-15)
