"""Prior distributions of a model's variables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import ndtr

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError

PriorKind = Literal["uniform", "normal", "lognormal"]


@dataclass(frozen=True)
class Prior:
    """The distribution of one variable.

    (`a`, `b`) is (lower limit, upper limit) for "uniform", (mean, standard deviation) for "normal", and
    (median, standard deviation of the logarithm) for "lognormal".
    """

    kind: PriorKind
    a: float
    b: float

    def __post_init__(self) -> None:
        rules = {
            "uniform": (self.a < self.b, "its lower limit first"),
            "normal": (self.b > 0, "a positive standard deviation"),
            "lognormal": (self.a > 0 and 0 < self.b < 10, "a positive median, and a log sd from 0 to 10"),
        }
        if self.kind not in rules:
            raise DataError(f"a prior is uniform, normal or lognormal, not {self.kind!r}")
        if not (math.isfinite(self.a) and math.isfinite(self.b) and rules[self.kind][0]):
            raise DataError(
                f"a {self.kind} prior takes finite numbers, with {rules[self.kind][1]}; "
                f"got {self.a:g} and {self.b:g}"
            )

    def from_normal(self, normal: Floats) -> Floats:
        """Map standard normal values to the values with the same quantiles in this distribution."""
        return self.from_standard(math.sqrt(12) * (ndtr(normal) - 0.5) if self.kind == "uniform" else normal)

    def standardize(self, value: Floats) -> Floats:
        """Map values to mean 0 and variance 1. The map is linear, except for a lognormal prior."""
        if self.kind == "lognormal":
            if (value <= 0).any():
                raise DataError("a variable with a lognormal prior must be positive")
            return np.log(value / self.a) / self.b
        return (value - self._centre) / self._sd

    def from_standard(self, standard_values: Floats) -> Floats:
        """Invert `standardize`."""
        if self.kind == "lognormal":
            return self.a * np.exp(self.b * standard_values)
        return self._centre + self._sd * standard_values

    def compute_quadrature(self, point_count: int) -> tuple[Floats, Floats]:
        """Return the Gauss quadrature nodes, as standardised values, and their probabilities."""
        if self.kind == "uniform":
            nodes, weights = np.polynomial.legendre.leggauss(point_count)
            return math.sqrt(3) * nodes, weights / 2
        nodes, weights = np.polynomial.hermite_e.hermegauss(point_count)
        return nodes, weights / weights.sum()

    @property
    def _centre(self) -> float:
        return (self.a + self.b) / 2 if self.kind == "uniform" else self.a

    @property
    def _sd(self) -> float:
        return (self.b - self.a) / math.sqrt(12) if self.kind == "uniform" else self.b


def standardize_columns(variables: Sequence[Prior], values: Floats) -> Floats:
    """Standardise each column of `values`, shape (rows, variables), by its variable's prior."""
    columns = [variable.standardize(column) for variable, column in zip(variables, values.T, strict=True)]
    return np.array(columns).reshape(values.shape[::-1]).T


def transform_normal_columns(variables: Sequence[Prior], normal: Floats) -> Floats:
    """Apply `Prior.from_normal` to each column of `normal`, shape (rows, variables)."""
    return np.column_stack(
        [variable.from_normal(column) for variable, column in zip(variables, normal.T, strict=True)]
    )
