"""The paper's first baseline: the sparsest opening that explains the field."""

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack, NodalProblem

_FOLD_COUNT = 5
_RELATIVE_PENALTIES = np.geomspace(1, 1e-3, 100)
"""Relative to the smallest penalty at which the opening is zero everywhere."""


def estimate_lasso(problem: NodalProblem) -> NodalCrack:
    """Return the crack of the L1-regularised opening.

    The penalty is the largest whose cross-validation error is within one standard error of the minimum.
    """
    response, data = problem.response, problem.microstrain
    penalties = _RELATIVE_PENALTIES * np.abs(data @ response).max()
    fold = np.random.default_rng(0).permutation(len(data)) % _FOLD_COUNT
    errors = []
    for is_held_out in fold == np.arange(_FOLD_COUNT)[:, None]:
        openings = solve_fista(
            response[~is_held_out], data[~is_held_out], penalties * np.mean(~is_held_out), 300
        )
        errors.append(np.mean((response[is_held_out] @ openings - data[is_held_out, None]) ** 2, axis=0))
    mean, standard_error = np.mean(errors, axis=0), np.std(errors, axis=0, ddof=1) / np.sqrt(_FOLD_COUNT)
    penalty_index = int(np.argmax(mean <= mean.min() + standard_error[mean.argmin()]))
    opening_mm = solve_fista(response, data, penalties[[penalty_index]], 3000)[:, 0]
    return NodalCrack.from_opening(problem, opening_mm, penalty=float(_RELATIVE_PENALTIES[penalty_index]))


def solve_fista(response: Floats, data: Floats, penalties: Floats, iteration_count: int) -> Floats:
    """Minimise |d - H u|^2 / 2 + penalty |u|_1 by FISTA (Beck and Teboulle, 2009).

    H is `response`, shape (cells, nodes), and d is `data`. Returns u, shape (nodes, penalties).
    """
    step = 1 / np.linalg.norm(response, 2) ** 2
    descent_matrix = (np.eye(response.shape[1]) - step * response.T @ response).astype(np.float32)
    descent_offset = (step * data @ response).astype(np.float32)[:, None]
    threshold = (step * penalties).astype(np.float32)
    extrapolated = opening = np.zeros((len(descent_matrix), len(penalties)), dtype=np.float32)
    momentum = 1.0
    for _ in range(iteration_count):
        gradient_step = descent_matrix @ extrapolated + descent_offset
        previous_opening, opening = opening, gradient_step - np.clip(gradient_step, -threshold, threshold)
        previous_momentum, momentum = momentum, (1 + (1 + 4 * momentum**2) ** 0.5) / 2
        extrapolated = opening + (previous_momentum - 1) / momentum * (opening - previous_opening)
    return opening.astype(np.float64)
