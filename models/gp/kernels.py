"""Stationary correlation functions of the scaled distance r = |(x - x') / length|."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.jit import jit_helper
from lambwatch.models.vector_math import compute_exp

KernelName = Literal["matern52", "squared_exponential"]

# Both `KERNELS` are below 1e-21 at this distance. Capping it avoids slow subnormal arithmetic.
MAX_SCALED_DISTANCE = 25.0
_SQRT_3, _SQRT_5 = math.sqrt(3), math.sqrt(5)


def compute_matern52(distance: Floats) -> Floats:
    """Return the Matern 5/2 correlation k(r) = (1 + sqrt(5) r + 5 r^2 / 3) exp(-sqrt(5) r) for r >= 0."""
    exponent = distance * -_SQRT_5
    value: Floats = _compute_matern52_polynomial(exponent)
    value *= np.exp(exponent)
    return value


@jit_helper
def compute_matern52_jit(distance: float) -> float:
    """Return `compute_matern52` of one distance, in a numba kernel."""
    exponent = distance * -_SQRT_5
    value: float = _compute_matern52_polynomial_jit(exponent)
    return value * compute_exp(exponent)


def _compute_matern52_polynomial(exponent: Floats | float) -> Any:
    """Return 1 - exponent + exponent^2 / 3. Augmented assignment avoids temporary arrays."""
    value = exponent * (1 / 3)
    value -= 1.0
    value *= exponent
    value += 1.0
    return value


_compute_matern52_polynomial_jit = jit_helper(_compute_matern52_polynomial)


def compute_matern32(distance: Floats) -> Floats:
    """Return the Matern 3/2 correlation k(r) = (1 + sqrt(3) r) exp(-sqrt(3) r), elementwise for r >= 0."""
    exponent = _SQRT_3 * distance
    return (1 + exponent) * np.exp(-exponent)


def compute_squared_exponential(distance: ArrayLike) -> Floats:
    """Return the correlation k(r) = exp(-r^2 / 2), elementwise."""
    value: Floats = np.exp(-0.5 * np.square(distance))
    return value


def _compute_matern52_derivative_factor(distance: Floats) -> Floats:
    exponent = _SQRT_5 * distance
    linear_term = 1.0 + exponent
    return 5.0 * linear_term / (3.0 * linear_term + exponent * exponent)


@dataclass(frozen=True)
class Kernel:
    """A correlation function k(r) and its derivative factor g(r) = -k'(r) / (r k(r)).

    With r_j the scaled distance along input j, dk / d(log length_j) = k g r_j^2.
    """

    compute_correlation: Callable[[Floats], Floats]
    compute_derivative_factor: Callable[[Floats], Floats]


KERNELS: dict[KernelName, Kernel] = {
    "matern52": Kernel(compute_matern52, _compute_matern52_derivative_factor),
    "squared_exponential": Kernel(compute_squared_exponential, np.ones_like),
}


def check_kernel_name(name: object) -> None:
    """Raise DataError if `name` is not a key of `KERNELS`."""
    if name not in tuple(KERNELS):
        raise DataError(f"kernel must be one of {', '.join(KERNELS)}, not {name!r}")


def compute_scaled_distance(a: Floats, b: Floats, length: Floats) -> Floats:
    """Return the distances (..., m, n) from `a` (m, d) to `b` (n, d) in units of `length` (..., d).

    Distances are capped at `MAX_SCALED_DISTANCE`.
    """
    # Subtracting before scaling keeps the precision of inputs that have a large offset.
    components = (
        np.abs(a[:, j, None] - b[:, j]) * (1 / length[..., j, None, None]) for j in range(a.shape[1])
    )
    distance: Floats = next(components)
    np.minimum(distance, MAX_SCALED_DISTANCE, out=distance)
    if a.shape[1] == 1:
        return distance
    distance *= distance
    for component in components:
        distance += np.square(np.minimum(component, MAX_SCALED_DISTANCE, out=component), out=component)
    return np.minimum(np.sqrt(distance, out=distance), MAX_SCALED_DISTANCE, out=distance)
