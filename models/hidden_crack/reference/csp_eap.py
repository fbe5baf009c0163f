"""The paper's method: the posterior mean (EAP) of the opening under a crack shapes prior (CSP)."""

import numpy as np
from scipy.special import softmax

from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.reference.nodal_problem import NodalCrack, NodalProblem

SIGMAS_MICROSTRAIN = np.geomspace(1, 100, 60)


def estimate_csp_eap(problem: NodalProblem, candidates: Floats) -> NodalCrack:
    """Return the crack of the posterior mean opening over `candidates`, shape (candidates, nodes).

    With data d and response H, a candidate u has the weight exp(-|d - H u|^2 / (2 sigma^2)). sigma is chosen
    to minimise |d - H mean(u)|^2.
    """
    fields = candidates @ (problem.applied_strain * problem.response.T)
    squares = np.sum((fields - problem.microstrain) ** 2, axis=1)
    weights = softmax(
        np.maximum(np.outer(-0.5 / SIGMAS_MICROSTRAIN**2, squares - squares.min()), -200), axis=1
    )
    best_index = np.sum((weights @ fields - problem.microstrain) ** 2, axis=1).argmin()
    opening_mm = problem.applied_strain * weights[best_index] @ candidates
    return NodalCrack.from_opening(
        problem, opening_mm, sigma_microstrain=float(SIGMAS_MICROSTRAIN[best_index])
    )
