"""The demo's simulated specimen, PZT array and camera, and its inspection schedule."""

import itertools
import math
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from lambwatch.daemon.pipeline.inspection import InspectionRecord
from lambwatch.daemon.rig.simulator_config import AMPLITUDE_KN, MEAN_KN
from lambwatch.drivers.camera import Image
from lambwatch.drivers.pzt import Scan
from lambwatch.simulators import Plate, SimulatedCamera, Specimen, WaveSimulator

FORECAST_CONFIG = {"geometry": "hole", "width_mm": Plate.width_mm, "hole_diameter_mm": Plate.hole_diameter_mm}

_UNDAMAGED_FRACTION = 0.2
"""The fraction of the test before the crack starts."""
_GROWTH_CURVE_POINT_COUNT = 200
_PRIOR_CRACK_SIZES_MM = range(0, 15, 2)
# A hold is a cycle at which the simulated frame pauses for one or more scans.
_MIN_HOLD_COUNT = 100
_MAX_HOLDS_PER_S = 50
_MAX_BATCH_SIZE = 32

_IMAGE_PERCENTAGES = (0, 30, 60, 35, 70, 40, 55, 80, 10, 90, 50, 65, 75, 25, 45, 85, 95, 5, 15, 20)
"""The points of the test at which an image is taken, by priority: a short test has time for only the first.

The first is the reference image. The second labels the crack well before the warning limit, because the
low-fidelity prior overestimates until the specimen has a label of its own.
"""
_MIN_IMAGE_COUNT = 3
_SECONDS_PER_IMAGE = 2.0

_MEAN_TEMPERATURE_C = 20
_TEMPERATURE_AMPLITUDE_K = 4
_TEMPERATURE_PERIOD_CYCLES = 30_000


@dataclass(frozen=True)
class SimulatedInspection:
    """One scan, with the ground truth that the pipeline never receives."""

    inspection: InspectionRecord
    true_crack_mm: float
    scan_number: int
    """From 1 to `DemoRig.scan_count`."""


@dataclass(frozen=True)
class DemoRig:
    """A fatigue test whose crack reaches `final_crack_mm` after `scan_count` scans in `duration_s`."""

    seed: int
    sample_count: int
    scan_count: int
    duration_s: float
    final_crack_mm: float
    resume_after_cycle: int = -1
    """The last cycle that an earlier run stored."""

    def generate_batches(self) -> Generator[list[SimulatedInspection]]:
        """Yield the remaining inspections in order. The inspections of one batch share a cycle."""
        specimen, cycles = Specimen(self.seed), self._compute_hold_cycles()
        simulator = WaveSimulator(specimen, self.seed, samples=self.sample_count)
        hold_count = len(cycles)
        holds = [hold for hold, cycle in enumerate(cycles) if cycle > self.resume_after_cycle]
        image_holds = self._select_image_holds(hold_count)
        images = self._render_images([cycles[hold] for hold in holds if hold in image_holds])
        for hold in holds:
            _advance_specimen(specimen, cycles[hold])
            image = next(images) if hold in image_holds else None
            scan_indices = range(
                hold * self.scan_count // hold_count, (hold + 1) * self.scan_count // hold_count
            )
            for batch_indices in itertools.batched(scan_indices, _MAX_BATCH_SIZE, strict=False):
                batch = []
                for scan_index in batch_indices:
                    inspection = InspectionRecord((simulator.scan(),), specimen.cycle, MEAN_KN, image=image)
                    batch.append(SimulatedInspection(inspection, specimen.crack_mm, scan_index + 1))
                    image = None
                yield batch

    def generate_prior_scans(self) -> Iterator[tuple[float, Scan]]:
        """Yield `(crack_mm, scan)` from the biased low-fidelity model of the specimen."""
        specimen = Specimen(self.seed)
        specimen.load_kn = MEAN_KN
        simulator = WaveSimulator(specimen, samples=self.sample_count, cheap=True)
        for crack_mm in _PRIOR_CRACK_SIZES_MM:
            specimen.crack_mm = crack_mm
            yield crack_mm, simulator.scan()

    def _compute_hold_cycles(self) -> list[int]:
        """Return cycles that are evenly spaced until the crack starts, then evenly spaced in crack size."""
        specimen = Specimen(self.seed)
        hold_count = min(max(round(_MAX_HOLDS_PER_S * self.duration_s), _MIN_HOLD_COUNT), self.scan_count)
        crack_sizes_mm = np.linspace(0, self.final_crack_mm, _GROWTH_CURVE_POINT_COUNT)
        cycles = [specimen.cycles_to(crack_mm, MEAN_KN, AMPLITUDE_KN) for crack_mm in crack_sizes_mm]
        fractions = np.linspace(_UNDAMAGED_FRACTION, 1, len(cycles))
        return list(map(int, np.interp(np.linspace(0, 1, hold_count), [0, *fractions], [0, *cycles])))

    def _select_image_holds(self, hold_count: int) -> set[int]:
        image_count = max(int(self.duration_s / _SECONDS_PER_IMAGE), _MIN_IMAGE_COUNT)
        return {hold_count * percentage // 100 for percentage in _IMAGE_PERCENTAGES[:image_count]}

    def _render_images(self, cycles: list[int]) -> Iterator[Image]:
        """Yield an image for each cycle. A copy of the specimen lets a thread render one image ahead."""
        camera = SimulatedCamera(Specimen(self.seed), self.seed)

        def render_image(cycle: int) -> Image:
            _advance_specimen(camera.specimen, cycle)
            return camera.trigger_exposure()()

        with ThreadPoolExecutor(1) as executor:
            next_image = executor.submit(render_image, cycles[0])
            for cycle in cycles[1:]:
                image = next_image.result()
                next_image = executor.submit(render_image, cycle)
                yield image
            yield next_image.result()


def _advance_specimen(specimen: Specimen, cycle: int) -> None:
    specimen.apply_cycles(cycle - specimen.cycle, MEAN_KN, AMPLITUDE_KN)
    specimen.load_kn = MEAN_KN
    phase = math.tau * cycle / _TEMPERATURE_PERIOD_CYCLES
    specimen.temperature_c = _MEAN_TEMPERATURE_C + _TEMPERATURE_AMPLITUDE_K * math.sin(phase)
