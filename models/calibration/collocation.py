"""Selects the points at which to run a model, so that few runs determine its surrogate."""

import math
from collections.abc import Sequence

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.calibration import hermite
from lambwatch.models.calibration.polynomial_chaos import MAX_DEGREE, MAX_TERM_COUNT, MAX_VARIABLE_COUNT
from lambwatch.models.calibration.priors import Prior
from lambwatch.models.errors import DataError

_MAX_CANDIDATE_COUNT = 4000
_MAX_ROOT_COUNT = 100


def collocation_points(variables: Sequence[Prior], degree: int = 2, runs: int | None = None) -> Floats:
    """Return points of shape (runs, variables). `runs` defaults to twice the surrogate's number of terms.

    Candidates are Gauss quadrature nodes. Each point is selected greedily to maximise the surrogate's error
    variance weighted by probability, so any leading subset is also a good design.
    """
    variable_count = len(variables)
    if not (0 < variable_count <= MAX_VARIABLE_COUNT and 1 <= degree <= MAX_DEGREE):
        raise DataError(
            f"a design takes 1 to {MAX_VARIABLE_COUNT} variables, and a degree from 1 to {MAX_DEGREE}; "
            f"got {variable_count} variables and degree={degree}"
        )
    if (term_count := math.comb(variable_count + degree, degree)) > MAX_TERM_COUNT:
        raise DataError(
            f"degree {degree} in {variable_count} variables has {term_count} terms, "
            f"and the limit is {MAX_TERM_COUNT}"
        )
    runs = 2 * term_count if runs is None else runs
    if not 1 <= runs <= _MAX_CANDIDATE_COUNT // 2:
        raise DataError(f"the number of runs must be from 1 to {_MAX_CANDIDATE_COUNT // 2}, not {runs}")
    # One root more than the degree requires lets the runs reveal whether the degree is sufficient.
    root_count = max(degree + 2, math.ceil(runs ** (1 / variable_count)))
    if root_count > _MAX_ROOT_COUNT:
        raise DataError(f"runs={runs} needs {root_count} nodes per variable; the limit is {_MAX_ROOT_COUNT}")
    rules = [variable.compute_quadrature(root_count) for variable in variables]
    if root_count**variable_count <= _MAX_CANDIDATE_COUNT:
        node_indices = np.indices((root_count,) * variable_count).reshape(variable_count, -1).T
    else:
        node_indices = np.unique(
            np.random.default_rng(0).integers(root_count, size=(2 * _MAX_CANDIDATE_COUNT, variable_count)),
            axis=0,
        )
    xi, weights = (
        np.column_stack([rule[k][indices] for rule, indices in zip(rules, node_indices.T, strict=True)])
        for k in (0, 1)
    )
    design = hermite.compute_basis(xi, hermite.list_exponents(degree, [degree] * variable_count))
    design *= np.sqrt((weights / weights.max()).prod(axis=1, keepdims=True))
    design /= np.linalg.norm(design, axis=1).max()
    covariance = 1e4 * np.eye(term_count)
    variance, selected_indices = 1e4 * (design**2).sum(axis=1), []
    for _ in range(runs):
        best_index = int(variance.argmax())
        selected_indices.append(best_index)
        gain = covariance @ design[best_index] / np.sqrt(1 + variance[best_index])
        covariance -= np.outer(gain, gain)
        variance -= (design @ gain) ** 2
        variance[best_index] = -np.inf
    return np.column_stack(
        [
            variable.from_standard(column)
            for variable, column in zip(variables, xi[selected_indices].T, strict=True)
        ]
    )
