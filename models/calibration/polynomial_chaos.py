"""A polynomial chaos surrogate, y = sum_j c_j psi_j(xi), fitted by least squares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from lambwatch.models.array_types import Floats, Ints
from lambwatch.models.calibration import hermite
from lambwatch.models.calibration.datasets import to_matrix
from lambwatch.models.calibration.priors import Prior, standardize_columns
from lambwatch.models.errors import DataError

MAX_DEGREE = 12
MAX_TERM_COUNT = 500
MAX_VARIABLE_COUNT = 20
_MIN_RUNS_PER_TERM = 1.3
_EXACT_FIT_ERROR = 1e-9
_IMPROVEMENT_RATIO = 0.98
_MAX_UNIMPROVED_DEGREES = 3


@dataclass(frozen=True, eq=False)
class Chaos:
    """A polynomial in standardised variables xi, for each output. Phi is the runs' design matrix."""

    variables: tuple[Prior, ...]
    exponents: Ints
    coefficients: Floats
    """Shape (terms, outputs)."""
    residual_variance: Floats
    """s^2: the residual sum of squares over (runs - terms)."""
    covariance_factor: Floats
    """A matrix R such that R R' = (Phi' Phi)^-1."""
    held_out_sd: Floats
    """Each output's rms leave-one-out error."""

    @classmethod
    def fit(
        cls,
        variables: Sequence[Prior],
        x: ArrayLike,
        y: ArrayLike,
        degree: int | None = None,
        parameters: int = 0,
    ) -> Self:
        """Fit `y`, shape (runs, outputs), as a function of `x`, shape (runs, variables).

        If `degree` is None, it is selected by leave-one-out error. If each setting of the leading variables
        was run at many values of the others, pass their number as `parameters`: the number of distinct
        settings then limits their degree. Raises `DataError` if the runs do not determine a surrogate.
        """
        x, y = to_matrix(x, "the runs' variables"), to_matrix(y, "the runs' outputs")
        if x.shape != (len(y), len(variables)) or not 0 < len(variables) <= MAX_VARIABLE_COUNT:
            raise DataError(
                f"each run needs outputs, and a value for each of 1 to {MAX_VARIABLE_COUNT} variables"
            )
        if degree is not None and not 1 <= degree <= MAX_DEGREE:
            raise DataError(f"the degree must be from 1 to {MAX_DEGREE}, not {degree}")
        xi, best_surrogate, min_error, unimproved_count = standardize_columns(variables, x), None, np.inf, 0
        for exponents in _generate_exponent_sets(xi, degree, parameters):
            surrogate = cls._fit_least_squares(tuple(variables), exponents, xi, y)
            error = (
                np.mean(surrogate.held_out_sd / np.maximum(y.std(axis=0), 1e-300)) if surrogate else np.inf
            )
            if error < _IMPROVEMENT_RATIO * min_error:
                best_surrogate, min_error, unimproved_count = surrogate, error, 0
            else:
                unimproved_count += 1
            if min_error < _EXACT_FIT_ERROR or unimproved_count > _MAX_UNIMPROVED_DEGREES:
                break
        if best_surrogate is None:
            raise DataError(
                f"{len(x)} runs are too few, or too similar, for a surrogate of degree {degree or 1} "
                f"in {len(variables)} variables"
            )
        return best_surrogate

    @classmethod
    def _fit_least_squares(
        cls, variables: tuple[Prior, ...], exponents: Ints, xi: Floats, y: Floats
    ) -> Self | None:
        """Return the fit with these exponents, or None if the design matrix is rank deficient."""
        design = hermite.compute_basis(xi, exponents)
        q, r = np.linalg.qr(design)
        if (np.abs(r.diagonal()) < 1e-8 * np.linalg.norm(design, axis=0) + 1e-300).any():
            return None
        covariance_factor = solve_triangular(r, np.eye(len(r)))
        residuals = y - q @ (q.T @ y)
        held_out_residuals = residuals / np.maximum(1 - (q**2).sum(axis=1, keepdims=True), 1e-6)
        variance = (residuals**2).sum(axis=0) / (len(y) - len(r))
        return cls(
            variables,
            exponents,
            covariance_factor @ (q.T @ y),
            variance,
            covariance_factor,
            np.sqrt((held_out_residuals**2).mean(axis=0)),
        )

    @property
    def degree(self) -> int:
        return int(self.exponents.sum(axis=1).max())

    def compute_basis(self, x: Floats) -> Floats:
        """Return the design matrix at `x`, shape (rows, terms)."""
        return hermite.compute_basis(standardize_columns(self.variables, x), self.exponents)

    def predict(self, x: ArrayLike) -> tuple[Floats, Floats]:
        """Return the mean and the error variance s^2 (1 + phi' (Phi' Phi)^-1 phi), both (rows, outputs)."""
        x = to_matrix(x, "the variables")
        if x.shape[1] != len(self.variables):
            raise DataError(
                f"x must have shape (rows, {len(self.variables)}), but has {x.shape[1]} column(s)"
            )
        basis = self.compute_basis(x)
        leverage = ((basis @ self.covariance_factor) ** 2).sum(axis=1, keepdims=True)
        return basis @ self.coefficients, self.residual_variance * (1 + leverage)

    def moments(self) -> tuple[Floats, Floats]:
        """Return each output's exact mean and variance under the variables' distributions."""
        products = np.ones((len(self.exponents),) * 2)
        for variable, powers in zip(self.variables, self.exponents.T, strict=True):
            nodes, weights = variable.compute_quadrature(self.degree + 1)
            table = hermite.evaluate_polynomials(nodes, self.degree)
            products *= (table.T * weights @ table)[np.ix_(powers, powers)]
        covariance = products - np.outer(products[0], products[0])
        variance = (covariance @ self.coefficients * self.coefficients).sum(axis=0)
        return products[0] @ self.coefficients, variance


def _generate_exponent_sets(xi: Floats, degree: int | None, parameter_count: int) -> Iterator[Ints]:
    """Yield exponent sets of increasing degree. A variable with k distinct values gets powers below k."""
    max_powers = [len(np.unique(column)) - 1 for column in xi.T]
    setting_count, term_count = len(np.unique(xi[:, :parameter_count], axis=0)), 0
    # A full grid determines every product of powers; scattered settings must outnumber their terms.
    is_full_grid = setting_count == np.prod(np.array(max_powers[:parameter_count], float) + 1)
    max_parameter_degree = 0
    for total_degree in range(1, (degree or MAX_DEGREE) + 1):
        if term_count > MAX_TERM_COUNT:
            return
        exponents = hermite.list_exponents(total_degree, max_powers)
        term_count, parameter_degrees = len(exponents), exponents[:, :parameter_count].sum(axis=1)
        parameter_term_count = np.count_nonzero(parameter_degrees == exponents.sum(axis=1))
        if (
            is_full_grid
            or parameter_term_count * (_MIN_RUNS_PER_TERM if total_degree > 1 else 1) <= setting_count
            or degree
        ):
            max_parameter_degree = total_degree
        exponents = exponents[parameter_degrees <= max_parameter_degree]
        has_enough_runs = len(exponents) * (1 if degree or total_degree == 1 else _MIN_RUNS_PER_TERM) < len(
            xi
        )
        if (
            max_parameter_degree
            and has_enough_runs
            and len(exponents) <= MAX_TERM_COUNT
            and degree in (None, total_degree)
        ):
            yield exponents
