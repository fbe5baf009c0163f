"""Fixtures for the Gaussian process tests."""

from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="package")
def _limit_blas_threads():
    """Several BLAS threads are slower than one on matrices this small."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def make_case():
    """Return a factory of seeded two-level data on [0, 20]^d.

    A case's `rows` are the arguments of `fit`, and `expected` is the high-fidelity function at `grid`.
    """

    def build_case(
        seed=0,
        *,
        high_state_count=5,
        low_state_count=12,
        repeat_count=6,
        path_count=3,
        dimension_count=1,
        noise_sd=0.03,
    ):
        rng = np.random.default_rng(seed)
        low_frequency, gain, delta_frequency = rng.uniform(0.7, 1.3, (3, path_count))

        def evaluate_low(x):
            return x[:, :1] / 20 + 0.2 * np.sin(low_frequency * x.sum(axis=1, keepdims=True) / 3)

        def evaluate_high(x):
            return gain * evaluate_low(x) + 0.1 * np.cos(delta_frequency * x[:, -1:] / 6)

        def draw_inputs(count):
            return np.column_stack(
                [np.linspace(0, 20, count), rng.uniform(0, 20, (count, dimension_count - 1))]
            )

        x_low = draw_inputs(low_state_count)
        x_high = draw_inputs(high_state_count).repeat(repeat_count, axis=0)
        grid = draw_inputs(41)
        y_low = evaluate_low(x_low) + rng.normal(0, noise_sd / 3, (low_state_count, path_count))
        y_high = evaluate_high(x_high) + rng.normal(0, noise_sd, (len(x_high), path_count))
        return SimpleNamespace(
            rows=(x_low, y_low, x_high, y_high),
            grid=grid,
            expected=evaluate_high(grid),
            evaluate_high=evaluate_high,
            evaluate_low=evaluate_low,
        )

    return build_case
