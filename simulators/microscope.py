"""Simulates manual crack length measurements with a travelling microscope."""

from lambwatch.simulators.random_streams import create_rng
from lambwatch.simulators.specimen import Specimen


class Microscope:
    """Measures the crack of `specimen` with a Gaussian error of standard deviation `sd_mm`."""

    def __init__(self, specimen: Specimen, seed: int = 0, sd_mm: float = 0.1) -> None:
        self.specimen = specimen
        self.sd_mm = sd_mm
        self._rng = create_rng("microscope", specimen.seed, seed)

    def read(self) -> float:
        """Return the measured crack length in mm. It is never negative, and is 0 if there is no crack."""
        crack_mm = self.specimen.crack_mm
        return max(self._rng.normal(crack_mm, self.sd_mm), 0.0) if crack_mm else 0.0
