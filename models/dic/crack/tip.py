"""A fitted crack in the units of its field, before validation and conversion to millimetres."""

from dataclasses import dataclass

import numpy as np

from lambwatch.models.array_types import Complexes, Floats
from lambwatch.models.dic.crack.results import Crack, Elastic, Origin

MIN_LENGTH_SDS = 5
"""A fitted crack is significant if its length exceeds this many standard deviations."""


@dataclass(frozen=True, eq=False)
class CrackTip:
    """A fitted crack tip, with the path from the crack's origin to it."""

    path: Complexes
    origin: Origin
    sd: float
    """The standard deviation of the tip's position along the crack."""
    lateral_sd: float
    amplitudes: tuple[float, float]
    """The amplitudes of sqrt(r) in modes I and II."""
    opening: float
    origin_sd: float = 0.0
    signal_to_noise: float = np.inf
    """RMS of the fitted crack-tip field over RMS of the fit's residuals."""

    @property
    def length(self) -> float:
        return float(np.abs(np.diff(self.path)).sum())

    @property
    def direction(self) -> complex:
        """The unit vector of the path's last segment."""
        return complex((self.path[-1] - self.path[-2]) / abs(self.path[-1] - self.path[-2]))

    def to_crack(self, mm_per_unit: float, elastic: Elastic | None) -> Crack:
        """Convert to millimetres, with stress intensity factors if `elastic` is set."""
        k1, k2 = (
            elastic.compute_stress_intensity(amplitude * mm_per_unit**0.5) if elastic else None
            for amplitude in self.amplitudes
        )
        path: Floats = np.column_stack([self.path.real, self.path.imag]) * mm_per_unit
        sd = float(np.hypot(self.sd, self.origin_sd)) * mm_per_unit
        return Crack(self.length * mm_per_unit, sd, self.origin, path, self.opening * mm_per_unit, k1, k2)
