"""Products of Hermite polynomials that are orthonormal under the standard normal distribution."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.hermite_e import hermevander
from scipy.special import factorial

from lambwatch.models.array_types import Floats, Ints


def list_exponents(degree: int, max_powers: Sequence[int]) -> Ints:
    """Return all exponents, shape (terms, variables), of total degree up to `degree` within `max_powers`."""
    rows: list[tuple[int, ...]] = [()]
    for limit in max_powers:
        rows = [(*row, power) for row in rows for power in range(min(limit, degree - sum(row)) + 1)]
    return np.array(sorted(rows, key=sum), np.int64)


def evaluate_polynomials(standard_values: Floats, degree: int) -> Floats:
    """Return He_n(x) / sqrt(n!) for n from 0 to `degree`, along a new last axis."""
    return np.asarray(hermevander(standard_values, degree) / np.sqrt(factorial(np.arange(degree + 1))))


def compute_basis(standard_values: Floats, exponents: Ints) -> Floats:
    """Return the design matrix, shape (rows, terms), of standardised values of shape (rows, variables)."""
    product = np.ones((len(standard_values), len(exponents)))
    if standard_values.size:
        table = evaluate_polynomials(standard_values, int(exponents.max()))
        for variable, powers in enumerate(exponents.T):
            product *= table[:, variable, powers]
    return product
