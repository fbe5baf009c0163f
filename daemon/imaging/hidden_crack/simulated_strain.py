"""The surface strain that the simulated camera renders when hidden-crack detection is configured."""

from functools import cached_property

import numpy as np

from lambwatch.daemon.config.hidden_crack import HiddenCrackConfig
from lambwatch.models.array_types import Floats
from lambwatch.models.hidden_crack.bar import Mesh
from lambwatch.models.hidden_crack.condensation import condense_bar
from lambwatch.models.hidden_crack.ellipse import SemiEllipse
from lambwatch.models.hidden_crack.forward_model import CondensedBar
from lambwatch.simulators import Specimen

_DEPTH_TO_HALF_WIDTH = 0.8
_MAX_DEPTH_FRACTION = 0.8
"""The maximum crack depth as a fraction of the bar's thickness."""


class SimulatedBarStrain:
    """A bar with a central crack at `config.plane_mm`, whose depth is the specimen's crack length."""

    def __init__(self, config: HiddenCrackConfig, specimen: Specimen) -> None:
        self._config = config
        self._specimen = specimen

    def __call__(self, x_mm: Floats, z_mm: Floats) -> Floats | float:
        """Return the axial microstrain at the given points of the observed face."""
        config, specimen = self._config, self._specimen
        load_ratio = specimen.load_kn / config.load_kn if config.load_kn else 1
        applied_microstrain = config.microstrain * load_ratio
        depth_mm = min(specimen.crack_mm, _MAX_DEPTH_FRACTION * config.thickness_mm)
        if depth_mm <= 0 or applied_microstrain <= 0:
            return applied_microstrain
        crack = SemiEllipse(config.width_mm / 2, depth_mm, depth_mm / _DEPTH_TO_HALF_WIDTH)
        relative_change = self._model.compute_strain(
            crack.compute_cracked_fractions(self._model.mesh), x_mm, z_mm - config.plane_mm
        )
        return np.asarray(applied_microstrain * (1 + relative_change))

    @cached_property
    def _model(self) -> CondensedBar:
        return condense_bar(Mesh.from_bar(self._config.bar, 16, 900))
