"""Reads a layout, with the burst and the paths of its `[array]` if the file is a complete config."""

from dataclasses import dataclass
from itertools import permutations
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import ValidationError

from lambwatch.daemon.common.error_context import add_path_to_errors
from lambwatch.daemon.common.simulation_settings import (
    compute_max_crack_mm,
    create_solver_settings,
    limit_duration,
)
from lambwatch.daemon.config.array import AcquisitionConfig
from lambwatch.daemon.config.error_messages import format_config_errors
from lambwatch.daemon.config.loader import validate_config
from lambwatch.daemon.config.root import MonitorConfig
from lambwatch.daemon.config.toml_loader import read_toml
from lambwatch.daemon.errors import InputError
from lambwatch.drivers.pzt import Acquisition
from lambwatch.models.array_types import Ints
from lambwatch.models.fullwave import SolverSettings, check_limits
from lambwatch.models.fullwave.planning import Burst, recommend_duration
from lambwatch.models.fullwave.settings import DEFAULT_MAX_CRACK_MM
from lambwatch.models.specimen import Specimen


@dataclass(frozen=True, eq=False)
class SimulationJob:
    """A layout's simulation, and the scans to synthesise from it."""

    path: Path
    specimen: Specimen
    settings: SolverSettings
    burst: Burst
    pairs: Ints
    """The indices of each path's actuator and sensor among the specimen's PZTs, of shape (paths, 2)."""
    max_prior_crack_mm: float
    """A prior ends at the first simulated size that reaches this length."""


@dataclass(frozen=True)
class LayoutFile:
    """The parts of a TOML file that a simulation depends on."""

    path: Path
    specimen: Specimen
    pzt_diameter_mm: float
    acquisition: Acquisition | None
    """None unless the file configures an array that drives the PZTs."""
    critical_mm: float

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read `path`. Raises `InputError` if it is invalid or does not describe a plate."""
        document, acquisition = read_toml(path), None
        config: MonitorConfig
        if "array" in document and "data_dir" in document:
            config = rig_config = validate_config(document, path)
            if isinstance(rig_config.array, AcquisitionConfig):
                acquisition = rig_config.array.acquisition
        else:
            tables = {key: document[key] for key in ("layout", "alarms") if key in document}
            try:
                config = MonitorConfig.model_validate(tables)
            except ValidationError as error:
                raise InputError(format_config_errors(error, str(path), tables)) from None
        if (specimen := config.layout.build_specimen()) is None:
            raise InputError(
                f"{path}: [layout] needs a preset, or plate_mm or outline_mm with thickness_mm and material"
            )
        return cls(path, specimen, config.layout.pzt_diameter_mm, acquisition, config.alarms.critical_mm)

    @property
    def frequency_hz(self) -> float | None:
        """The configured burst frequency, or None if there is none or a sweep."""
        return self.acquisition.frequency_hz if self.acquisition and not self.acquisition.sweep_hz else None

    def create_job(
        self,
        frequency_hz: float,
        cycle_count: int | None = None,
        duration_s: float | None = None,
        max_crack_mm: float | None = None,
    ) -> SimulationJob:
        """Return the job for a burst at `frequency_hz`. An argument of None follows the file.

        Raises `InputError` if the layout has no crack site or no path, or is beyond the solver's limits.
        """
        if not self.specimen.crack_sites:
            raise InputError(f"{self.path}: layout.crack_sites is empty, so there is no crack to simulate")
        acquisition, pairs = self.acquisition, self._find_pairs()
        burst = Burst(
            frequency_hz, cycle_count or (acquisition.burst_cycles if acquisition else Burst.cycle_count)
        )
        if duration_s is None and acquisition:
            duration_s = limit_duration(acquisition.points / acquisition.sample_rate_hz, frequency_hz)
        with add_path_to_errors(self.path):
            settings = create_solver_settings(
                [frequency_hz],
                duration_s or recommend_duration(self.specimen, pairs, burst),
                burst.cycle_count,
                max_crack_mm or compute_max_crack_mm(self.critical_mm),
            )
            check_limits(self.specimen, settings)
        if settings.duration_s < 2 * burst.duration_s:
            raise InputError(
                f"{self.path}: a record of {1e6 * settings.duration_s:.4g} us must be at least twice "
                f"as long as the burst, which lasts {1e6 * burst.duration_s:.4g} us at {frequency_hz:g} Hz"
            )
        max_prior_mm = max_crack_mm or compute_max_crack_mm(self.critical_mm, min_mm=DEFAULT_MAX_CRACK_MM)
        return SimulationJob(self.path, self.specimen, settings, burst, pairs, max_prior_mm)

    def _find_pairs(self) -> Ints:
        """Return the configured paths or, without an array, both directions between all PZTs."""
        indices = {pzt.name: index for index, pzt in enumerate(self.specimen.pzts)}
        if len(indices) < 2:
            raise InputError(f"{self.path}: layout.pzt_mm needs at least two PZTs, to form a path")
        if self.acquisition is None:
            return np.array(list(permutations(indices.values(), 2)))
        names = [(str(signal.actuator), str(signal.sensor)) for signal in self.acquisition.definitions]
        if missing := sorted({name for pair in names for name in pair} - indices.keys()):
            raise InputError(f"{self.path}: [array] uses PZT {missing[0]}, which is not in layout.pzt_mm")
        return np.array([[indices[name] for name in pair] for pair in names])
