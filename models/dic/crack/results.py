"""The results of a crack measurement, and the elastic constants that it uses."""

import math
from dataclasses import dataclass
from typing import Literal

from lambwatch.models.array_types import Floats
from lambwatch.models.errors import DataError

Origin = Literal["hole", "edge", "given", "centre", "view"]


@dataclass(frozen=True)
class Elastic:
    """An isotropic material in plane stress."""

    modulus_gpa: float
    poisson: float

    def __post_init__(self) -> None:
        if not (0 < self.modulus_gpa < 2000 and 0 <= self.poisson <= 0.5):
            raise DataError(
                "the modulus must be from 0 to 2000 GPa and Poisson's ratio from 0 to 0.5, "
                f"not {self.modulus_gpa} and {self.poisson}"
            )

    def compute_stress_intensity(self, amplitude_root_mm: float) -> float:
        """Return K = 2 mu sqrt(2 pi) c in MPa sqrt(m), for the term c sqrt(z) of Williams' series."""
        return 1e3 * self.modulus_gpa / (1 + self.poisson) * math.sqrt(math.tau * 1e-3) * amplitude_root_mm


@dataclass(frozen=True, eq=False)
class Crack:
    """A measured crack with one tip."""

    length_mm: float
    """The length along the path, from the origin to the tip."""
    sd_mm: float
    """The standard uncertainty of the length, excluding any error in the image scale."""
    origin: Origin
    """Where the length is measured from.

    "hole": the edge of a hole.
    "edge": the specimen's edge or a notch root.
    "given": the point that the caller specified.
    "centre": the middle of a crack with two tips.
    "view": the boundary of the field of view, beyond which the crack may continue.
    """
    path_mm: Floats
    """Shape (points, 2): x and y in the reference image, from the origin to the tip."""
    opening_mm: float
    """The largest separation of the crack faces."""
    k1_mpa_sqrt_m: float | None
    k2_mpa_sqrt_m: float | None
    """The mode I and mode II stress intensity factors are None without elastic constants."""

    @property
    def tip_mm(self) -> tuple[float, float]:
        return float(self.path_mm[-1, 0]), float(self.path_mm[-1, 1])


@dataclass(frozen=True)
class NoCrack:
    """No crack was detected. `smallest_mm` is the detection limit at the nominal strain `at_strain`."""

    smallest_mm: float
    at_strain: float
    strain_source: Literal["given", "measured", "assumed"]


@dataclass(frozen=True)
class Failed:
    """The image failed a check, so the state of the specimen is unknown."""

    reason: str
    unreliable_crack: Crack | None = None
    """A detected crack whose length is unreliable."""
