"""The batched optimiser."""

import numpy as np

from lambwatch.models.gp.batched_bfgs import minimize_batch


def test_minimize_batch_per_row_bounds_finds_each_minimum():
    def evaluate_rosenbrock(theta, rows, hessian):
        a, b = theta.T
        gradient = np.column_stack([2 * (a - 1) - 40 * a * (b - a * a), 20 * (b - a * a)])
        return (a - 1) ** 2 + 10 * (b - a * a) ** 2, gradient

    start, upper = np.array([[-1.0, 2.0], [0.0, 0.0]]), np.array([[5, 5], [0.5, 5]])
    theta, _ = minimize_batch(
        evaluate_rosenbrock, start, np.full((2, 2), -5.0), upper, tolerance=1e-12, max_iterations=100
    )
    np.testing.assert_allclose(theta, [[1, 1], [0.5, 0.25]], atol=1e-4)
