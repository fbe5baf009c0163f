"""Bounded BFGS on many small independent problems, with one batched objective evaluation per iteration."""

from collections.abc import Callable

import numpy as np

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.scheduling import IterationCallback

type Objective = Callable[[Floats, Ints, Floats | None], tuple[Floats, Floats]]

# In log units. The quadratic model of the likelihood is not reliable over a longer step.
_MAX_TRUST_RADIUS = 2.0


def minimize_batch(
    objective: Objective,
    start: Floats,
    lower: Floats,
    upper: Floats,
    *,
    tolerance: float,
    max_iterations: int,
    on_iteration: IterationCallback | None = None,
) -> tuple[Floats, Floats]:
    """Return the minima (batch, k) and their costs (batch,). `start` and the bounds are (batch, k).

    `objective(theta, rows, hessian)` returns the cost and gradient of the problems with indices `rows`, and
    adds an initial Hessian estimate to `hessian` unless that is None. A problem stops when its predicted cost
    reduction is below `tolerance`. The iterates of one problem never depend on another.
    """
    batch_size, k = start.shape
    identity = np.eye(k)
    # Noise-free data can make the curvature so anisotropic that rounding makes the Hessian singular.
    ridge = 1 + 1e-9 * identity
    theta, rows = np.clip(start, lower, upper), np.arange(batch_size)
    hessian = np.tile(0.1 * identity, (batch_size, 1, 1))
    cost, gradient = objective(theta, rows, hessian)
    trust_radius = np.full(batch_size, _MAX_TRUST_RADIUS)
    for _ in range(max_iterations):
        if on_iteration:
            on_iteration()
        is_free = ~(((theta <= lower) & (gradient > 0)) | ((theta >= upper) & (gradient < 0)))
        reduced_hessian = np.where(is_free[:, :, None] & is_free[:, None], hessian * ridge, identity)
        step = -np.linalg.solve(reduced_hessian, (gradient * is_free)[:, :, None])[:, :, 0]
        rows = np.flatnonzero(
            (-0.5 * np.vecdot(step, gradient) > tolerance) & (trust_radius > tolerance / 50)
        )
        if not len(rows):
            break
        step, current = step[rows], theta[rows]
        step_norm = np.abs(step).max(axis=1)
        step_length = np.minimum(step_norm, trust_radius[rows])
        trial = np.clip(current + step * (step_length / step_norm)[:, None], lower[rows], upper[rows])
        trial_cost, trial_gradient = objective(trial, rows, None)

        hessian[rows] += _compute_hessian_update(
            hessian[rows], trial - current, trial_gradient - gradient[rows]
        )
        is_accepted = trial_cost < cost[rows]
        expanded_radius = np.minimum(2 * trust_radius[rows], _MAX_TRUST_RADIUS)
        trust_radius[rows] = np.where(is_accepted, expanded_radius, step_length / 3)
        accepted_rows = rows[is_accepted]
        theta[accepted_rows], cost[accepted_rows] = trial[is_accepted], trial_cost[is_accepted]
        gradient[accepted_rows] = trial_gradient[is_accepted]
    return theta, cost


def _compute_hessian_update(hessian: Floats, step: Floats, gradient_change: Floats) -> Floats:
    """Return the BFGS update with Powell's damping, which stays positive definite without a line search."""
    predicted_change = (hessian @ step[:, :, None])[:, :, 0]
    predicted_curvature = np.maximum(np.vecdot(step, predicted_change), 1e-100)
    actual_curvature = np.vecdot(step, gradient_change)
    damping = (
        0.8
        * predicted_curvature
        / np.maximum(predicted_curvature - actual_curvature, 0.8 * predicted_curvature)
    )
    damped_change = predicted_change + damping[:, None] * (gradient_change - predicted_change)
    u = damped_change / np.sqrt(np.maximum(actual_curvature, 0.2 * predicted_curvature))[:, None]
    v = predicted_change / np.sqrt(predicted_curvature)[:, None]
    update: Floats = u[:, :, None] * u[:, None] - v[:, :, None] * v[:, None]
    return update
