"""Simulates the layout and updates the simulation on the baselines. It may run in any thread or process."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from pydantic import BaseModel

from lambwatch.daemon.common.plate_response_cache import load_plate_response
from lambwatch.daemon.common.simulation_settings import create_solver_settings, limit_duration
from lambwatch.models.errors import DataError
from lambwatch.models.fullwave import PlateResponse, SolverLimitError, SolverSettings, check_limits
from lambwatch.models.localization import ModelUpdate, update_model
from lambwatch.models.specimen import Specimen
from lambwatch.models.waves.baseline import Baseline

_BACKGROUND_NICENESS = 10


class WaveModelParameters(BaseModel):
    """All that a wave model needs besides the layout. The field names are a stored format."""

    key: str
    """Identifies the layout and the baselines for which the model was built."""
    settings: SolverSettings
    updates: list[tuple[float, ModelUpdate]]
    """The model update of each burst frequency in Hz."""


class WaveModel(NamedTuple):
    """The result of a `WaveModelJob`."""

    parameters: WaveModelParameters
    response: PlateResponse


@dataclass(frozen=True, eq=False)
class WaveModelJob:
    """The inputs of a wave model. `origin_mm` is the crack that the baselines have at the first site."""

    key: str
    specimen: Specimen
    baselines: tuple[Baseline, ...]
    origin_mm: float
    cycle_count: int
    max_crack_mm: float

    def build_model(
        self, on_step: Callable[[], object] = lambda: None, thread_count: int | None = None
    ) -> WaveModel:
        """Return the model. `on_step` is called regularly, and may raise an exception to cancel.

        Raises `DataError` if a path does not join two PZTs of the layout, or even the lowest frequency is
        beyond the solver's limits.
        """
        pzt_names = self.specimen.pzt_mm.keys()
        for path in self.baselines[0].paths:
            if len(names := set(path.split("-"))) > 2 or not names <= pzt_names:
                raise DataError(f"path {path} does not join PZTs of layout.pzt_mm ({', '.join(pzt_names)})")
        baselines, settings = self._select_baselines()
        response = load_plate_response(self.specimen, settings, lambda *_: on_step(), thread_count)
        updates = [
            (
                baseline.frequency_hz,
                update_model(response, baseline, self.origin_mm, on_step, cycle_count=self.cycle_count),
            )
            for baseline in baselines
        ]
        return WaveModel(WaveModelParameters(key=self.key, settings=settings, updates=updates), response)

    def _select_baselines(self) -> tuple[list[Baseline], SolverSettings]:
        """Return the baselines that the solver can cover, from the lowest frequency, and their settings."""
        baselines = sorted(self.baselines, key=lambda baseline: baseline.frequency_hz)
        while True:
            frequencies_hz = [baseline.frequency_hz for baseline in baselines]
            duration_s = limit_duration(max(baseline.duration_s for baseline in baselines), frequencies_hz[0])
            settings = create_solver_settings(frequencies_hz, duration_s, self.cycle_count, self.max_crack_mm)
            try:
                check_limits(self.specimen, settings)
            except SolverLimitError:
                if len(baselines) == 1:
                    raise
                baselines.pop()
            else:
                return baselines, settings


class WaveModelWorker:
    """The request handler of the child process in which a daemon builds its wave model."""

    def handle_request(self, job: WaveModelJob) -> WaveModel | str:
        """Return the model, or the reason why it cannot be built."""
        # The daemon's scans and its supervision of the frame take precedence.
        os.nice(_BACKGROUND_NICENESS)
        try:
            return job.build_model()
        except DataError as error:
            return str(error)

    def close(self) -> None:
        """There is nothing to release."""
