"""Paris' law, da/dN = C dK^m, as the prior model of crack growth."""

from dataclasses import dataclass, field

import numpy as np

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError
from lambwatch.models.growth.geometry import Geometry

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


@dataclass(frozen=True)
class ParisLaw:
    """A geometry and a nominal exponent m. The coefficient C is inferred from the data."""

    geometry: Geometry = field(default_factory=Geometry)
    exponent: float = 3.0
    """The centre of the prior on m. Most metals lie between 2 and 4."""

    def __post_init__(self) -> None:
        if not 1 <= self.exponent <= 10:
            raise DataError(f"the Paris exponent must be between 1 and 10, not {self.exponent:g}")

    def compute_log_intensity(self, crack_mm: Floats) -> Floats:
        """Return ln K at unit stress. Sizes are clipped to the geometry's valid range."""
        return np.log(
            self.geometry.compute_stress_intensity(np.minimum(crack_mm, self.geometry.max_crack_mm))
        )

    def compute_inverse_rate(self, crack_mm: Floats) -> Floats:
        """Return K^-m at unit stress, which is dN/da multiplied by C S^m."""
        return np.exp(-self.exponent * self.compute_log_intensity(crack_mm))

    def compute_quadrature(self, start_mm: Floats, end_mm: Floats) -> tuple[Floats, Floats]:
        """Return the Gauss nodes in mm and the terms of the integral of K^-m da over each segment.

        Both have shape (segments, 4).
        """
        half_log_length = np.log(end_mm / start_mm)[:, None] / 2
        sizes = start_mm[:, None] * np.exp(half_log_length * (1 + _NODES))
        return sizes, half_log_length * _WEIGHTS * sizes * self.compute_inverse_rate(sizes)


def compute_equivalent_range(max_load: Floats, min_load: Floats) -> Floats:
    """Return Walker's equivalent range sqrt(max x range). The compressive part of a cycle is ignored."""
    max_load = np.maximum(max_load, 0.0)
    return np.sqrt(max_load * (max_load - np.clip(min_load, 0.0, max_load)))
